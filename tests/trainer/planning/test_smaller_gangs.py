import pytest
import torch

from vft.protocol.stages import Stage, Verdict


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sizes"), [("ModelScope", (2, 4)), ("Wan 2.1", (2, 3, 4, 5, 6, 7))])
def test_the_scan_lists_the_sizes_among_which_the_batch_divides(job_for, name, sizes):
    """Wan's ranks can share examples, and ModelScope's cannot."""
    job = job_for(name).but(compute={"nodes": 8, "minNodes": 2}, train={"globalBatchSize": None})
    assert job.stage(Stage.SCAN).plan.smaller_gangs == sizes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stage"),
    [
        ("Wan 2.1", 2),
        ("LTX-2", 2),
        *(pytest.param("LTX-2", stage, marks=pytest.mark.release) for stage in (0, 1, 3)),
    ],
)
def test_a_gang_of_another_size_lays_itself_out_and_ends_with_the_same_weights(job_for, ranks, name, stage):
    """Three examples do not divide among two ranks. Wan's share each, and one of LTX-2's idles."""
    train = {"globalBatchSize": 3, "steps": 2, "zero": {"stage": stage}, "optimizer": {"epsilon": 1e-2}}
    job = job_for(name).but(train=train, compute={"nodes": 3, "minNodes": 1}).prepare()
    outcome = ranks(2).train(job.request(Stage.TRAIN, pods=2), job.method_of)
    assert outcome.verdict is Verdict.COMPLETE, outcome.message
    alone = job.elsewhere("alone").but(compute={"nodes": 1}).run()
    torch.testing.assert_close(job.weights(), alone.weights(), atol=1e-6, rtol=1e-3)
