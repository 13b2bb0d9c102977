"""One tenant's run cannot harm another's, and each is charged for its own GPUs."""

import contextlib
import http.server
import json
import threading
import time
from dataclasses import replace

import pytest

from tests.harness.memory_api import MemoryApi
from tests.harness.observations import NOW, STEP_40, decided, during, ended, running, seconds_on
from tests.harness.pools import config_with
from tests.harness.specs import manifest, spec_with
from vft.protocol import names
from vft.protocol.stages import Outcome, Plan, Stage, Verdict
from vft.protocol.status import Phase, Status
from vft.runs import summary
from vft.spec import Spec
from vft.spec.model import Compute
from vft_operator import exclusions
from vft_operator.api import Kind
from vft_operator.config import ObjectName
from vft_operator.decide import decide
from vft_operator.exclusions import Exclusion
from vft_operator.observe import observe
from vft_operator.output_claims import OutputClaims
from vft_operator.pod_reports import fetch_progress, outcome_of
from vft_operator.reconcile import reconcile
from vft_operator.render import render_job

OTHER_STORE = {"storage": {"endpoint": "https://elsewhere.example.com"}}


class Runs:
    """Resources that all name one output, unless they say otherwise."""

    def __init__(self):
        self._api = MemoryApi()
        self._claims = OutputClaims(self._api, config_with())

    def add(self, namespace, name, *, second, held=None, is_unproven=False, **spec):
        """`held` is the spec with which its scan passed."""
        run = manifest(spec_with(**spec), name)
        run["metadata"]["namespace"] = namespace
        since = seconds_on(second).isoformat()
        run["status"] = {"phase": "Suspended", "observedGeneration": 1, "startedAt": since}
        if held is not None:
            digest = self._claims.output_of(run | {"spec": spec_with(**held)})
            run["status"]["heldOutput"] = {"digest": digest, "since": since, "isUnproven": is_unproven}
        self._claims.remember(stored := self._api.create(Kind.RUN, run))
        return stored

    def problem(self, run):
        return self._claims.problem(run)


@pytest.mark.parametrize("namespace", ["a", "b"])
@pytest.mark.parametrize("held", [None, OTHER_STORE], ids=["never scanned", "scanned elsewhere"])
def test_an_older_run_that_is_edited_onto_a_held_output_loses(namespace, held):
    runs = Runs()
    intruder = runs.add(namespace, "intruder", second=0, held=held)
    holder = runs.add("a", "secret-project", second=100, held={})
    assert runs.problem(holder) is None
    assert ("a/secret-project" in runs.problem(intruder)) == (namespace == "a")


@pytest.mark.parametrize("claim", [{}, {"held": {}, "is_unproven": True}], ids=["named", "unproven"])
def test_naming_an_output_does_not_keep_another_namespace_from_it(claim):
    runs = Runs()
    runs.add("b", "squatter", second=0, **claim)
    assert runs.problem(runs.add("a", "owner", second=100)) is None


def test_a_run_holds_its_output_from_its_scan_until_it_ends():
    def held(stage, pod, status):
        return decided(replace(during(stage, pod, status=status), output="digest")).status.held_output

    assert held(Stage.SCAN, running(), {}) is None
    hold = held(Stage.SCAN, ended(Verdict.COMPLETE, plan=Plan()), {})
    assert (hold.digest, held(Stage.SCAN, running(), {"held_output": hold})) == ("digest", hold)
    assert held(Stage.TRAIN, ended(Verdict.REFUSED), {"held_output": hold}) is None


@pytest.mark.parametrize(
    ("compute", "is_redirected", "is_unproven"),
    [({}, False, False), ({"image": "own:1"}, False, True), ({}, True, True)],
)
def test_a_scan_proves_nothing_if_its_tenant_could_have_staged_it(compute, is_redirected, is_unproven):
    pod = ended(Verdict.COMPLETE, plan=Plan(is_store_redirected=is_redirected))
    observed = during(Stage.SCAN, pod, spec={"compute": compute})
    assert decided(observed).status.held_output.is_unproven is is_unproven


def test_an_exclusion_is_not_added_to_a_list_that_has_changed_since_its_cap_was_checked():
    api, place = MemoryApi(), ObjectName(namespace="vft", name="excluded")
    added = [exclusions.add(api, place, {node: Exclusion(reason="ECC")}, {}, NOW) for node in ("a", "b")]
    assert (added, list(exclusions.read(api, place))) == ([True, False], ["a"])


