"""`vft list`: the runs under a prefix, and how they differ."""

import collections
import logging
from collections.abc import Iterator, Sequence
from functools import partial

from vft.common.errors import UserError
from vft.common.formatting import redacted, safe_to_show, step_at
from vft.common.prefetch import prefetched
from vft.common.records import Record
from vft.protocol.status import Phase
from vft.runs import cache, history, paths, record_files, summary
from vft.runs.results import Result
from vft.runs.run_record import Run
from vft.runs.verdict import load_recommendation
from vft.spec.differences import UNSET, differing
from vft.spec.resolved import ResolvedSpec
from vft.store import Store

log = logging.getLogger(__name__)

_MOST_LEVELS = 3
_AT_ONCE = 16


class ListedRun(Record):
    name: str
    output: str
    phase: Phase
    step: int | None = None
    held_out_loss: float | None = None
    held_out: str | None = None
    recommended_step: int | None = None
    recommended_strength: float | None = None
    verdict: str | None = None
    gpu_hours: float = 0.0
    settings: dict[str, str] = {}
    """The run's settings that are not the same in all the listed runs."""


def differing_settings(specs: Sequence[ResolvedSpec]) -> dict[str, list[str]]:
    found = differing(specs)
    return {path: list(map(redacted, values)) for path, values in found.items() if path != "storage.output"}


def list_runs(root: Store) -> list[ListedRun]:
    """It goes level by level, since listing all files would take in a cache's millions."""
    found: list[tuple[ListedRun, ResolvedSpec]] = []
    level = [""]
    for _ in range(_MOST_LEVELS + 1):
        below = []
        for visited in prefetched(partial(_visit, root), level, ahead=_AT_ONCE):
            if isinstance(visited, list):
                below += [folder for folder in visited if not folder.endswith(cache.KINDS)]
            else:
                found.append(visited)
        level = below
    if not found:
        raise UserError(f"there is no run in {root.url()}, or up to {_MOST_LEVELS} folders below it")
    found.sort(key=lambda pair: pair[0].name)
    settings = differing_settings([spec for _, spec in found])
    return [
        listed.but(settings={path: values[place] for path, values in settings.items()})
        for place, (listed, _) in enumerate(found)
    ]


def lines(runs: Sequence[ListedRun]) -> Iterator[str]:
    """A value that most runs share is given once, below the table."""
    counts = collections.Counter(setting for run in runs for setting in run.settings.items())
    usual = [setting for setting, count in counts.items() if count > len(runs) / 2]
    rows = [["NAME", "STATE", "STEP", "HELD-OUT", "RECOMMENDED", "GPU-HOURS", "SETTINGS"]]
    for run in runs:
        own = " ".join("=".join(setting) for setting in run.settings.items() if setting not in usual)
        cells = [
            run.name,
            run.phase,
            f"{run.step or 0}",
            run.held_out or "-",
            _recommended(run),
            f"{run.gpu_hours:.2f}",
            own,
        ]
        rows.append(list(map(safe_to_show, cells)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    if shared := " ".join(f"{path}={value}" for path, value in usual if value != UNSET):
        yield safe_to_show(f"Unless shown: {shared}")


def _recommended(run: ListedRun) -> str:
    if run.recommended_step is None:
        return "none" if run.verdict else "-"
    return step_at(run.recommended_step, run.recommended_strength)


def _visit(root: Store, folder: str) -> tuple[ListedRun, ResolvedSpec] | list[str]:
    """The run in a folder with its spec, or else the folders in which to look further."""
    output = root.within(folder) if folder else root
    try:
        if run := record_files.find(output, paths.RUN, Run):
            return _listed(output, folder or ".", has_prompts=bool(run.spec.validation.prompts)), run.spec
    except UserError as error:
        if not folder:
            raise
        log.warning("Warning: %s", error)
        return []
    return list(root.folders(folder))


def _listed(output: Store, name: str, *, has_prompts: bool) -> ListedRun:
    listed = ListedRun(name=name, output=output.url(), phase=Phase.PENDING)
    if (last := history.load_last_attempt(output)) is None:
        return listed
    result = record_files.find_intact(output, paths.RESULT, Result)
    if has_prompts and (advice := load_recommendation(output)):
        listed = listed.but(
            recommended_step=advice.step, recommended_strength=advice.strength, verdict=advice.reason
        )
    known = last.best_held_out or (result and result.held_out) or last.held_out
    held_out = known or history.load_last_evaluation(output)
    return listed.but(
        phase=summary.phase_of(output, last, is_finished=result is not None),
        step=last.last_step,
        held_out_loss=held_out.loss if held_out else None,
        held_out=str(held_out) if held_out else None,
        gpu_hours=round((last.earlier_rank_seconds + history.total_rank_seconds([last])) / 3600, 4),
    )
