"""What a superseded attempt can and cannot do."""

import threading

import pytest
import torch

from tests.harness.chaos import intact_checkpoint
from tests.harness.processes import eventually
from tests.harness.tiers import quick_only
from vft.protocol.stages import Stage
from vft.runs import paths


@pytest.mark.slow
@pytest.mark.parametrize(
    "held_back",
    quick_only(
        [
            "checkpoints/step-00000004/manifest.json",
            "/part-00000",
            "final/pytorch_lora_weights.safetensors",
            "result.json",
        ],
        ["checkpoints/step-00000004/manifest.json"],
    ),
)
def test_a_superseded_attempt_does_no_harm_whenever_it_wakes(s3_job, proxy, held_back):
    """The first attempt is cut off in the middle of a write, which lands after its successor has finished."""
    job = s3_job.but(checkpoints={"everySteps": 2, "keepLast": 1})
    zombie = job.but(storage={"endpoint": proxy.endpoint}).prepare()
    cut_off, wake, outcomes = threading.Event(), threading.Event(), []

    def partition(request):
        if request.command == "PUT" and held_back in request.path:
            cut_off.set()
            wake.wait()

    proxy.rule = partition
    thread = threading.Thread(target=lambda: outcomes.append(zombie.stage(Stage.TRAIN)))
    thread.start()
    try:
        eventually(lambda: cut_off.is_set() or outcomes)
        assert not outcomes
        weights = job.but(train={"steps": 8}, compute={"nodes": 2}).run().weights()
    finally:
        wake.set()
        thread.join()
    assert "another attempt has taken over" in outcomes[0].message
    assert (intact_checkpoint(job.output), job.json(paths.RESULT)["step"]) == (8, 8)
    torch.testing.assert_close(job.weights(), weights, atol=0, rtol=0)
