import pytest

from vft.stages import Stage


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sizes"), [("ModelScope", (2, 4)), ("Wan 2.1", (2, 3, 4, 5, 6, 7))])
def test_the_scan_lists_the_sizes_among_which_the_batch_divides(job_for, name, sizes):
    """Wan's ranks can share examples, and ModelScope's cannot."""
    job = job_for(name).but(compute={"nodes": 8, "minNodes": 2}, train={"globalBatchSize": None})
    assert job.stage(Stage.SCAN).plan.smaller_gangs == sizes
