"""Restarts in place, as the status shows them, and staying off bad nodes."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.harness.kubelet import report_end, report_start
from tests.harness.observations import NOW, STEP_40, decided, during, ended, running, seconds_on
from tests.harness.pools import config_with
from tests.harness.processes import eventually
from tests.harness.simulated_runs import end_pods, last_words, pods_of, status_with
from tests.harness.specs import manifest, spec_with
from vft.protocol.stages import (
    Culprit,
    Needs,
    Outcome,
    Plan,
    Progress,
    RestartInPlace,
    Stage,
    Straggler,
    Verdict,
)
from vft.protocol.status import Phase
from vft_operator.exclusions import Exclusion
from vft_operator.observed import ObservedJob, ObservedPod
from vft_operator.render import render_job

RESTART = RestartInPlace(count=1, cause="rank 1 was killed", saved=20)


def gang(*pods, exclusions=None, **details):
    placed = (replace(pod, index=n, node=f"gpu-{n}", placed_at=NOW) for n, pod in enumerate(pods))
    observed = during(Stage.TRAIN, *placed, size=len(pods), **details)
    return replace(observed, namespace="team", exclusions=exclusions or {})


def blaming(pod, *, is_certain=True):
    reporter = ended(Verdict.HARDWARE_FAULT, "ECC")
    return replace(reporter, outcome=reporter.outcome.but(culprit=Culprit(pod=pod, is_certain=is_certain)))


def test_a_restart_in_place_shows_and_counts_until_the_next_checkpoint():
    status, seen = {"saved_step": 20, "progress": "40/100"}, []
    again = STEP_40.but(restart=RESTART.but(is_under_way=False))
    for progress in [Progress(done=0, total=0, saved=20, restart=RESTART), again, again.but(saved=40)]:
        found = decided(gang(running(progress=progress), status=status)).status
        seen.append((found.phase, found.failures, found.restarts_in_place, found.attempt, found.progress))
        assert found.last_failure == "rank 1 was killed"
        status = dict(found)
    assert seen == [
        (Phase.RESTARTING, 1, 1, 5, "40/100"),
        (Phase.TRAINING, 1, 1, 5, "40/100"),
        (Phase.TRAINING, 0, 1, 5, "40/100"),
    ]


def test_a_failure_after_a_restart_in_place_is_the_second():
    pod = ended(Verdict.CRASHED, progress=STEP_40.but(restart=RESTART.but(is_under_way=False)))
    assert decided(gang(pod)).status.failures == 2


def test_the_status_has_the_goodput():
    shares = {"training": 0.9, "saving": 0.001, "start_up": 0.03, "redone": 0.069}
    observed = gang(running(progress=STEP_40.but(gpu_time=shares)), running(progress=STEP_40.but(done=41)))
    assert decided(observed).status.goodput == "90% (redone 7%, start up 3%)"


def test_the_culprits_node_is_excluded_and_not_the_reporters():
    decision = decided(gang(blaming(1), running()))
    until = NOW + timedelta(hours=24)
    assert decision.exclude == {"gpu-1": Exclusion(reason="ECC", pool="h100", run="team/run", until=until)}
    assert decision.status.excluded_nodes == decision.status.suspect_nodes == ("gpu-1",)


OWN = {"other": Exclusion(reason="", pool="h100", run="team/run", is_certain=False, until=seconds_on(1))}


@pytest.mark.parametrize(
    ("pod", "details", "is_excluded"),
    [
        (blaming(0, is_certain=False), {}, True),
        (blaming(0, is_certain=False), {"exclusions": OWN}, False),
        (blaming(0), {"exclusions": OWN}, True),
        (blaming(0), {"spec": {"compute": {"image": "mine"}}}, False),
        (blaming(0), {"exclusions": {f"n{n}": Exclusion(reason="", pool="h100") for n in range(4)}}, False),
        (blaming(0), {"exclusions": {f"n{n}": Exclusion(reason="", pool="a100") for n in range(4)}}, True),
        (
            blaming(0),
            {"exclusions": {f"n{n}": Exclusion(reason="", pool="h100", until=NOW) for n in range(4)}},
            True,
        ),
        (ended(Verdict.HARDWARE_FAULT, "an earlier release's NCCL error"), {}, False),
        (ended(Verdict.CRASHED, "a bug"), {}, False),
    ],
)
def test_no_run_can_empty_the_pool(pod, details, is_excluded):
    assert bool(decided(gang(pod, **details)).exclude) is is_excluded


@pytest.mark.parametrize(
    ("nodes", "already", "is_excluded"),
    [(1, 0, False), (2, 0, True), (2, 1, False), (4, 1, True), (4, 2, False)],
)
def test_half_of_a_small_pool_always_stays(nodes, already, is_excluded):
    known = {f"gpu-{number + 1}": Exclusion(reason="an administrator's") for number in range(already)}
    pool_nodes = {f"gpu-{number}": False for number in range(nodes)}
    decision = decided(replace(gang(blaming(0), exclusions=known), pool_nodes=pool_nodes))
    assert bool(decision.exclude) is is_excluded
    assert "gpu-0" in {*decision.status.avoided_nodes, *decision.exclude}


def barred_nodes(observed):
    run = manifest(spec_with())
    run["metadata"] |= {"namespace": "team", "uid": "1234"}
    pod = render_job(run, observed.spec, observed.status, config_with())["spec"]["template"]["spec"]
    required = (
        pod.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    )
    return required["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] if required else []


def play(stage, nodes, broken, failure):
    """The nodes that a stage tries in turn, and the last status and exclusions.

    The scheduler takes the first node that is allowed, as it must if the others are busy.
    """
    observed = replace(during(stage, status={"plan": Plan(encode_pods=1, sample=Needs())}), exclusions={})
    now, tried = NOW, []
    while observed.status.stage is stage:
        assert observed.status.attempt < 20
        pod = ObservedPod(name="p", blocked="Unschedulable")
        if node := next((each for each in nodes if each not in barred_nodes(observed)), None):
            tried.append(node)
            outcome = failure if node in broken else Outcome(verdict=Verdict.COMPLETE)
            pod = ObservedPod(name="p", node=node, placed_at=now, finished=True, outcome=outcome)
        job = ObservedJob(
            name=f"run-{stage}-{observed.status.attempt}", stage=stage, created=now, pods=(pod,)
        )
        now += timedelta(seconds=301)
        decision = decided(replace(observed, jobs=(job,)), now)
        assert decision.status.attempt > observed.status.attempt or not decision.status.stage
        observed = replace(
            observed, status=decision.status, exclusions=observed.exclusions | decision.exclude
        )
    return "".join(tried), observed.status, observed.exclusions


def fault(message, **culprit):
    return Outcome(verdict=Verdict.HARDWARE_FAULT, message=message, culprit=Culprit(pod=0, **culprit))


IN_DOUBT = {
    "no start": fault("CUDA cannot start: Error 802", is_certain=False, may_follow_the_run=True),
    "714": fault("CUDA error: hardware stack error", is_certain=False, may_follow_the_run=True),
    "714 from an older image": fault("CUDA error: hardware stack error", is_certain=True),
}


@pytest.mark.parametrize("failure", IN_DOUBT.values(), ids=IN_DOUBT)
@pytest.mark.parametrize(("nodes", "expected"), [("abcd", "abc"), ("ab", "aba"), ("a", "aaa")])
def test_an_error_that_follows_the_run_excludes_no_node_and_ends_it(failure, nodes, expected):
    tried, status, exclusions = play(Stage.TRAIN, nodes, nodes, failure)
    assert (tried, status.phase, exclusions) == (expected, Phase.FAILED, {})
    assert failure.message in status.message


@pytest.mark.parametrize("failure", IN_DOUBT.values(), ids=IN_DOUBT)
@pytest.mark.parametrize("stage", [Stage.CAPTION, Stage.ENCODE, Stage.TRAIN, Stage.SAMPLE])
def test_a_run_leaves_the_one_node_that_has_such_an_error(failure, stage):
    tried, status, _ = play(stage, "ab", "a", failure)
    assert (tried, status.failures, status.avoided_nodes) == ("ab", 0, ("a",))


def test_a_job_that_waits_for_another_node_says_why():
    status = {"avoided_nodes": ("a",), "last_failure": "CUDA cannot start"}
    waiting = during(Stage.TRAIN, ObservedPod(name="p", blocked="Unschedulable"), status=status)
    assert decided(waiting).status.message.endswith("it stays off a for now, since CUDA cannot start")
    assert decided(gang(running(), status=status), seconds_on(301)).status.avoided_nodes == ("a",)


@pytest.mark.parametrize(
    ("replaces", "exclusions", "attempt"), [(False, {}, 5), (True, {}, 6), (True, OWN, 5)]
)
def test_a_straggler_is_named_and_replaced_if_the_pool_says_so(replaces, exclusions, attempt):
    pod = running(progress=STEP_40.but(straggler=Straggler(rank=9, pod=1, slowdown=1.52)))
    status = decided(gang(pod, pod, exclusions=exclusions), health={"replaceStragglers": replaces}).status
    assert (status.attempt, status.failures) == (attempt, 0)
    assert "rank 9 on gpu-1 is 1.5 times as slow" in status.message


def test_a_waiting_job_is_replaced_when_an_exclusion_ends_and_a_running_one_is_left():
    pod = ObservedPod(name="p", blocked="Unschedulable")
    waiting = replace(during(Stage.TRAIN, pod, excluded_nodes=("other",)), exclusions=OWN)
    assert decided(waiting).status.message.endswith("Unschedulable; excluded as bad: other")
    assert decided(waiting, seconds_on(1)).status.attempt == 6
    assert decided(gang(running(), exclusions=OWN, excluded_nodes=())).status.attempt == 5


@pytest.mark.slow
@pytest.mark.release
def test_all_runs_stay_off_a_bad_node_until_it_is_cleared(kube, operator):
    def avoided(job):
        spec = eventually(lambda: kube.attempt("get", "job", job, "-o", "json").stdout)
        affinity = json.loads(spec)["spec"]["template"]["spec"]["affinity"]["nodeAffinity"]
        terms = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
        assert not any("matchFields" in term for term in terms), "Karpenter would provision nothing"
        return [term["matchExpressions"][-1].get("values", []) for term in terms]

    term = {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term, term]}}
    with operator(podTemplate={"spec": {"affinity": {"nodeAffinity": required}}}):
        kube(
            "create", "configmap", "excluded", "--from-literal=WORN=its fan rattles", "--from-literal=a_typo="
        )
        kube.apply(manifest(spec_with()))
        end_pods(kube, "scan-1", plan=Plan())
        (pod,) = pods_of(kube, "train-2")
        report_start(kube, pod)
        fault = last_words(Verdict.HARDWARE_FAULT, message="ECC", culprit=Culprit(pod=0, is_certain=True))
        report_end(kube, pod, *fault)
        status_with(kube, attempt="3")
        assert json.loads(kube.get("configmap", "excluded")["data"][f"of-{pod}"])["reason"] == "ECC"
        assert avoided("harbour-train-3") == [[f"of-{pod}", "worn"]] * 2
        kube("delete", "configmap", "excluded")
        assert avoided("harbour-train-4") == [[], []]
