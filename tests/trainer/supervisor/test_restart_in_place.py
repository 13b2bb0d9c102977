"""A gang's ranks start anew in their pods."""

import time

import pytest
import torch

from tests.harness.processes import eventually
from tests.harness.supervisors import Supervisors
from vft.protocol.stages import Culprit, Outcome, Progress, RestartInPlace, Stage, Verdict, first_cause
from vft.runs import history
from vft.runs.log_choice import LogChoice
from vft_trainer.outputs.lease import Lease
from vft_trainer.supervisor.peers import Ending
from vft_trainer.supervisor.restart_in_place import RestartPolicy, late_rank


def ending(verdict=Verdict.CRASHED, saved=0, collectives=(9,)):
    outcome = Outcome(verdict=verdict, message="it broke", progress=Progress(done=50, total=99, saved=saved))
    return Ending(outcome=outcome, collectives=collectives)


@pytest.mark.parametrize(
    ("details", "saved", "restarts"),
    [
        ({}, [0, 0], [True, False]),
        ({}, [0, 10, 20, 20], [True, True, True, False]),
        ({"failures": 1, "saved_step": 10}, [10], [False]),
        ({"failures": 1, "saved_step": 10}, [20], [True]),
    ],
)
def test_there_is_one_restart_for_each_checkpoint(job, details, saved, restarts):
    policy = RestartPolicy(job.request(Stage.TRAIN, **details))
    decisions = [policy.after([ending(Verdict.PEER_LOST), ending(saved=step)]) for step in saved]
    assert [isinstance(each, RestartInPlace) for each in decisions] == restarts


@pytest.mark.parametrize(
    ("counts", "late"),
    [
        ([(9, 9), (9, 8)], (1, 3)),
        ([(9, 9), (8, 8)], (1, 2)),
        ([(9, 8)], (0, 1)),
        ([(9, 8), (9, 8)], None),
        ([(9, 9)], None),
    ],
)
def test_the_rank_that_did_not_arrive(counts, late):
    assert late_rank([ending(collectives=each) for each in counts]) == late


def test_a_pod_that_is_late_twice_is_blamed_and_not_the_one_that_noticed(job):
    policy = RestartPolicy(job.request(Stage.TRAIN))
    first, second = (
        policy.after([ending(Verdict.HUNG, saved), ending(Verdict.PEER_LOST, collectives=(8,))])
        for saved in (1, 2)
    )
    assert first.cause == "rank 1 did not arrive: it broke"
    assert (second.verdict, second.culprit) == (Verdict.HARDWARE_FAULT, Culprit(pod=1, is_certain=False))


@pytest.fixture
def long_job(job):
    train = {"steps": 120, "globalBatchSize": 2}
    return job.but(train=train, compute={"nodes": 2}, checkpoints={"everySteps": 20}).prepare()


@pytest.mark.slow
def test_a_killed_rank_trains_again_in_its_pod_with_the_same_weights(long_job):
    with Supervisors(long_job) as gang:
        eventually(lambda: gang.progress().saved)
        gang.rank(1).kill()
        restart = eventually(lambda: gang.progress().restart)
        assert (restart.count, restart.is_under_way, "rank 1 was killed" in restart.cause) == (1, True, True)
        assert b"vft_restarts_in_place 1.0" in gang.get("metrics").data
        outcomes = gang.outcomes()
    assert [each.verdict for each in outcomes] == [Verdict.COMPLETE] * 2
    assert LogChoice(long_job.output).choose(failed=True).index == 1
    shares = outcomes[0].progress.gpu_time
    assert (sum(shares.values()), shares["training"] > 0) == (pytest.approx(1, abs=1e-3), True)
    straight = long_job.elsewhere("straight").run()
    torch.testing.assert_close(long_job.weights(), straight.weights(), atol=0, rtol=0)


@pytest.mark.slow
def test_a_gang_that_was_replaced_does_not_take_the_lease_back(long_job):
    with Supervisors(long_job.but(compute={"nodes": 1})) as gang:
        eventually(lambda: gang.progress().saved)
        (successor := Lease(long_job.output, "successor")).take()
        (outcome,) = gang.outcomes()
    assert (outcome.progress.restart.count, "another attempt has taken over" in outcome.message) == (1, True)
    successor.check()


@pytest.mark.slow
@pytest.mark.release
def test_a_frozen_rank_is_found_within_a_minute_and_blamed_the_second_time(long_job):
    endless = long_job.but(train={"steps": 10**6}, checkpoints={"everySteps": 10**5}).prepare()
    with Supervisors(endless) as gang:
        for count in (1, 2):
            eventually(lambda: gang.progress().done > 10, seconds=90)
            gang.rank(1).suspend()
            if count == 1:
                assert (
                    "rank 1 did not arrive" in eventually(lambda: gang.progress().restart, seconds=60).cause
                )
        assert first_cause(gang.outcomes()).culprit == Culprit(pod=1, is_certain=False)
    first, _ = history.load_attempts(endless.output)
    assert history.time_shares([first])["stalled"] > 0.2


@pytest.mark.slow
@pytest.mark.release
def test_a_slow_store_is_no_hang(s3_job, proxy):
    job = s3_job.but(
        train={"steps": 300, "globalBatchSize": 2}, compute={"nodes": 2, "diskCacheGigabytes": 0}
    )
    job = job.but(storage={"endpoint": proxy.endpoint}).prepare()
    with Supervisors(job) as gang:
        eventually(lambda: gang.progress().done > 10)
        until = time.monotonic() + 45
        proxy.rule = lambda _: time.sleep(max(until - time.monotonic(), 0))
        assert [(each.verdict, each.progress.restart) for each in gang.outcomes()] == [
            (Verdict.COMPLETE, None)
        ] * 2


@pytest.mark.slow
@pytest.mark.release
def test_a_slowed_rank_is_named(long_job):
    with Supervisors(long_job.but(train={"steps": 10**6}).prepare()) as gang:
        eventually(lambda: gang.progress().done)
        rank, deadline = gang.rank(1), time.monotonic() + 150
        while not (straggler := gang.progress().straggler) and time.monotonic() < deadline:
            for _ in range(20):
                rank.suspend()
                time.sleep(0.04)
                rank.resume()
                time.sleep(0.005)
        assert (straggler.rank, straggler.pod) == (1, 1)
        assert b'vft_straggler_slowdown{rank="1"}' in gang.get("metrics").data