def test_the_exclusion_of_a_node_that_karpenter_has_removed_is_over():
    api, place = MemoryApi(), ObjectName(namespace="vft", name="excluded")
    api.create(Kind.NODE, {"metadata": {"name": "there", "namespace": ""}})
    new = {node: Exclusion(reason="ECC", ends_with_the_node=True) for node in ("there", "gone")}
    exclusions.add(api, place, new | {"in-repair": Exclusion(reason="ECC")}, {}, NOW)
    assert set(exclusions.read(api, place)) == {"there", "in-repair"}


@pytest.mark.parametrize(
    ("limits", "compute", "words"),
    [
        ({"namespaces": ["other"]}, {}, "compute.pool is h100, and this namespace has no pool"),
        ({"maxNodes": 4}, {"nodes": 5}, "compute.nodes is 5, and the pool h100 allows 4"),
        ({"maxNodes": 2}, {"samplePods": 17}, "compute.samplePods is 17, and the pool h100 allows 16"),
        ({"queues": ["team"]}, {}, "needs compute.queue, and allows team"),
        ({"queues": ["team"]}, {"queue": "theirs"}, "compute.queue is theirs, and the pool h100 allows team"),
        (
            {"queuePriorities": []},
            {"queuePriority": "top"},
            "queuePriority is top, and the pool h100 allows none",
        ),
        ({"priorityClasses": ["low"]}, {"priorityClassName": "top"}, "priorityClassName is top"),
        ({"namespaces": ["team"], "maxNodes": 4, "queues": ["team"]}, {"nodes": 4, "queue": "team"}, None),
    ],
)
def test_a_pool_refuses_a_run_that_exceeds_its_limits(limits, compute, words):
    observed = replace(during(Stage.SCAN, spec={"compute": compute}), namespace="team")
    status = decided(observed, limits=limits).status
    assert (status.phase is Phase.FAILED, (words or "") in status.message) == (bool(words), True)


@pytest.mark.parametrize(
    ("edits", "image"),
    [
        ([{"pool": "efa"}], None),
        ([{"pool": "misspelt"}, {"pool": "efa"}], None),
        ([{"pool": "misspelt"}, {"pool": "h100"}], "trainer:1"),
        ([{"pool": "efa", "nodes": 3}, {"pool": "h100"}], "trainer:1"),
    ],
)
def test_a_run_gives_up_its_image_only_when_it_enters_a_pool_with_another(edits, image):
    efa = config_with(image="trainer:efa", limits={"maxNodes": 2}).pools["h100"]
    config = config_with().but(pools=config_with().pools | {"efa": efa})
    observed = during(Stage.TRAIN, status={"pool": "h100", "trainer_image": "trainer:1"})
    for generation, compute in enumerate(edits, start=2):
        spec = Spec.model_validate(spec_with(compute=compute))
        observed = replace(observed, generation=generation, spec=spec)
        observed = replace(observed, status=decide(observed, config, NOW).status)
    assert (observed.status.stage, observed.status.trainer_image) == (Stage.SCAN, image)


def test_a_new_default_pool_takes_a_run_under_way_only_when_that_is_edited():
    elsewhere = config_with(gpusPerNode=4, **OTHER_STORE).pools["h100"]
    config = config_with().but(pools=config_with().pools | {"new": elsewhere}, default_pool="new")
    api, status = MemoryApi(), during(Stage.TRAIN, status={"pool": "h100"}).status
    run = manifest() | {"metadata": {"name": "harbour", "namespace": "a"}, "status": status.to_dict()}
    api.create(Kind.RUN, run)
    reconcile(api, config, OutputClaims(api, config), ("a", "harbour"), NOW)
    (job,) = api.list(Kind.JOB, "a")
    spec = json.loads(job["spec"]["template"]["metadata"]["annotations"][names.REQUEST_ANNOTATION])["spec"]
    assert (spec["compute"]["gpusPerNode"], spec["storage"].get("endpoint")) == (8, None)
    edited = replace(during(Stage.TRAIN), status=status, generation=2)
    assert decide(edited, config, NOW).status.pool == "new"


def test_gpu_time_is_counted_by_stage_from_placement_and_priced():
    def counted(observed, second):
        return decided(observed, seconds_on(second), price={"perGpuHour": 3.6, "currency": "EUR"}).status

    pod = running(stage=Stage.TRAIN, placed_at=NOW, compute=Compute(gpusPerNode=8))
    sampler = replace(pod, stage=Stage.SAMPLE, ended_at=seconds_on(50), running=False, finished=True)
    observed = replace(during(Stage.TRAIN, pod, pod, size=2), orphaned_pods=(sampler,))
    first = counted(observed, 100)
    assert (first.gpu_seconds.train, first.gpu_seconds.sample, first.cost) == (1600, 50, 1.65)
    observed = replace(observed, status=first)
    assert counted(observed, 159) == first, "the status is not written for the time alone"
    later = counted(observed, 200)
    assert later.gpu_seconds.train == 3200
    assert {"GPU-hours   0.903", "Cost        3.25 EUR"} <= set(summary.lines(later))


