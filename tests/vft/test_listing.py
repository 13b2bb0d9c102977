"""What `vft list` reads, and what it shows."""

import json

import pytest

from tests.compatibility import release
from tests.harness.specs import spec_with
from tests.harness.stored_runs import MEASURE, StoredRun, command
from tests.harness.stored_sweeps import store_sweep
from vft import client
from vft.runs import paths, summary
from vft.spec import Bucket, Spec, Storage
from vft.spec.resolved import resolve
from vft.store import open_store


def test_a_run_takes_a_few_requests_however_long_it_is_and_however_often_it_restarted(s3, proxy):
    bucket, storage = s3.new_bucket(), Storage(output="-", endpoint=s3.endpoint)
    for name in ("finished", "stopped"):
        stored = StoredRun(open_store(f"{bucket}/{name}", storage)).train(0.5, 0.25)
        for _ in range(5):
            stored.end_attempt()
        details = {
            "earlier_attempts": 5,
            "earlier_rank_seconds": 36000,
            "held_out": stored.steps[-1].held_out,
        }
        stored.finish(**details) if name == "finished" else stored.end_attempt(ending="stopped", **details)
    requests = []
    proxy.rule = lambda request: requests.append(request.path)
    runs = json.loads(command("list", bucket, "--json", "--endpoint", proxy.endpoint))["runs"]
    assert [(run["phase"], run["step"], run["heldOutLoss"], run["gpuHours"]) for run in runs] == [
        ("Succeeded", 2, 0.25, 12),
        ("Suspended", 2, 0.25, 12),
    ]
    assert len(requests) <= 3 + 4 * len(runs)
    assert not any(paths.METRICS in request for request in requests)


def test_the_list_agrees_with_the_status_where_attempts_carry_no_totals(tmp_path):
    def stored(name):
        return StoredRun(open_store(str(tmp_path / name))).train(0.5, 0.25, clips="training")

    outputs = [
        stored("a").output,
        stored("b").end_attempt(ending="stopped").end_attempt().output,
        stored("c").end_attempt(ending="diverged", failed=True).output,
        stored("d").end_attempt(total_steps=2).output,
        stored("e").finish().output,
    ]
    runs = json.loads(command("list", tmp_path, "--json"))["runs"]
    assert [(run["phase"], run["step"], run["heldOut"]) for run in runs] == [
        (status.phase, status.step, status.held_out) for status in map(summary.status_of, outputs)
    ]
    assert [run["phase"] for run in runs] == ["Pending", "Training", "Failed", "Sampling", "Succeeded"]
    assert [run["gpuHours"] for run in runs] == [0, 4, 2, 2, 2]


def stored_in(folder, **settings):
    return StoredRun(open_store(str(folder)), **settings)


def shown_settings(folder):
    """Each run's last cell, by its name."""
    heading, *rows = command("list", folder).splitlines()
    return {row.split()[0]: row[heading.index("SETTINGS") :] for row in rows}


def test_a_fork_that_adds_two_sets_shows_what_was_written_and_nothing_that_was_derived(tmp_path):
    def store(name, data, derived):
        stored = stored_in(tmp_path / name)
        buckets = [[Bucket(frames=9, height=side, width=32) for side in sides] for sides in derived]
        defaults = stored.run.defaults.but(data=stored.run.defaults.data.but(derived_buckets=buckets))
        spec = Spec.model_validate(spec_with(data={"resolutions": [40], "triggerWord": "zqx"} | data))
        stored.write_run(stored.run.but(spec=resolve(spec, defaults), defaults=defaults))

    square = {"frames": 1, "height": 16, "width": 16}
    sets = [
        {"source": "clips"},
        {"source": "stills", "repeats": 2, "buckets": [square]},
        {"source": "takes", "name": "b-roll", "triggerWord": ""},
    ]
    store("first", {"source": "clips"}, [[48, 64]])
    store("grown", {"source": None, "sets": sets}, [[48, 64], [], [16, 80]])
    shown = shown_settings(tmp_path)
    assert shown["first"] == "data.source=clips"
    assert set(shown["grown"].split()) == {
        "data.sets[0].source=clips",
        "data.sets[1].source=stills",
        "data.sets[1].repeats=2",
        "data.sets[1].buckets=1x16x16",
        "data.sets[2].source=takes",
        "data.sets[2].name=b-roll",
        "data.sets[2].triggerWord=null",
    }


@pytest.mark.parametrize(
    ("settings", "differences"),
    [
        ({"train": {"lora": {"rank": 8, "alpha": 8}}}, {"train.lora.rank": ("64", "8")}),
        ({"train": {"lora": {"alpha": 8}}}, {"train.lora.alpha": ("64", "8")}),
        ({"train": {"learningRate": 1e-4, "seed": 0}}, {}),
        ({"train": {"zero": {"stage": 3}}}, {"train.zero.stage": ("2", "3")}),
        ({"data": {"captioner": {}}}, {"data.captioner": ("unset", "{}")}),
        (
            {"data": {"buckets": [{"frames": 5, "height": 8, "width": 8}]}},
            {"data.buckets": ("unset", "5x8x8")},
        ),
        ({"validation": {"prompts": [{"text": "a"}]}}, {"validation.prompts[0].text": ("unset", "a")}),
        (
            {"data": {"source": "s3://key:secret@b/"}},
            {"data.source": ("s3://footage/harbour/", "s3://***@b/")},
        ),
    ],
)
def test_a_chosen_setting_stands_beside_the_value_that_the_other_run_has(tmp_path, settings, differences):
    stored_in(tmp_path / "a")
    stored_in(tmp_path / "b", **settings)
    plain, changed = client.list_runs(tmp_path)
    assert {path: (value, changed.settings[path]) for path, value in plain.settings.items()} == differences


