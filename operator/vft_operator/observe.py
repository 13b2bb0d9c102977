"""Reads a run's Jobs and pods, and asks its running pods how far they are."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import urllib3
from pydantic import ValidationError

from vft import migration, names, stages
from vft.errors import describe
from vft.formatting import some_of
from vft.spec import Spec
from vft.spec.resolved import MINIMAL_SPEC
from vft.stages import Culprit, Outcome, Progress, Stage, Verdict
from vft.status import Status
from vft_operator import exclusions
from vft_operator.api import Api, Body, Kind, condition
from vft_operator.blockers import why_blocked
from vft_operator.config import Config
from vft_operator.observed import Observed, ObservedJob, ObservedPod
from vft_operator.output_claims import OutputClaims
from vft_operator.render import PROGRESS_PORT, QUEUE_LABEL, VOLCANO

_ORDINARY_WAITS = {None, "ContainerCreating", "PodInitializing"}
_http = urllib3.PoolManager(timeout=2, retries=False)


def observe(api: Api, run: Body, claims: OutputClaims, config: Config) -> Observed:
    metadata, namespace = run["metadata"], run["metadata"]["namespace"]
    labels = f"{names.RUN_LABEL}={metadata['name']}"
    # Jobs first: the pods are then at least as new as what their Job says of them.
    jobs = [job for job in api.list(Kind.JOB, namespace, labels=labels) if _owner(job) == metadata["uid"]]
    bodies = api.list(Kind.POD, namespace, labels=labels)
    with ThreadPoolExecutor(16) as pool:
        pods = list(pool.map(_pod, bodies))
    terminating = [body["metadata"] for body in bodies if "deletionTimestamp" in body["metadata"]]
    created = {pod["name"]: pod["creationTimestamp"] for pod in terminating}
    uids = {job["metadata"]["uid"] for job in jobs}
    spec, spec_problem = _spec(run["spec"])
    return Observed(
        name=metadata["name"],
        namespace=namespace,
        exclusions=exclusions.read(api, config.excluded_nodes)
        if config.excluded_nodes and not spec.suspend
        else None,
        generation=metadata["generation"],
        retry=metadata.get("annotations", {}).get(names.RETRY_ANNOTATION),
        spec=spec,
        spec_problem=spec_problem,
        output_problem=claims.problem(run),
        status=Status.model_validate(run.get("status", {})),
        jobs=tuple(_job(api, job, pods, created) for job in jobs),
        orphaned_pods=tuple(pod for pod in pods if pod.job_uid not in uids),
    )


def _spec(written: Body) -> tuple[Spec, str | None]:
    """The spec, and why it is invalid if so.

    The CRD cannot state every rule, and may be newer than we are.
    """
    try:
        return Spec.model_validate(written), None
    except ValidationError as error:
        return Spec.model_validate(MINIMAL_SPEC), f"the spec is not valid: {describe(error, root='spec')}"


def _owner(body: Body) -> str:
    return next((str(owner["uid"]) for owner in body["metadata"].get("ownerReferences", [])), "")


def _job(api: Api, body: Body, pods: list[ObservedPod], created: dict[str, str]) -> ObservedJob:
    """Reads one Job. `created` has the creation times of the pods that are being deleted."""
    size = body["spec"]["completions"]
    suspended = body["spec"].get("suspend", False)
    started = body["status"].get("startTime")
    # Kueue runs one Job several times, and the pods of an earlier admission say nothing of this one.
    earlier = {name for name, at in created.items() if not suspended and (not started or at < started)}
    own = tuple(pod for pod in pods if pod.job_uid == body["metadata"]["uid"] and pod.name not in earlier)
    # FailureTarget comes at once; Failed only when every pod has ended, which on a dead node is never.
    failure = condition(body, "FailureTarget") or condition(body, "Failed")
    complete = condition(body, "Complete") is not None
    lacks_pods = not (complete or failure) and (suspended or len(own) < size)
    labels = body["metadata"]["labels"]
    excluded = body["metadata"].get("annotations", {}).get(names.EXCLUDED_ANNOTATION)
    return ObservedJob(
        name=body["metadata"]["name"],
        stage=Stage(labels[names.STAGE_LABEL]),
        created=datetime.fromisoformat(body["metadata"]["creationTimestamp"]),
        size=size,
        queued=QUEUE_LABEL in labels or body["spec"]["template"]["spec"].get("schedulerName") == VOLCANO,
        is_spare=body["metadata"]["name"].removeprefix(labels[names.RUN_LABEL]).startswith("-spare-"),
        excluded_nodes=None if excluded is None else tuple(excluded.split()),
        suspended=suspended,
        complete=complete,
        failure=failure.get("message", "the Job failed") if failure else None,
        started=datetime.fromisoformat(started) if started else None,
        blocked=why_blocked(api, body) if lacks_pods else None,
        pods=own,
    )


def _pod(body: Body) -> ObservedPod:
    status = body["status"]
    index = int(body["metadata"].get("annotations", {}).get(names.JOB_INDEX_KEY, 0))
    placed = condition(body, "PodScheduled")
    states = {
        container["name"]: container["state"]
        for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    }
    ours = states.get(names.CONTAINER, {})
    waits = [
        s["waiting"] for s in states.values() if s.get("waiting", {}).get("reason") not in _ORDINARY_WAITS
    ]
    blocked = waits[0] if waits else condition(body, "PodScheduled", "False")
    disruption = condition(body, "DisruptionTarget")
    outcome = _outcome(ours["terminated"]) if "terminated" in ours else None
    if outcome is None and status["phase"] == "Failed" and "reason" in status:  # The kubelet turned it away.
        outcome = Outcome(verdict=Verdict.CRASHED, message=_reason(status))
        if status["reason"] == "UnexpectedAdmissionError":  # Its device plugin has no healthy GPUs to give.
            outcome = outcome.but(
                verdict=Verdict.HARDWARE_FAULT, culprit=Culprit(pod=index, is_certain=False)
            )
    return ObservedPod(
        name=body["metadata"]["name"],
        job_uid=_owner(body),
        index=index,
        image=_image(body),
        node=body["spec"].get("nodeName"),
        placed_at=datetime.fromisoformat(placed["lastTransitionTime"]) if placed else None,
        running="running" in ours,
        finished=status["phase"] in {"Succeeded", "Failed"},
        blocked=_reason(blocked) if blocked else None,
        disruption=_reason(disruption) if disruption else None,
        eviction=_reason(status) if status.get("reason") == "Evicted" else None,
        deletion_deadline=_deletion_deadline(body),
        outcome=outcome,
        progress=outcome.progress
        if outcome
        else _fetch_progress(status.get("podIP") if "running" in ours else None),
    )


def _image(pod: Body) -> str:
    containers = pod["spec"]["containers"], pod["status"].get("containerStatuses", [])
    asked, ran = ({each["name"]: each for each in part}.get(names.CONTAINER, {}) for part in containers)
    return with_digest(asked["image"], ran.get("imageID", ""))


def with_digest(image: str, image_id: str) -> str:
    """Pins an image. One that was loaded into its node, not pulled, has no digest that a registry knows."""
    repository, _, digest = image_id.rpartition("://")[2].partition("@")
    is_pulled = f"/{repository}".endswith("/" + re.sub(r":[^:/]*$", "", image))
    return f"{image}@{digest}" if digest and is_pulled else image


def _deletion_deadline(body: Body) -> datetime | None:
    if "deletionTimestamp" not in body["metadata"]:
        return None
    end = datetime.fromisoformat(body["metadata"]["deletionTimestamp"])
    # The node controller marks the pods of a silent node so; a kubelet would change both conditions.
    if condition(body, "Ready", "False") and condition(body, "ContainersReady"):
        return end - timedelta(seconds=body["metadata"]["deletionGracePeriodSeconds"])
    return end


def _reason(source: Body) -> str:
    return ": ".join(source[key].rstrip(".") for key in ("reason", "message") if source.get(key))


def _outcome(terminated: Body) -> Outcome:
    message = terminated.get("message", "")
    code = terminated["exitCode"]
    try:
        return Outcome.model_validate_json(message)
    except ValidationError:  # The supervisor never got to write; Kubernetes gives the log's end instead.
        if unknown := migration.settings_refused_in(message):
            return stages.image_is_too_old(some_of(unknown))
        how = f"{terminated.get('reason', 'Error')}, exit code {code}"
        last_line = "" if code == 128 + signal.SIGKILL else message.strip().rpartition("\n")[2][:300]
        return Outcome(
            verdict=Verdict.CRASHED,
            message=f"the container ended ({how})" + (f": {last_line}" if last_line else ""),
            at=terminated.get("finishedAt") or datetime.now().astimezone(),
        )


def _fetch_progress(address: str | None) -> Progress | None:
    if not address:
        return None
    host = f"[{address}]" if ":" in address else address
    try:
        return Progress.model_validate_json(
            _http.request("GET", f"http://{host}:{PROGRESS_PORT}/progress").data
        )
    except (urllib3.exceptions.HTTPError, ValidationError):
        return None
