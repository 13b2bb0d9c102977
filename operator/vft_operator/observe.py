"""Reads a run's Jobs and pods, and asks its running pods how far they are."""

import json
import re
from collections.abc import Mapping
from datetime import datetime, timedelta

from pydantic import ValidationError

from vft.common.errors import describe
from vft.protocol import names
from vft.protocol.stages import Culprit, Outcome, Progress, Stage, Verdict
from vft.protocol.status import Status
from vft.spec import Spec
from vft.spec.model import Compute
from vft.spec.resolved import MINIMAL_SPEC, overlay
from vft_operator import exclusions, nodes
from vft_operator.api import Api, Body, Kind, condition
from vft_operator.blockers import why_blocked
from vft_operator.config import Config
from vft_operator.observed import Admission, Observed, ObservedJob, ObservedPod
from vft_operator.output_claims import OutputClaims
from vft_operator.pod_reports import fetch_progress, outcome_of
from vft_operator.render import VOLCANO

_ORDINARY_WAITS = {None, "ContainerCreating", "PodInitializing"}
_STAGES = {stage.value: stage for stage in Stage}
_FIELDS_OF_LABELS = {names.QUEUE_LABEL: "queue", names.PRIORITY_LABEL: "queuePriority"}


def observe(api: Api, run: Body, claims: OutputClaims, config: Config) -> Observed:
    metadata, namespace = run["metadata"], run["metadata"]["namespace"]
    job_bodies, pod_bodies = _children(api, run)
    progress = fetch_progress([address for body in pod_bodies if (address := _address(body))])
    pods = [_pod(body, progress) for body in pod_bodies]
    jobs = tuple(_job(api, body, pods) for body in job_bodies)
    uids = {body["metadata"]["uid"] for body in job_bodies}
    spec, spec_problem = _spec(run)
    status = Status.model_validate(run.get("status", {}))
    keeps_exclusions = config.excluded_nodes if not spec.suspend else None
    pool = config.pools.get(status.pool or "")
    current = status.stage and names.job_name(metadata["name"], status.stage, status.attempt)
    is_blamed = pool and any(
        (pod.outcome and pod.outcome.culprit)
        or (pool.health.replace_stragglers and pod.progress and pod.progress.straggler)
        for job in jobs
        if job.name == current
        for pod in job.pods
    )
    return Observed(
        name=metadata["name"],
        namespace=namespace,
        exclusions=exclusions.read(api, keeps_exclusions) if keeps_exclusions else None,
        pool_nodes=nodes.pool_nodes(api, pool) if pool and is_blamed else {},
        generation=metadata["generation"],
        retry=metadata.get("annotations", {}).get(names.RETRY_ANNOTATION),
        spec=spec,
        spec_problem=spec_problem,
        output=claims.output_of(run),
        output_problem=claims.problem(run),
        status=status,
        jobs=jobs,
        orphaned_pods=tuple(pod for pod in pods if pod.job_uid not in uids),
    )


def observe_jobs(api: Api, jobs: list[Body], pods: list[Body]) -> tuple[ObservedJob, ...]:
    """Jobs whose pods have no progress to tell."""
    observed_pods = [_pod(body, {}) for body in pods]
    return tuple(_job(api, body, observed_pods) for body in jobs)


def with_queue_labels(spec: Body, metadata: Body) -> Body:
    """A run's spec, in which Kueue's labels on the resource stand in for unset fields."""
    labels = metadata.get("labels", {})
    compute = {field: labels[label] for label, field in _FIELDS_OF_LABELS.items() if labels.get(label)}
    return overlay({"compute": compute} if compute else {}, spec)


def _children(api: Api, run: Body) -> tuple[list[Body], list[Body]]:
    """The run's Jobs and pods. The pods are at least as new as what their Job says of them."""
    metadata = run["metadata"]

    def listed(kind: Kind) -> list[Body]:
        return api.list(kind, metadata["namespace"], labels=f"{names.RUN_LABEL}={metadata['name']}")

    jobs = listed(Kind.JOB)
    # A user may give a pod of their own the run's label, as to get through its network policy.
    pods = [
        pod for pod in listed(Kind.POD) if names.REQUEST_ANNOTATION in pod["metadata"].get("annotations", {})
    ]
    if any("deletionTimestamp" in pod["metadata"] for pod in pods):
        # A queue may have suspended their Job in between, and they must not be taken for lost.
        suspended = {job["metadata"]["uid"]: job for job in listed(Kind.JOB) if job["spec"].get("suspend")}
        jobs = [suspended.get(job["metadata"]["uid"], job) for job in jobs]
    return [job for job in jobs if owner_of(job) == metadata["uid"]], pods


def _spec(run: Body) -> tuple[Spec, str | None]:
    """The spec, and why it is invalid if so. The CRD cannot state every rule, and may be newer."""
    try:
        return Spec.model_validate(with_queue_labels(run["spec"], run["metadata"])), None
    except ValidationError as error:
        return Spec.model_validate(MINIMAL_SPEC), f"the spec is not valid: {describe(error, root='spec')}"


