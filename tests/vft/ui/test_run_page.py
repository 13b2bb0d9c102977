"""The screen of a run, or of several."""

import html
import json
import re
import shlex

import pytest
from selenium.webdriver import ActionChains

from tests.harness.shown_runs import MARKUP, long_metrics
from tests.harness.specs import manifest
from tests.harness.stored_runs import MEASURE, StoredRun, command
from vft.client.browsing.curves import CurveIndex
from vft.protocol.stages import Stage
from vft.runs import history, paths
from vft.runs.kept_logs import KeptLog, PodState
from vft.runs.record_files import to_json
from vft.runs.verdict import Candidate, RunVerdict
from vft.spec.overrides import with_override

ODD_NAME = MARKUP.replace("/", "")


def charts(place, **query):
    return {chart["title"]: chart["lines"] for chart in place.served.get("/run/charts", **query).json()}


def test_a_long_curve_is_thinned_without_losing_a_spike_and_is_exact_when_zoomed(folder):
    run = StoredRun(folder.store.within("a"))
    run.output.write(paths.METRICS, long_metrics(2000, loss=lambda step: 9 if step == 777 else 1))
    whole = charts(folder, run="a")["Training loss"][0]["points"]
    assert (len(whole["steps"]) <= 500, max(whole["highest"]), max(whole["values"]) < 3) == (True, 9, True)
    close = charts(folder, run="a", start=776, end=778)["Training loss"][0]["points"]
    assert (close["steps"], close["values"]) == ([775, 776, 777, 778, 779], [1, 1, 9, 1, 1])


def test_only_new_lines_are_parsed_unless_a_restart_has_changed_the_old_ones(folder, monkeypatch):
    index, parsed, parse = CurveIndex(), [], history.from_lines
    monkeypatch.setattr(
        history, "from_lines", lambda part, url: parsed.append(part.count(b"\n")) or parse(part, url)
    )

    def losses(*arguments, **options):
        folder.store.write(paths.METRICS, long_metrics(*arguments, **options))
        index.curves(folder.store)
        return list(index.curves(folder.store).columns["loss", ""].values)

    assert losses(2, loss=float) == [0, 1, 2]
    assert losses(4, loss=float) == [0, 1, 2, 3, 4]
    assert losses(5, loss=lambda step: float(min(step, 3))) == [0, 1, 2, 3, 3, 3]
    assert sum(parsed) == 3 + 2 + 6


def test_the_commands_that_it_shows_work_whatever_the_runs_name(folder, tmp_path, monkeypatch):
    run = StoredRun(folder.store.within("it's: $a #1")).train(0.5, 0.4).finish()
    shown = folder.served.get("/run", run="it's: $a #1").data.decode()
    _, _, fetch, fork = (
        shlex.split(html.unescape(text)) for text in re.findall("<code>(vft .*?)</code>", shown)
    )
    monkeypatch.chdir(tmp_path)
    assert command(*fetch[1:]).startswith("Step 1:")
    forked = with_override(with_override(manifest(), fork[4]), fork[6])["spec"]
    assert forked["train"]["from"] == {"run": run.output.url(), "step": 1}
    assert forked["storage"]["output"] == f"{run.output.url()}-from-1"


def test_damage_is_a_message_and_the_rest_is_still_shown(folder):
    StoredRun(folder.store.within("a")).train(0.5).end_attempt().output.write(paths.METRICS, b"{")
    folder.store.write("b/run.json", b"[]")
    shown = folder.served.get("/run", run=["a", "b"]).data.decode()
    for text in ("a/metrics.jsonl is damaged", "b/run.json is damaged", "Where the time went"):
        assert text in shown
    assert "b/run.json is damaged" in folder.served.get("/run", run="b").json()["message"]
    assert "pick from 1 to 10 runs" in folder.served.get("/run").json()["message"]


def test_a_run_whose_exports_are_on_another_disk_is_shown(folder, tmp_path):
    StoredRun(folder.store.within("a")).train(0.4, 0.5).finish(stopped_early=True)
    (tmp_path / "runs/a/exports").rename(tmp_path / "disk")
    (tmp_path / "runs/a/exports").symlink_to(tmp_path / "disk")
    assert folder.served.get("/run", run="a").data.count(b"vft fetch") == 2


