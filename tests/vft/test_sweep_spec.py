"""From a sweep's file to its trials."""

import pytest

from tests.harness.sweeps import BAD_SWEEPS, sweep_manifest, sweep_of, write_sweep
from tests.harness.tools import ROOT
from vft import client
from vft.common.errors import UserError


def parameters_of(**changes):
    return [trial.parameters for trial in sweep_of(**changes).trials]


def test_lists_give_every_combination_once_and_each_trial_a_folder():
    trials = sweep_of().trials
    found = {(trial.spec["train"]["learningRate"], trial.spec["train"]["lora"]["rank"]) for trial in trials}
    assert (len(trials), found) == (9, {(rate, rank) for rate in (3e-4, 1e-3, 3e-3) for rank in (2, 4, 8)})
    assert (trials[8].name, trials[8].spec["storage"]["output"]) == (
        "harbour-009",
        "s3://runs/harbour/harbour-009",
    )
    assert parameters_of(maxTrials=50) == parameters_of()
    assert parameters_of(maxTrials=4) == parameters_of()[:4]


def test_ranges_are_seeded_keep_their_ends_and_give_whole_numbers_where_the_field_takes_those():
    ranges = {
        "train.lora.rank": {"min": 1, "max": 4},
        "train.learningRate": {"min": 1e-5, "max": 1e-3, "scale": "log"},
    }
    drawn = parameters_of(parameters=ranges, maxTrials=100)
    rates = [one["train.learningRate"] for one in drawn]
    assert {one["train.lora.rank"] for one in drawn} == {1, 2, 3, 4}
    assert 1e-5 <= min(rates) < max(rates) <= 1e-3
    assert 35 < sum(rate < 1e-4 for rate in rates) < 65
    assert parameters_of(parameters=dict(sorted(ranges.items())), maxTrials=5) == drawn[:5]
    assert parameters_of(parameters=ranges, maxTrials=5, seed=1) != drawn[:5]
    # A sweep that is under way knows its trials only by their numbers, so these must never change.
    assert drawn[0] == {"train.learningRate": 0.000488, "train.lora.rank": 4}


def test_a_value_may_be_a_section_a_null_or_a_bare_yes(tmp_path):
    parameters = {"train.ema": {"values": [None, {"decay": 0.9}]}, "data.mirror": {"values": ["YES"]}}
    file = write_sweep(tmp_path, sweep_manifest(parameters=parameters))
    file.write_text(file.read_text().replace('"YES"', "yes"))
    job = client.load_job(file, ["template.train.steps=7"])
    specs = [trial.spec for trial in job.sweep.trials]
    assert sorted(("ema" in spec["train"], spec["data"]["mirror"]) for spec in specs) == [
        (False, True),
        (True, True),
    ]
    file.write_text(job.as_yaml())
    assert client.load_job(file).sweep == job.sweep
    assert job.with_settings({"maxTrials": 1}).sweep.trials[0].steps == 7


@pytest.mark.parametrize(("changes", "message"), BAD_SWEEPS)
def test_what_the_cluster_refuses_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        sweep_of(**changes)


@pytest.mark.parametrize(
    ("path", "values", "message"),
    [
        (
            "train.learningrate",
            [1],
            "no trial can have train.learningrate=1: train.learningrate: unknown field",
        ),
        ("train.lora.rank", [4, 0], "no trial can have train.lora.rank=0"),
        ("train..steps", [1], "it is not a path"),
        ("storage.output", ["s3://theirs/run"], "the sweep sets it"),
        ("data.fps", [8], "data.fps changes what the held-out loss measures"),
        ("data.triggerWord", ["zqx"], "data.triggerWord changes"),
        ("model.source", ["owner/other"], "model.source changes"),
        ("validation", [{"everySteps": 5}], "validation.holdoutClips changes"),
        ("train.guidedTarget.scale", [2, 3], "train.guidedTarget changes"),
        ("train.preference.beta", [2, 3], "train.preference changes"),
        ("train.distillation", [None, {"steps": 4}], "train.distillation changes"),
    ],
)
def test_a_parameter_is_refused_if_no_trial_could_take_it_or_be_ranked(path, values, message):
    with pytest.raises(UserError, match=message):
        sweep_of(parameters={path: {"values": values}})


def test_a_set_may_be_weighted_differently_but_not_cut_differently():
    template = {"data": {"source": None, "sets": [{"source": "s3://a/b"}, {"source": "s3://a/c"}]}}
    assert len(parameters_of(template=template, parameters={"data.sets[1].repeats": {"values": [1, 5]}})) == 2
    with pytest.raises(UserError, match=r"data\.sets changes"):
        sweep_of(template=template, parameters={"data.sets[1].windows": {"values": ["all"]}})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": {"train.lora.rank": [16, 64]}}, r"rank: must be \{values"),
        (
            {"parameters": {"train.lora": {"values": [{}, {"rank": 8}]}, "train.lora.rank": {"values": [4]}}},
            "give the same run",
        ),
        ({"halving": {"firstStep": 900}}, "every trial ends by then"),
        (
            {"halving": {"firstStep": 50}, "template": {"train": {"from": {"run": "s3://a/b", "step": 50}}}},
            "must be above 50",
        ),
        ({"parameters": {"train.lora.rank": {"min": 1.2, "max": 1.8}}, "maxTrials": 2}, "its range has none"),
        (
            {"parameters": {f"train.{it}": {"values": list(range(30))} for it in ("seed", "warmupSteps")}},
            "900 comb",
        ),
    ],
)
def test_a_search_that_cannot_work_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        sweep_of(**changes)


def test_only_edits_that_would_change_the_results_redefine_a_sweep():
    usual = sweep_of().definition
    harmless = {"compute": {"queue": "team"}, "storage": {"secretName": "s3"}, "train": {"recompute": "all"}}
    assert sweep_of(template=harmless, maxTrials=3, parallelism=2, budgetGpuHours=5).definition == usual
    for changes in (
        {"seed": 1},
        {"template": {"train": {"steps": 5}}},
        {"template": {"compute": {"nodes": 2}}},
    ):
        assert sweep_of(**changes).definition != usual


def test_the_example_loads():
    assert len(client.load_job(ROOT / "examples/sweeps/wan-2.1-14b-lora.yaml").sweep.trials) == 9