def owner_of(body: Body) -> str:
    return next((str(owner["uid"]) for owner in body["metadata"].get("ownerReferences", [])), "")


def _job(api: Api, body: Body, pods: list[ObservedPod]) -> ObservedJob:
    size = body["spec"]["completions"]
    suspended = body["spec"].get("suspend", False)
    started = _time(body["status"].get("startTime"))

    def is_earlier(pod: ObservedPod) -> bool:
        """Kueue runs one Job several times, and the pods of an earlier admission say nothing of this one."""
        is_older = not started or (pod.created_at is not None and pod.created_at < started)
        return bool(pod.deletion_deadline) and not suspended and is_older

    pods = [pod for pod in pods if pod.job_uid == body["metadata"]["uid"]]
    own = tuple(pod for pod in pods if not is_earlier(pod))
    # FailureTarget comes at once; Failed only when every pod has ended, which on a dead node is never.
    failure = condition(body, "FailureTarget") or condition(body, "Failed")
    complete = condition(body, "Complete") is not None
    is_finished = complete or condition(body, "Failed") is not None
    lacks_pods = not is_finished and (suspended or (not failure and len(own) < size))
    blocked, admission = why_blocked(api, body) if lacks_pods else (None, Admission())
    labels = body["metadata"]["labels"]
    excluded = body["metadata"].get("annotations", {}).get(names.EXCLUDED_ANNOTATION)
    return ObservedJob(
        name=body["metadata"]["name"],
        stage=Stage(labels[names.STAGE_LABEL]),
        created=datetime.fromisoformat(body["metadata"]["creationTimestamp"]),
        size=size,
        queued=names.QUEUE_LABEL in labels
        or body["spec"]["template"]["spec"].get("schedulerName") == VOLCANO,
        compute=_compute(body["spec"]["template"]),
        admission=admission,
        excluded_nodes=None if excluded is None else tuple(excluded.split()),
        suspended=suspended,
        complete=complete,
        is_finished=is_finished,
        failure=failure.get("message", "the Job failed") if failure else None,
        started=started,
        blocked=blocked,
        pods=own,
        earlier_pods=tuple(filter(is_earlier, pods)),
    )


def _compute(pod: Body) -> Compute | None:
    """The settings in the request of a pod, or of a Job's template."""
    try:
        request = json.loads(pod["metadata"]["annotations"][names.REQUEST_ANNOTATION])
        return Compute.model_validate(request["spec"]["compute"])
    except (KeyError, TypeError, ValueError):  # It is not as we made it.
        return None


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _address(pod: Body) -> str | None:
    """Where a pod answers, if its trainer runs."""
    containers = pod["status"].get("containerStatuses", [])
    is_running = any(item["name"] == names.CONTAINER and "running" in item["state"] for item in containers)
    return pod["status"].get("podIP") if is_running else None


def _pod(body: Body, progress: Mapping[str, Progress]) -> ObservedPod:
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
    outcome = outcome_of(ours["terminated"]) if "terminated" in ours else None
    if outcome is None and status["phase"] == "Failed" and "reason" in status:  # The kubelet turned it away.
        outcome = Outcome(verdict=Verdict.CRASHED, message=_reason(status))
        if status["reason"] == "UnexpectedAdmissionError":  # Its device plugin has no healthy GPUs to give.
            outcome = outcome.but(
                verdict=Verdict.HARDWARE_FAULT, culprit=Culprit(pod=index, is_certain=False)
            )
    return ObservedPod(
        name=body["metadata"]["name"],
        job_uid=owner_of(body),
        stage=_STAGES.get(body["metadata"]["labels"].get(names.STAGE_LABEL)),
        compute=_compute(body),
        index=index,
        image=_image(body),
        node=body["spec"].get("nodeName"),
        created_at=_time(body["metadata"]["creationTimestamp"]),
        is_gated={"name": names.GANG_SIZE_GATE} in body["spec"].get("schedulingGates", []),
        placed_at=_time(placed["lastTransitionTime"]) if placed else None,
        ended_at=_time(ours.get("terminated", {}).get("finishedAt")),
        running="running" in ours,
        finished=status["phase"] in {"Succeeded", "Failed"},
        blocked=_reason(blocked) if blocked else None,
        disruption=_reason(disruption) if disruption else None,
        eviction=_reason(status) if status.get("reason") == "Evicted" else None,
        deletion_deadline=_deletion_deadline(body),
        outcome=outcome,
        progress=outcome.progress if outcome else progress.get(_address(body) or ""),
    )


def _image(pod: Body) -> str:
    containers = pod["spec"]["containers"], pod["status"].get("containerStatuses", [])
    asked, ran = ({item["name"]: item for item in part}.get(names.CONTAINER, {}) for part in containers)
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
