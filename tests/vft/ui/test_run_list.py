"""The screen Runs."""

from datetime import UTC, datetime

import pytest

from tests.harness.processes import eventually
from tests.harness.proxy import THROTTLE
from tests.harness.shown_runs import MARKUP
from tests.harness.stored_runs import StoredRun
from vft.common import retry
from vft.runs import paths
from vft.runs.sweep_record import SweepRecord, TrialRecord

ODD_NAME = MARKUP.replace("/", "")


def rows(served):
    return eventually(lambda: served.get("/runs").json().get("rows"))


def test_a_sweep_has_its_trials_and_a_damaged_run_its_reason(folder):
    StoredRun(folder.store.within("rates/rates-0")).train(0.5).finish()
    trials = [TrialRecord(name=f"rates-{n}", parameters={"train.seed": n}, state="Running") for n in range(2)]
    now = datetime.now(UTC)
    sweep = SweepRecord(
        name="rates",
        phase="Running",
        winner="rates-0",
        trials=trials,
        max_trials=4,
        started_at=now,
        updated_at=now,
    )
    folder.store.write(f"rates/{paths.SWEEP}", sweep.to_json())
    folder.store.write("broken/run.json", b"{")
    listed, broken = rows(folder.served)
    assert (listed["note"], listed["heldOutLoss"]) == ("A sweep, with 2 of 4 trials started", 0.5)
    assert [(trial.get("run"), trial.get("note"), trial["settings"]) for trial in listed["trials"]] == [
        ("rates/rates-0", "In the lead", {"train.seed": "0"}),
        (None, None, {"train.seed": "1"}),
    ]
    assert (broken["state"], "run.json is damaged" in broken["note"]) == ("Unreadable", True)


def test_a_name_that_is_not_utf_8_spoils_only_its_own_row(folder, tmp_path):
    for name in "ab":
        StoredRun(folder.store.within(name))
    (tmp_path / "runs/b").rename(tmp_path / "runs/b\udcff")
    assert [row["state"] for row in rows(folder.served)] == ["Pending", "Unreadable"]


def test_the_prefix_may_be_one_run(folder):
    StoredRun(folder.store).train(0.5)
    (row,) = rows(folder.served)
    assert row["title"] == "runs"
    assert b"<h1>runs</h1>" in folder.served.get("/run", run=row["run"]).data


@pytest.mark.release
def test_runs_are_sorted_filtered_followed_and_picked(place, tab):
    for name, loss, rank in (("run-10", 0.3, 64), ("run-9", 0.2, 64), (ODD_NAME, 0.4, 16)):
        last = StoredRun(place.store.within(name), train={"lora": {"rank": rank}}).train(loss).end_attempt()
    tab.open(place.served.url())
    tab.find("#runs td")
    tab.find("[data-key=heldOutLoss] button").click()
    assert tab.texts(".name a") == ["run-9", "run-10", ODD_NAME]
    tab.find("[id=pick-run-9]").send_keys(" ")
    tab.find("#filter").send_keys("RANK=16")
    assert (tab.texts(".name a"), tab.texts("#count")) == ([ODD_NAME], ["1 of 3"])
    tab.find("#runs input").send_keys(" ")
    last.finish()
    tab.until(lambda: tab.texts("#runs .badge") == ["Succeeded"])
    assert tab.run("return document.activeElement.id") == f"pick-{ODD_NAME}"
    tab.driver.refresh()
    tab.until(lambda: tab.texts(".name a") == [ODD_NAME])
    tab.find("#compare").click()
    tab.until(lambda: tab.texts("#compared thead a") == ["run-9", ODD_NAME])
    assert tab.errors() == []


@pytest.mark.release
def test_a_store_that_goes_away_is_a_message_until_it_is_back(bucket, proxy, serve, tab, monkeypatch):
    monkeypatch.setattr(retry, "BRIEF_SECONDS", 0)
    StoredRun(bucket.store.within("a"))
    served = serve(bucket.store.url(), endpoint=proxy.endpoint)
    proxy.rule = lambda _: THROTTLE
    tab.open(served.url("/samples", run="a"))
    assert "the store answered 503" in tab.find("#error").text
    tab.open(served.url())
    tab.until(lambda: "the store answered 503" in tab.find("#problem").text)
    proxy.rule = lambda _: None
    tab.until(lambda: tab.texts(".name a") == ["a"] and not tab.find("#problem").is_displayed())
