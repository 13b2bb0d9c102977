"""Finding things by a resource's name: the pod or the kept log that `vft logs` reads, its store and cache."""

from datetime import UTC, datetime

import pytest

from tests.harness.kept_logs import keep_log, minutes_ago
from tests.harness.stored_runs import StoredRun, command, contents
from vft.launch.cluster import Resource, pod_to_read
from vft.launch.locate import open_cache
from vft.protocol import names
from vft.protocol.stages import Outcome, Verdict
from vft.protocol.status import Phase, Status
from vft.store import open_store


def pod(job, index, verdict=None, second=0, *, state="running", age=60):
    stage = job.partition("-")[0].replace("preview", "sample")
    labels = {
        "batch.kubernetes.io/job-name": f"a-1-{job}",
        "batch.kubernetes.io/job-completion-index": str(index),
    }
    state = {state: {}}
    if verdict:
        message = Outcome(verdict=verdict, at=datetime.fromtimestamp(second, UTC)).model_dump_json()
        state = {"terminated": {"exitCode": verdict.exit_code, "message": message}}
    return {
        "metadata": {
            "name": f"{job}-{index}",
            "labels": labels | {names.STAGE_LABEL: stage},
            "annotations": {names.REQUEST_ANNOTATION: "{}"},
            "creationTimestamp": f"{minutes_ago(age):%Y-%m-%dT%H:%M:%SZ}",
        },
        "status": {"containerStatuses": [{"name": names.CONTAINER, "state": state}]},
    }


PODS = [
    pod("scan-1", 0, Verdict.COMPLETE),
    pod("train-9", 0, Verdict.PEER_LOST),
    pod("train-9", 1, Verdict.CRASHED, 5),
    pod("train-9", 2, Verdict.CRASHED, 3),
    pod("preview-40", 0, Verdict.CRASHED),
    pod("train-10", 1),
    pod("train-10", 0),
]


@pytest.mark.parametrize(
    ("phase", "failed", "expected"),
    [
        (Phase.TRAINING, False, "train-10-0"),
        (Phase.TRAINING, True, "train-9-2"),
        (Phase.RESTARTING, False, "train-9-2"),
    ],
)
def test_the_current_stage_or_the_first_failure(phase, failed, expected):
    assert pod_to_read("a-1", Status(phase=phase), PODS, failed=failed).name == expected


def answer_for_kubectl(monkeypatch, storage, status, pods=(), *, exit_code=0):
    body = {"metadata": {"generation": 0}, "spec": {"storage": storage}, "status": status}
    monkeypatch.setattr(Resource, "_ask", lambda _, *what: {"items": pods} if "pods" in what else body)

    def show_log(_, pod, *, follow):
        if not exit_code:
            print(f"the pod {pod.name}")
        return exit_code

    monkeypatch.setattr(Resource, "show_log", show_log)


@pytest.mark.parametrize(
    ("pods", "exit_code", "is_kept", "expected"),
    [
        ([pod("train-3", 0)], 0, True, "the pod train-3-0"),
        ([pod("train-3", 0)], 1, True, "train-2-0"),
        ([pod("train-3", 0, state="waiting")], 0, True, "train-2-0"),
        ([pod("scan-1", 0, Verdict.COMPLETE)], 0, True, "train-2-0"),
        ([pod("scan-1", 0, Verdict.COMPLETE)], 0, False, "the pod scan-1-0"),
        ([pod("scan-2", 0, Verdict.REFUSED, age=1)], 0, True, "the pod scan-2-0"),
        ([], 0, True, "train-2-0"),
        ([], 0, False, "error: a-1 has no pod (Queued: no room), and "),
    ],
    ids=["live", "dead node", "starting", "older pod", "older image", "refused scan", "gone", "nothing"],
)
def test_the_output_serves_when_the_pod_has_gone(monkeypatch, tmp_path, pods, exit_code, is_kept, expected):
    if is_kept:
        keep_log(open_store(str(tmp_path)), "train-2", 0, start=30, end=20, verdict=Verdict.INTERRUPTED)
    status = {"phase": "Queued", "message": "no room", "attempt": 3}
    answer_for_kubectl(monkeypatch, {"output": str(tmp_path)}, status, pods, exit_code=exit_code)
    assert command("logs", "a-1").startswith(expected)


def test_a_users_own_pod_with_the_runs_label_is_passed_over(monkeypatch):
    board = {"metadata": {"name": "board", "labels": {names.RUN_LABEL: "a-1"}}}
    answer_for_kubectl(monkeypatch, {"output": "s3://runs/a"}, {"attempt": 3}, [board, pod("train-3", 0)])
    assert command("logs", "a-1").startswith("the pod train-3-0")


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, ("http://minio:9000", "lab")),
        ({"region": "mine"}, ("http://minio:9000", "mine")),
        ({"endpoint": "https://other.example.com"}, ("https://other.example.com", None)),
    ],
)
def test_a_resources_store_is_found_by_its_pools_defaults(monkeypatch, own, expected):
    noted = {"endpoint": "http://minio:9000", "region": "lab", "fromANewerOperator": 1}
    answer_for_kubectl(monkeypatch, {"output": "s3://runs/a"} | own, {"storage": noted})
    storage = Resource("a-1", None).storage()
    assert (storage.endpoint, storage.region) == expected


def test_a_resources_cache_is_the_one_that_its_pool_gave_its_run(monkeypatch, tmp_path):
    stored = StoredRun(open_store(str(tmp_path)))
    spec = stored.run.spec
    stored.write_run(stored.run.but(spec=spec.but(storage=spec.storage.but(cache="s3://pools-cache"))))
    answer_for_kubectl(monkeypatch, {"output": str(tmp_path)}, {})
    assert open_cache("a-1", namespace=None, endpoint=None).url() == "s3://pools-cache"


def test_a_run_that_was_never_given_a_pool_asks_no_store(monkeypatch):
    monkeypatch.setattr("vft.launch.locate.open_store", lambda *_, **__: pytest.fail("a store was opened"))
    answer_for_kubectl(
        monkeypatch, {"output": "s3://runs/a"}, {"phase": "Failed", "message": "too many nodes"}
    )
    for words in (["logs", "a-1"], ["fetch", "a-1", "lora"], ["delete", "a-1", "--yes"]):
        assert "a-1 has no files, since it was refused: too many nodes" in command(*words)


def test_a_run_that_no_scan_has_accepted_leaves_the_run_in_its_output_alone(monkeypatch, tmp_path):
    output = StoredRun(open_store(str(tmp_path / "theirs"))).train(0.5).finish().output
    before = contents(tmp_path)
    refused = {"phase": "Failed", "pool": "h100", "message": "it holds a different run"}
    answer_for_kubectl(monkeypatch, {"output": output.url()}, refused)
    for words in (["fetch", "a-1", tmp_path / "lora"], ["delete", "a-1", "--yes"]):
        assert "a-1 failed before it took up the run in" in command(*words)
    assert contents(tmp_path) == before

    answer_for_kubectl(monkeypatch, {"output": output.url()}, refused | {"savedStep": 1})
    command("fetch", "a-1", tmp_path / "lora")
    assert contents(tmp_path / "lora")