@pytest.mark.parametrize(
    "edit",
    [{"pool": "private"}, {"pool": "misspelt"}, {"gpusPerNode": 0}],
    ids=["a pool of others", "no such pool", "no GPUs"],
)
def test_a_pod_is_charged_as_it_was_made_whatever_the_spec_is_edited_to(edit):
    config, api = config_with(price={"perGpuHour": 3.6}), MemoryApi()
    private = config_with(price={"perGpuHour": 99, "currency": "EUR"}, limits={"namespaces": ["other"]})
    config = config.but(pools=config.pools | {"private": private.pools["h100"]})
    edited = manifest(spec_with(compute=edit))
    run = api.create(Kind.RUN, edited | {"metadata": {"name": "harbour", "namespace": "a"}})
    job = render_job(run, Spec.model_validate(spec_with()), Status(stage=Stage.TRAIN, attempt=2), config)
    pod = job["spec"]["template"]
    pod["metadata"] |= {"name": "p", "namespace": "a"}
    placed = {"type": "PodScheduled", "status": "True", "lastTransitionTime": NOW.isoformat()}
    api.create(Kind.POD, pod | {"status": {"phase": "Running", "conditions": [placed]}})
    status = decide(observe(api, run, OutputClaims(api, config), config), config, seconds_on(100)).status
    assert (status.gpu_seconds.train, status.cost, status.currency) == (800, 0.8, "USD")


def test_a_users_own_pod_with_the_runs_label_neither_stops_nor_delays_it():
    config, api = config_with(), MemoryApi()
    run = api.create(Kind.RUN, manifest() | {"metadata": {"name": "harbour", "namespace": "a"}})
    board = {
        "metadata": {"name": "board", "namespace": "a", "labels": {names.RUN_LABEL: "harbour"}},
        "spec": {"containers": [{"name": "board", "image": "tensorboard"}]},
        "status": {"phase": "Running"},
    }
    api.create(Kind.POD, board)
    assert decide(observe(api, run, OutputClaims(api, config), config), config, NOW).create


def test_costs_in_two_currencies_are_not_added():
    pod = running(stage=Stage.TRAIN, placed_at=NOW, compute=Compute(gpusPerNode=8))
    observed = during(Stage.TRAIN, pod, status={"cost": 5000, "currency": "JPY"})
    status = decided(observed, seconds_on(100), price={"perGpuHour": 3.6, "currency": "EUR"}).status
    assert (status.cost, status.currency) == (0.8, "EUR")


@contextlib.contextmanager
def pod_that_sends(chunks):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(OSError):
                for chunk in chunks:
                    self.wfile.write(chunk)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


OK = b"HTTP/1.0 200 OK\r\n\r\n"


def endless(first, then, pause=0):
    yield first
    while True:
        time.sleep(pause)
        yield then


@pytest.mark.parametrize(
    "chunks",
    [
        pytest.param(endless(OK + b'{"done": 1, "total": 2, "warning": "', b"x" * 65536), id="endless"),
        pytest.param(endless(b"HTTP/1.0 200 OK\r\nSlow: ", b"x", 0.1), id="dripping"),
        pytest.param([OK, b'{"done": 1%s, "total": 2}' % (b"0" * 30)], id="too large a number"),
        pytest.param([OK, b'{"done": 1, "total": 2, "loss": 1.7976e308}'], id="infinite once rounded"),
        pytest.param([b"HTTP/1.0 302 Found\r\nLocation: /progress\r\n\r\n"], id="redirect"),
    ],
)
def test_a_pod_that_answers_without_end_or_sense_has_no_progress(chunks):
    with pod_that_sends(chunks) as port:
        assert fetch_progress(["127.0.0.1"], port) == {}


def test_whatever_a_pod_says_fits_a_status():
    said = STEP_40.to_dict() | {"warning": "x" * 9000, "secondsLeft": 1e300, "gpuTime": {"other": 1}}
    with pod_that_sends([OK, json.dumps(said).encode()]) as port:
        (progress,) = fetch_progress(["127.0.0.1"], port).values()
    status = decided(during(Stage.TRAIN, running(progress=progress))).status
    assert (status.step, len(status.warning), status.seconds_left) == (40, 2000, 10**9)

    late = Outcome(verdict=Verdict.CRASHED, at=seconds_on(10**9)).model_dump_json()
    assert outcome_of({"message": late, "finishedAt": NOW.isoformat()}).at == seconds_on(1)
