"""`pauseAtStep`, by which a sweep holds its trials at a rung."""

import pytest
import torch

from vft.protocol.stages import Stage
from vft.protocol.status import Phase
from vft.runs import history, paths, ranking, record_files, summary
from vft.runs.verdict import Candidate, RunVerdict

pytestmark = pytest.mark.slow


@pytest.fixture
def job(job):
    return job.but(train={"schedule": {"shape": "cosine"}, "warmupSteps": 1}, validation={"holdoutClips": 1})


def test_a_run_that_pauses_twice_ends_with_the_weights_of_one_that_does_not(job):
    expected = job.elsewhere("straight").run()
    for step in (2, 4):
        paused = job.but(pauseAtStep=step)
        assert paused.attempt().plan.paused_at == step
        assert paused.stage(Stage.SCAN).plan.paused_at == step  # It takes no GPU to find that out again.
        assert record_files.committed(job.output, paths.EXPORTS)[-1] == step
        assert ranking.load_standing(job.output).step == step
        status = summary.status_of(job.output)
        assert (status.phase, status.progress) == (Phase.SUSPENDED, f"{step}/6")
        assert status.message.startswith(f"Paused at step {step};")
    assert job.but(pauseAtStep=1).stage(Stage.SCAN).plan.paused_at == 4
    assert job.but(pauseAtStep=6).attempt().plan is None
    torch.testing.assert_close(job.weights(), expected.weights(), rtol=0, atol=0)
    assert ranking.load_standing(job.output) == ranking.load_standing(expected.output)
    assert len(job.json(paths.RUN)["history"]) == 1

    steps = history.load_metrics(job.output)
    verdict = RunVerdict(recommended=4, reason="", candidates=[Candidate(step=6, rejected_for=["copying"])])
    job.output.write(paths.VERDICT, verdict.to_json())
    assert ranking.standing(job.output, steps, stopped_early=False).is_rejected
    assert not ranking.standing(job.output, steps[:5], stopped_early=False).is_rejected


@pytest.mark.release
@pytest.mark.parametrize(
    "changes",
    [
        {"compute": {"nodes": 2}, "train": {"zero": {"stage": 3}, "ema": {"decay": 0.5}}},
        {"train": {"textEncoder": {}, "optimizer": {"name": "prodigy"}, "learningRate": 1}},
    ],
)
def test_a_pause_changes_nothing_with_other_options(job, changes):
    job = job.but(**changes)
    expected = job.elsewhere("straight").run().weights()
    assert job.but(pauseAtStep=3).attempt().plan.paused_at == 3
    torch.testing.assert_close(job.run().weights(), expected, rtol=0, atol=0)


@pytest.mark.release
def test_the_settings_that_a_sweep_may_vary_keep_the_measure(job):
    job = job.but(data={"triggerWord": "zqx"}, train={"steps": 1})
    variants = [
        {},
        {"data": {"mirror": True, "repeats": 2, "lossWeight": 2}},
        {"train": {"seed": 1, "timesteps": {"min": 0.3}, "offsetNoise": 0.1, "captionDropout": 0.5}},
        {"train": {"textEncoder": {}, "precision": "bf16"}},
        {"train": {"preservation": {"classWord": "shape"}, "basePrecision": "int8"}},
    ]
    runs = [job.but(**changes).elsewhere(number).run() for number, changes in enumerate(variants)]
    assert len({ranking.load_standing(run.output).measure for run in runs}) == 1
