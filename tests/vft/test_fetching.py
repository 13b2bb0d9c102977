"""Which export `vft fetch` chooses, and what it does to a folder that is not empty."""

import json
import shutil
from pathlib import Path

import pytest

from tests.harness.stored_runs import MEASURE, StoredRun, command, contents
from vft.runs import paths, summary
from vft.store import open_store

TEXT_LORA = f"{paths.TEXT_ENCODER_LORA}/{paths.PEFT_WEIGHTS}"


@pytest.fixture
def stored(tmp_path):
    return StoredRun(open_store(str(tmp_path / "run")))


@pytest.fixture
def fetch(tmp_path):
    def step_or_error(*options, folder="lora"):
        shown = command("fetch", tmp_path / "run", tmp_path / folder, "--json", *options)
        return shown if shown.startswith("error") else json.loads(shown)["step"]

    return step_or_error


def test_after_stopping_early_the_best_is_the_runs_result(stored, fetch):
    stored.train(0.3, 0.1, 0.2, 0.4).finish(stopped_early=True)
    assert [fetch(), fetch("--step", "final"), fetch("--step", 3)] == [2, 4, 3]
    assert summary.status_of(stored.output).export == stored.output.url(paths.export(2))
    stored.train(0.5).finish()
    assert [fetch(), fetch("--step", "best")] == [5, 2]


def test_with_nothing_held_out_there_is_no_best(stored, fetch):
    stored.train(0.3, 0.1, 0.2, clips="training").finish(stopped_early=True)
    assert "validation.holdoutClips" in fetch("--step", "best")
    assert fetch() == 3


@pytest.mark.parametrize("earlier", [None, MEASURE.but(examples="other")], ids=["unrecorded", "other clips"])
def test_losses_of_an_earlier_measure_are_not_ranked(stored, fetch, earlier):
    stored.train(0.02, 0.01, measure=earlier).train(0.5, 0.4, 0.6)
    assert fetch("--step", "best") == 4


def test_a_better_step_that_has_no_export_is_named(stored, fetch, tmp_path, caplog):
    stored.train(0.3, 0.1, 0.2)
    shutil.rmtree(tmp_path / "run" / paths.export(2))
    assert fetch("--step", "best") == 3
    assert "step 2 had a lower held-out loss" in caplog.text


def test_the_best_is_found_while_the_published_metrics_lag_behind(stored, fetch):
    published = stored.train(0.3).output.read(paths.METRICS)
    stored.train(0.1, 0.2).output.write(paths.METRICS, published)
    assert fetch("--step", "best") == 2


def test_weights_that_the_user_has_replaced_stay(stored, fetch, tmp_path):
    stored.train(0.2, 0.1)
    fetch("--step", 1)
    (tmp_path / "lora" / paths.LORA_WEIGHTS).write_text("mine")
    before = contents(tmp_path)
    assert "would overwrite" in fetch("--step", 1)
    assert "would overwrite" in fetch("--step", 2)
    assert contents(tmp_path) == before


def test_a_second_fetch_removes_what_only_the_first_had_unless_it_was_changed(stored, fetch, tmp_path):
    stored.train(0.2, files=[paths.LORA_WEIGHTS, TEXT_LORA, paths.MODEL_CARD]).train(0.1)
    fetch("--step", 1)
    (tmp_path / "lora" / paths.MODEL_CARD).write_text("mine")
    fetch("--step", 2)
    names = {file.name for file in (tmp_path / "lora").iterdir()}
    assert names == {paths.LORA_WEIGHTS, paths.MANIFEST, paths.MODEL_CARD}


@pytest.mark.parametrize("moves", range(7))
def test_any_fetch_can_follow_one_that_was_killed(stored, fetch, tmp_path, monkeypatch, moves):
    names = [paths.LORA_WEIGHTS, paths.COMFYUI_LORA, TEXT_LORA]
    stored.train(0.3, files=names[:2]).train(0.2, files=names).train(0.1)
    fetch("--step", 1)
    replace, allowed = Path.replace, iter(range(moves))

    def replace_until_killed(source, target):
        if next(allowed, None) is None:
            raise OSError(0, "killed")
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_until_killed)
        fetch("--step", 2)
    assert fetch("--step", 3) == fetch("--step", 3, folder="new") == 3
    assert contents(tmp_path / "lora") == contents(tmp_path / "new")


def test_a_fetch_changes_no_export_of_a_run_and_nothing_behind_a_link(stored, fetch, tmp_path):
    stored.train(0.3, 0.2, files=[paths.LORA_WEIGHTS, TEXT_LORA]).train(0.1).finish()
    before = contents(tmp_path / "run")
    assert "is among a run's exports" in fetch("--step", 1, folder="run/exports/final")
    fetch("--step", 1)
    shutil.rmtree(linked := tmp_path / "lora" / paths.TEXT_ENCODER_LORA)
    linked.symlink_to(tmp_path / "run" / paths.export(1) / paths.TEXT_ENCODER_LORA)
    assert "would overwrite" in fetch("--step", 2)
    assert fetch("--step", 3) == 3
    assert contents(tmp_path / "run") == before
