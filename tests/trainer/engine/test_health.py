"""The checks before training, and the search for stragglers."""

from types import SimpleNamespace

import pytest
import torch

from tests.harness.pretend_cuda.settings import Machine
from tests.harness.supervisors import Supervisors
from vft.common.errors import BadNodeError, UserError
from vft.protocol.stages import Floors, Stage, Verdict
from vft_trainer.engine.health import Health, pod_with_slow_links
from vft_trainer.supervisor.diagnose import diagnose


def gang_with(answers):
    """Four GPUs, whose ranks gather these lists in turn."""
    answers = iter(answers)
    return SimpleNamespace(size=4, device=torch.device("cpu"), gather=lambda _: next(answers))


def test_wrong_arithmetic_is_certain_and_a_low_speed_is_not():
    right, slow = [True] * 4, [700, 700, 700, 300]
    with pytest.raises(BadNodeError, match="rank 2 gives wrong matrix products") as wrong:
        Health(gang_with([[True, True, False, True]]), 2).check(Floors(), None)
    with pytest.raises(BadNodeError, match="rank 3 multiplies at 300 TFLOP/s") as low:
        Health(gang_with([right, slow, slow]), 2).check(Floors(teraflops=500), None)
    assert [(each.value.pod, each.value.is_certain) for each in (wrong, low)] == [(1, True), (1, False)]
    with pytest.raises(UserError, match="no node of the gang reaches it"):
        Health(gang_with([right, slow, slow]), 2).check(Floors(teraflops=900), None)


@pytest.mark.parametrize(("nodes", "may_be_the_floor"), [(1, True), (2, False)])
def test_a_node_under_the_floor_is_blamed_only_if_another_reaches_it(job, nodes, may_be_the_floor):
    slow = [700, 700, 700, 300]
    with pytest.raises(BadNodeError) as low:
        Health(gang_with([[True] * 4, slow, slow]), nodes).check(Floors(teraflops=500), None)
    outcome = diagnose(low.value, job.request(Stage.TRAIN), pod=0, rank="0")
    assert outcome.culprit.may_follow_the_run is may_be_the_floor


def test_only_a_rank_that_stays_slow_is_a_straggler():
    slow, even = [9, 9, 3, 9], [9] * 4
    health, named = Health(gang_with([slow, slow, slow, even, *[slow] * 4, even]), 2), []
    for _ in range(9):
        health.probe()
        named.append(health.straggler and health.straggler.to_dict())
    assert named == [None] * 7 + [{"rank": 2, "pod": 1, "slowdown": 3}, None]


@pytest.mark.parametrize(
    ("seconds", "pod"),
    [([9, 9, 1], 1), ([9, 1, 1, 9], 0), ([9, 1, 1, 1], None), ([9, 9, 9], None), ([9, 9, 9, 1], None)],
)
def test_the_pod_between_two_slow_links(seconds, pod):
    assert pod_with_slow_links(seconds) == pod


@pytest.mark.slow
def test_a_gang_is_held_to_the_floors_before_it_trains(job):
    job = job.but(compute={"nodes": 3}, train={"steps": 1, "globalBatchSize": 3}).prepare()
    assert job.stage(Stage.TRAIN, floors=Floors(teraflops=1e3)).verdict is Verdict.REFUSED
    assert "floor is 1e+06 GB/s" in job.stage(Stage.TRAIN, floors=Floors(gigabytes_per_second=1e6)).message
    assert (
        job.stage(Stage.TRAIN, floors=Floors(teraflops=1e-6, gigabytes_per_second=1e-6)).verdict
        is Verdict.COMPLETE
    )


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.parametrize(
    ("machine", "words", "is_certain"),
    [
        (Machine(miscalculates=["gpu 1"]), "rank 1 gives wrong", True),
        (Machine(slowness={"gpu 1": 4}), "rank 1 multiplies at", False),
    ],
)
def test_a_bad_gpu_names_its_pod_and_is_not_restarted_in_place(job, machine, words, is_certain):
    job = job.prepare().but(compute={"gpusPerNode": 2})
    with Supervisors(job, env=machine.environment(), floors=Floors(teraflops=400)) as gang:
        (outcome,) = gang.outcomes()
    assert (words in outcome.message, outcome.culprit.is_certain, outcome.progress) == (
        True,
        is_certain,
        None,
    )
