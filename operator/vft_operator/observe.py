"""Reads a run's Jobs and pods, and asks its running pods how far they are."""

import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import urllib3
from pydantic import ValidationError

from vft import names
from vft.spec import Spec
from vft.stages import Outcome, Progress, Stage, Verdict
from vft.status import Status
from vft_operator.api import Api, Body, Kind
from vft_operator.observed import Observed, ObservedJob, ObservedPod
from vft_operator.render import PROGRESS_PORT, QUEUE_LABEL

_ORDINARY_WAITS = {None, "ContainerCreating", "PodInitializing"}
_http = urllib3.PoolManager(timeout=2, retries=False)


def observe(api: Api, run: Body) -> Observed:
    metadata = run["metadata"]
    selector = f"{names.RUN_LABEL}={metadata['name']}"
    # Jobs first: the pods are then at least as new as what their Job says of them.
    jobs = [
        job for job in api.list(Kind.JOB, metadata["namespace"], selector) if _owner(job) == metadata["uid"]
    ]
    bodies = api.list(Kind.POD, metadata["namespace"], selector)
    with ThreadPoolExecutor(16) as pool:
        pods = list(pool.map(_pod, bodies))
    leaving = [body["metadata"] for body in bodies if "deletionTimestamp" in body["metadata"]]
    created = {pod["name"]: pod["creationTimestamp"] for pod in leaving}
    uids = {job["metadata"]["uid"] for job in jobs}
    return Observed(
        name=metadata["name"],
        generation=metadata["generation"],
        retry=metadata.get("annotations", {}).get(names.RETRY_ANNOTATION),
        spec=Spec.model_validate(run["spec"]),
        status=Status.model_validate(run.get("status", {})),
        jobs=tuple(_job(job, pods, created) for job in jobs),
        strays=tuple(pod for pod in pods if pod.job_uid not in uids),
    )


def _owner(body: Body) -> str:
    return next((str(owner["uid"]) for owner in body["metadata"].get("ownerReferences", [])), "")


def _condition(body: Body, kind: str, status: str = "True") -> Body | None:
    conditions = body.get("status", {}).get("conditions", [])
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), None)


def _job(body: Body, pods: list[ObservedPod], created: dict[str, str]) -> ObservedJob:
    # Kueue runs one Job several times, and the pods of an earlier admission say nothing of this one.
    earlier = {name for name, at in created.items() if at < body["status"].get("startTime", "")}
    # FailureTarget comes at once; Failed only when every pod has ended, which on a dead node is never.
    failure = _condition(body, "FailureTarget") or _condition(body, "Failed")
    return ObservedJob(
        name=body["metadata"]["name"],
        stage=Stage(body["metadata"]["labels"][names.STAGE_LABEL]),
        created=datetime.fromisoformat(body["metadata"]["creationTimestamp"]),
        size=body["spec"]["completions"],
        queued=QUEUE_LABEL in body["metadata"]["labels"],
        suspended=body["spec"].get("suspend", False),
        complete=_condition(body, "Complete") is not None,
        failure=failure.get("message", "the Job failed") if failure else None,
        pods=tuple(pod for pod in pods if pod.job_uid == body["metadata"]["uid"] and pod.name not in earlier),
    )


def _pod(body: Body) -> ObservedPod:
    status, placed = body["status"], _condition(body, "PodScheduled")
    states = {
        container["name"]: container["state"]
        for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    }
    ours = states.get(names.CONTAINER, {})
    waits = [
        s["waiting"] for s in states.values() if s.get("waiting", {}).get("reason") not in _ORDINARY_WAITS
    ]
    blocked = waits[0] if waits else _condition(body, "PodScheduled", "False")
    disruption = _condition(body, "DisruptionTarget")
    outcome = _outcome(ours["terminated"]) if "terminated" in ours else None
    if outcome is None and status["phase"] == "Failed" and "reason" in status:  # The kubelet turned it away.
        outcome = Outcome(verdict=Verdict.CRASHED, message=_reason(status))
    return ObservedPod(
        name=body["metadata"]["name"],
        job_uid=_owner(body),
        image=next(c["image"] for c in body["spec"]["containers"] if c["name"] == names.CONTAINER),
        node=body["spec"].get("nodeName"),
        placed_at=datetime.fromisoformat(placed["lastTransitionTime"]) if placed else None,
        running="running" in ours,
        finished=status["phase"] in {"Succeeded", "Failed"},
        blocked=_reason(blocked) if blocked else None,
        disruption=_reason(disruption) if disruption else None,
        eviction=_reason(status) if status.get("reason") == "Evicted" else None,
        gone_by=_gone_by(body),
        outcome=outcome,
        progress=outcome.progress if outcome else _ask(status.get("podIP") if "running" in ours else None),
    )


def _gone_by(body: Body) -> datetime | None:
    if "deletionTimestamp" not in body["metadata"]:
        return None
    end = datetime.fromisoformat(body["metadata"]["deletionTimestamp"])
    # The node controller marks the pods of a silent node so; a kubelet would change both conditions.
    if _condition(body, "Ready", "False") and _condition(body, "ContainersReady"):
        return end - timedelta(seconds=body["metadata"]["deletionGracePeriodSeconds"])
    return end


def _reason(source: Body) -> str:
    return ": ".join(source[key].rstrip(".") for key in ("reason", "message") if source.get(key))


def _outcome(terminated: Body) -> Outcome:
    message, code = terminated.get("message", ""), terminated["exitCode"]
    try:
        return Outcome.model_validate_json(message)
    except ValidationError:  # The supervisor never got to write; Kubernetes gives the log's end instead.
        how = f"{terminated.get('reason', 'Error')}, exit code {code}"
        last_line = "" if code == 128 + signal.SIGKILL else message.strip().rpartition("\n")[2][:300]
        return Outcome(
            verdict=Verdict.CRASHED,
            message=f"the container ended ({how})" + (f": {last_line}" if last_line else ""),
            at=terminated.get("finishedAt") or datetime.now().astimezone(),
        )


def _ask(address: str | None) -> Progress | None:
    if not address:
        return None
    host = f"[{address}]" if ":" in address else address
    try:
        return Progress.model_validate_json(
            _http.request("GET", f"http://{host}:{PROGRESS_PORT}/progress").data
        )
    except (urllib3.exceptions.HTTPError, ValidationError):
        return None