def test_losses_of_two_measures_come_with_a_warning(folder):
    for name, measure in (("a", MEASURE), ("b", MEASURE), ("c", MEASURE.but(examples="other"))):
        StoredRun(folder.store.within(name)).train(0.5, measure=measure)
    shown = folder.served.get("/run", run=list("abc")).data.decode()
    assert re.findall(r"losses of (.*?) cannot be ranked", shown) == ["a and c"]


@pytest.mark.release
def test_curves_of_several_runs_can_be_read_and_zoomed_and_names_stay_text(place, tab):
    for name, rate in ((ODD_NAME, 1e-4), ("%{x} b", 2e-4)):
        run = StoredRun(place.store.within(name), train={"learningRate": rate})
        run.output.write(paths.METRICS, long_metrics(1000, loss=lambda _, rate=rate: 1000 * rate))
    tab.open(place.served.url("/run", run=[ODD_NAME, "%{x} b"]))
    area = tab.find(".plot .nsewdrag")
    assert "train.learningRate\t0.0001\t0.0002" in tab.texts("#compared tr")

    def hovered():
        ActionChains(tab.driver).move_to_element_with_offset(area, 3, 0).move_by_offset(-3, 0).perform()
        return [text.get_attribute("textContent") for text in tab.all(".hoverlayer .legendtext")]

    assert tab.until(hovered) == [f"{ODD_NAME} : 0.1", "%{x} b : 0.2"]
    ActionChains(tab.driver).click_and_hold(area).move_by_offset(40, 0).move_by_offset(
        40, 0
    ).release().perform()
    second = "return document.querySelectorAll('.plot')[1].data.at(-1).x"
    tab.until(lambda: 480 < tab.run(second)[0] < 520)
    steps = tab.run(second)
    assert steps == list(range(steps[0], steps[-1] + 1))
    tab.until(
        lambda: (
            ActionChains(tab.driver).double_click(tab.find(".plot .nsewdrag")).pause(0.5).perform()
            or tab.run(second)[0] < 5
        )
    )
    assert tab.errors() == []


@pytest.mark.release
def test_a_live_run_is_followed_with_its_verdict_and_its_log(place, tab):
    run = StoredRun(place.store.within("a")).train(0.5).end_attempt()
    log = KeptLog(run.steps[0].time, Stage.TRAIN, 0)
    run.output.write(
        log.state_key, to_json(PodState(host="node", request_hash="0", updated_at=log.started_at))
    )
    run.output.write(log.part_key(0), f"{MARKUP}\n".encode())
    tab.open(place.served.url("/run", run="a"))
    assert tab.texts("#summary .badge") == ["Training"]
    tab.find(".log summary").click()
    tab.until(lambda: tab.find(".log pre").text.startswith(MARKUP))
    verdict = RunVerdict(
        recommended=2, strength=1, reason=MARKUP, candidates=[Candidate(step=2, scores={"motion": 0.7})]
    )
    run.output.write(paths.VERDICT, verdict.to_json())
    run.train(0.25).finish()
    tab.until(lambda: tab.texts("#summary .badge") == ["Succeeded"])
    tab.until(lambda: tab.run("return document.querySelector('.plot').data?.[0].y") == [0.5, 0.25])
    assert tab.texts(".verdict p") == [MARKUP]
    assert "Motion" in tab.texts("#charts h3")
    assert tab.errors() == []


def test_a_damaged_line_costs_only_itself_and_a_damaged_verdict_is_named(folder):
    output = StoredRun(folder.store.within("a")).train(0.5, 0.4, 0.3).end_attempt().output
    first, _, *rest = output.read(paths.METRICS).splitlines(keepends=True)
    output.write(paths.METRICS, b"".join([first, b'{"garb\n', *rest]))
    output.write(paths.VERDICT, b"")
    shown = folder.served.get("/run", run="a").data.decode()
    for text in ("lack 1 line of it; the first is line 2", "verdict.json is damaged"):
        assert text in shown
    charts = folder.served.get("/run/charts", run="a").json()
    steps = {step for chart in charts for line in chart["lines"] for step in line["points"]["steps"]}
    assert steps == {json.loads(line)["step"] for line in (first, *rest)}