def test_a_row_counts_the_settings_for_which_it_has_no_room(tmp_path):
    stored_in(tmp_path / "a")
    stored_in(tmp_path / "b", validation={"prompts": [{"text": "long " * 99}, {"text": "short"}]})
    assert shown_settings(tmp_path)["b"] == "validation.prompts[1].text=short (1 more in --json)"


def test_losses_that_were_measured_differently_are_told_apart(tmp_path):
    def finish(name, measure):
        stored = stored_in(tmp_path / name).train(0.5, measure=measure)
        stored.finish(held_out=stored.steps[-1].held_out, held_out_measure=measure)

    finish("a", MEASURE)
    stored_in(tmp_path / "b").train(0.25).finish()  # As a release left it, with the measure in its metrics.
    assert "[1]" not in command("list", tmp_path)
    finish("c", MEASURE.but(examples="other clips"))
    finish("d", None)
    finish("e", None)
    stored_in(tmp_path / "f")
    assert [run.held_out_measure for run in client.list_runs(tmp_path)] == [1, 1, 2, 3, 4, None]
    table = command("list", tmp_path)
    assert all(words in table for words in ("0.5 [1]", "0.25 [1]", "0.5 [2]", "cannot be ranked"))


def test_a_sweep_has_a_row_with_its_trials_below_it(tmp_path):
    store_sweep(open_store(str(tmp_path / "x/y/rates")), [0.5, 0.25], unscanned=1)
    stored_in(tmp_path / "x/y/rates-by-hand")
    rows = [" ".join(row.split()) for row in command("list", tmp_path).splitlines()]
    assert rows[1:6] == [
        "x/y/rates Running - - - 4.00 of 10 A sweep, with 3 of 20 trials started; trial-1 leads",
        "x/y/rates/trial-0 Paused 1 0.5 - 2.00",
        "x/y/rates/trial-1 Paused 1 0.25 - 2.00 train.seed=1",
        "x/y/rates/trial-2 Running 0 - - 0.00 train.seed=2",
        "x/y/rates-by-hand Pending 0 - - 0.00",
    ]
    listing = client.list_all(tmp_path / "x/y/rates")
    assert [(sweep.name, sweep.winner) for sweep in listing.sweeps] == [(".", "trial-1")]
    assert [(run.name, run.sweep) for run in listing.runs] == [("trial-0", "."), ("trial-1", ".")]
    assert client.list_runs(tmp_path / "x/y/rates") == listing.runs


def test_what_cannot_be_read_is_a_message_beside_the_rest(tmp_path):
    assert client.list_all(tmp_path) == client.Listing()
    stored_in(tmp_path / "damaged").output.write(paths.RUN, b"{")
    stored_in(tmp_path / "newer").output.write(paths.RUN, b'{"formatVersion": 99}')
    stored_in(tmp_path / "team/good")
    (tmp_path / "team" / paths.SWEEP).write_text('{"method": "bayes"}')
    listing = client.list_all(tmp_path)
    assert [(run.name, run.model) for run in listing.runs] == [("team/good", "owner/model")]
    messages = {problem.name: problem.message for problem in listing.problems}
    assert "run.json is damaged" in messages["damaged"]
    assert "upgrade it" in messages["newer"]
    assert "sweep.json is damaged or not ours" in messages["team"]


def test_the_runs_of_the_last_release_show_what_was_written(tmp_path):
    release.SECOND.unpack_fixtures(tmp_path, "*/output/*")
    runs = {run.name.partition("/")[0]: run for run in client.list_runs(tmp_path)}
    assert {path: value for path, value in runs["interrupted"].settings.items() if "sets[" in path} == {
        "data.sets[0].source": "s3://release-fixtures/stills",
        "data.sets[0].repeats": "2",
        "data.sets[1].source": "s3://release-fixtures/clips",
        "data.sets[2].source": "s3://release-fixtures/takes",
        "data.sets[2].windows": "random",
        "data.sets[2].maxWindows": "2",
        "data.sets[2].lossWeight": "0.5",
    }
    assert "train.lora.targets" not in runs["hunyuan-video"].settings
    assert [runs[name].held_out_measure for name in ("experts", "footage", "fork")] == [1, 2, None]


def test_a_sweep_says_when_only_a_trial_can_be_meant_and_when_its_winner_is_gone(tmp_path):
    store_sweep(output := open_store(str(tmp_path / "rates")), [0.5, 0.25])
    for arguments in (("logs",), ("delete", "--step", 1)):
        assert f"its trials, such as {output.url('trial-1')}" in command(*arguments, output.url())
    assert [run.gpu_hours for run in client.list_runs(tmp_path)] == [2, 2]
    output.delete(f"trial-1/{paths.RUN}")
    assert "the files of trial-1, the best trial" in command("fetch", output.url(), tmp_path / "lora")
