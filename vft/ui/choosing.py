"""The screen Blind choice. Nothing that a browser gets with a pair tells which sample is whose."""

import json
import logging
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Query, Request, Response

from vft.client.browsing.choice_table import write_table
from vft.client.browsing.contest import Between, Contest
from vft.client.browsing.samples import SampledRun
from vft.client.browsing.shown_run import read_each
from vft.client.browsing.sources import conditions_of
from vft.client.browsing.tally import CLEAR
from vft.common.errors import ExplainedError, UserError
from vft.runs.choices import Side
from vft.ui.files import media_type_of, stored_media
from vft.ui.memory import ServerMemory
from vft.ui.pages import RunNames, ServedPrefix, link, page

log = logging.getLogger(__name__)

router = APIRouter()


def _contest(
    prefix: ServedPrefix,
    run: RunNames,
    candidate: Annotated[list[str], Query(default_factory=list)],
    between: Between = "checkpoints",
) -> Contest:
    runs, problems = read_each(prefix, run, SampledRun.of)
    if problems:  # A tally without one of the runs would mislead.
        raise UserError(problems[0])
    return Contest(runs, between, candidate)


_Contest = Annotated[Contest, Depends(_contest)]


@router.get("/choose")
def show_choice(request: Request, contest: _Contest) -> Response:
    return page(request, "choose.html.jinja", contest=contest)


@router.post("/choose/pairs")
def offer_pair(
    request: Request, contest: _Contest, memory: ServerMemory, skipped: Annotated[list[str], Body(embed=True)]
) -> dict[str, object]:
    pair, remaining = contest.next_pair(memory.choices, memory.offers.known(skipped))
    if pair is None:
        return {"remaining": 0}
    name = memory.offers.add(pair)
    run = min(sample.run.name for sample in pair)
    conditions = [
        {
            "noun": condition.noun,
            "type": media_type_of(condition.location),
            "source": link(request, "/samples/condition", run=run, location=condition.location),
        }
        for condition in conditions_of(pair[0].prompt)
    ]
    return {
        "remaining": remaining,
        "name": name,
        "prompt": pair[0].prompt.text,
        "type": media_type_of(pair[0].key),
        "fps": max(sample.run.record.spec.data.fps for sample in pair),
        "conditions": conditions,
    }


@router.get("/choose/pairs/{name}/{side}")
def get_side(request: Request, memory: ServerMemory, name: str, side: Side) -> Response:
    left, right = memory.offers[name]
    sample = left if side == "left" else right
    try:
        return stored_media(request, sample.run.output, sample.key)
    except ExplainedError as error:  # Its message has the file's name.
        log.warning("Warning: %s", error)
        raise UserError("This sample cannot be read. The terminal of vft ui says why.") from None


@router.post("/choose/pairs/{name}", status_code=204)
def save_choice(
    memory: ServerMemory, name: str, preferred: Annotated[Side | None, Body(embed=True)] = None
) -> None:
    memory.choices.save(name, memory.offers[name], preferred)


@router.post("/choose/pairs/{name}/undo", status_code=204)
def take_choice_back(memory: ServerMemory, name: str) -> None:
    memory.choices.take_back(name, memory.offers[name])


@router.get("/choose/tally")
def show_tally(request: Request, contest: _Contest, memory: ServerMemory) -> Response:
    chosen = memory.choices.read(contest.runs)
    tally = contest.tally(chosen.choices)
    return page(request, "tally.html.jinja", contest=contest, chosen=chosen, tally=tally, clear=CLEAR)


@router.post("/choose/table")
def export_table(contest: _Contest, memory: ServerMemory) -> dict[str, object]:
    table = write_table(contest.runs, memory.choices.read(contest.runs).choices)
    source = json.dumps(table.location, ensure_ascii=False)  # JSON's strings are YAML's too.
    return {
        "pairs": table.pairs,
        "leftOut": table.left_out,
        "settings": f"data:\n  source: {source}\ntrain:\n  preference: {{}}",
    }
