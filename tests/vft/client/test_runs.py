"""Reading, fetching, forking and deleting a stored run from Python."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from tests.harness.specs import LEAST, spec_with
from tests.harness.stored_runs import StoredRun, contents
from tests.harness.tools import ROOT
from vft import client
from vft.client import run_handle
from vft.store import open_store


@pytest.fixture
def stored(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    yield StoredRun(open_store("runs/harbour")).train(0.5, 0.25, 0.3)
    assert capsys.readouterr() == ("", "")


@pytest.fixture
def run(stored):
    return client.open_run("runs/harbour")


def test_a_finished_run_is_read_as_records(stored, run):
    stored.finish()
    assert (run.wait().phase, run.status().step) == (client.Phase.SUCCEEDED, 3)
    assert [(line.step, line.held_out.loss) for line in run.metrics()] == [(1, 0.5), (2, 0.25), (3, 0.3)]
    assert [(listed.name, listed.step) for listed in client.list_runs("runs")] == [("harbour", 3)]
    assert b"<html" in run.report("page.html").read_bytes()


@pytest.mark.parametrize(("step", "fetched"), [(None, 3), ("final", 3), ("best", 2), (1, 1)])
def test_fetching_says_what_it_has_fetched(stored, run, step, fetched):
    stored.finish()
    export = run.fetch("lora", step=step)
    assert export.step == fetched
    assert export.files[0].read_text().endswith(f"of step {fetched}")


def test_a_path_is_never_a_resources_name(stored, monkeypatch):
    monkeypatch.chdir("runs")
    monkeypatch.setenv("PATH", "")
    assert len(client.open_run(Path("harbour")).metrics()) == 3


def test_a_place_without_a_run_has_no_metrics_to_mistake_for_none(stored):
    with pytest.raises(client.UserError, match="holds no run"):
        client.open_run("runs/harbor").metrics()


def test_watching_yields_each_change_once(stored, run, monkeypatch):
    stored.end_attempt()
    events = iter([lambda: None, stored.finish])
    monkeypatch.setattr(run_handle.time, "sleep", lambda _: next(events)())
    assert [status.phase for status in run.watch()] == ["Training", "Succeeded"]


def test_waiting_raises_on_a_timeout_and_on_a_failure(stored, run):
    stored.end_attempt(ending="stopped on request")
    with pytest.raises(client.WaitTimeoutError, match="Suspended: stopped on request"):
        run.wait(timeout=0.01)
    stored.end_attempt(ending="the loss is not finite", failed=True)
    with pytest.raises(client.RunFailedError, match="the loss is not finite"):
        run.wait()
    with pytest.raises(client.UserError, match="run its job again"):
        run.retry()


@pytest.mark.parametrize(
    ("step", "expected"), [(None, None), (1, 1), ("best", 2), ("3", 3), (np.int64(2), 2)]
)
def test_a_fork_names_its_parents_checkpoint(run, tmp_path, step, expected):
    fork = run.fork(client.new_job("harbour", LEAST), name="second", output="runs/second", step=step)
    assert (fork.name, fork.spec.storage.output) == ("second", "runs/second")
    parent = fork.spec.as_written()["train"]["from"]
    assert (parent["run"], parent.get("step")) == (str(tmp_path / "runs/harbour"), expected)


def test_a_fork_needs_a_checkpoint(run):
    job = client.new_job("harbour", LEAST)
    with pytest.raises(client.UserError, match="no checkpoint of step 9; it has those of 1, 2, 3"):
        run.fork(job, name="second", output="runs/second", step=9)
    with pytest.raises(client.UserError, match="no checkpoint to fork"):
        client.open_run("runs/other").fork(job, name="second", output="runs/second")


def test_deleting_spares_a_live_run_and_a_users_files(stored, run, tmp_path):
    stored.end_attempt().output.write("notes.txt", b"mine")
    before = contents(tmp_path)
    with pytest.raises(client.UserError, match="seems to be live"):
        run.delete()
    assert contents(tmp_path) == before

    stored.finish()
    plan = run.plan_deletion()
    assert {*plan.files, *plan.kept} == contents(tmp_path / "runs/harbour").keys()
    assert run.delete() == plan
    assert contents(tmp_path) == {"runs/harbour/notes.txt": b"mine"}


def test_a_handle_keeps_its_run_when_the_working_directory_changes(stored, run, tmp_path, monkeypatch):
    stored.finish()
    StoredRun(open_store("other/runs/harbour")).train(0.5).finish()
    others = contents(tmp_path / "other")
    monkeypatch.chdir("other")
    run.delete()
    assert (contents(tmp_path / "other"), contents(tmp_path / "runs")) == (others, {})


def test_a_used_handle_can_be_pickled(run):
    assert run.metrics() == pickle.loads(pickle.dumps(run)).metrics()


def test_a_tilde_is_the_home_folder(stored, run, tmp_path, monkeypatch):
    stored.finish()
    monkeypatch.setenv("HOME", str(home := tmp_path / "runs"))
    (home / "job.yaml").write_text(
        client.new_job("harbour", spec_with(storage={"output": "harbour"})).as_yaml()
    )
    assert run.fetch("~/lora").files[0].parent == home / "lora"
    assert run.report("~/page.html") == home / "page.html"
    assert run.report("~draft.html") == Path("~draft.html")
    for location in ("~/job.yaml", "~/harbour", client.load_job("~/job.yaml")):
        assert client.open_run(location).name == run.name
    assert not Path("~").exists()


def test_a_url_is_never_taken_for_a_folder(stored, run):
    stored.finish()
    with pytest.raises(client.UserError, match="is in S3"):
        run.fetch("s3://weights/harbour")
    with pytest.raises(client.UserError, match="give the URL as text"):
        client.open_run(Path("s3://runs/harbour"))


@pytest.mark.parametrize("step", [True, 1.5, "best"])
def test_only_a_whole_number_names_a_checkpoint_to_delete(run, step):
    with pytest.raises(client.UserError, match="must be a whole number"):
        run.delete(step=step)


def test_a_fork_needs_an_output_of_its_own(run):
    with pytest.raises(client.UserError, match="the parent's own output"):
        run.fork(client.new_job("harbour", LEAST), name="second", output="./runs/harbour/")


def test_listed_runs_are_compared_by_their_outputs(stored):
    stored.finish()
    StoredRun(open_store("runs/quay")).train(0.5).finish()
    assert client.compare([run.output for run in client.list_runs("runs")], "both.html").file.exists()


def test_a_stage_may_be_given_as_text(run, monkeypatch):
    monkeypatch.setattr(run_handle.LogChoice, "choose", lambda _, *, stage, **others: stage)
    monkeypatch.setattr(run_handle, "read_lines", lambda _, chosen, follow: [chosen])
    assert run.log(stage="train")[0] is client.Stage.TRAIN
    with pytest.raises(client.UserError, match="must be one of scan"):
        run.log(stage="training")


def test_times_that_make_no_sense_are_not_passed_on(stored, run):
    stored.end_attempt()
    with pytest.raises(client.WaitTimeoutError, match="within 0s"):
        run.wait(timeout=-5)
    with pytest.raises(client.UserError, match="timeout is nan"):
        run.wait(timeout=float("nan"))
    with pytest.raises(client.UserError, match="from 1 to 168"):
        run.report_link(hours=24 * 30)


def test_a_cache_is_never_collected_up_to_this_moment(stored):
    with pytest.raises(client.UserError, match="must be at least 1"):
        client.cache_usage("runs/vft-cache", days=0, collect=True)


def test_the_page_names_all_that_is_public():
    words = set(re.findall(r"\w+", (ROOT / "docs/python.md").read_text()))
    methods = {name for name in vars(client.RunHandle) if not name.startswith("_")}
    assert {*client.__all__, *methods} - words == set()
