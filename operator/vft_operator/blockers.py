"""Finds out why a Job has no pods. The Job itself never says."""

import re
from datetime import datetime

from vft.protocol.names import PRIORITY_LABEL, QUEUE_LABEL
from vft_operator.api import Api, Body, ForbiddenError, Kind, condition
from vft_operator.observed import Admission, Eviction

_PREAMBLE = re.compile(r'^Error creating: (pods "[^"]*" is forbidden: )?')
"""It has a new pod's name in it at every try."""


def why_blocked(api: Api, job: Body) -> tuple[str | None, Admission]:
    try:
        if not job["spec"].get("suspend"):
            return _why_pods_are_refused(api, job), Admission()
        if workload := _workload_of(api, job):
            return _kueues_reason(workload), _admission(workload)
        return _why_there_is_no_workload(job), Admission()
    except ForbiddenError:
        return None, Admission()  # A role that was not made by our chart may lack these rights.


def _why_pods_are_refused(api: Api, job: Body) -> str | None:
    """The newest FailedCreate event's reason.

    A Job's own dry run checks no pod against quotas, limits, Pod Security or service accounts.
    """
    fields = f"involvedObject.uid={job['metadata']['uid']},reason=FailedCreate"
    events = api.list(Kind.EVENT, job["metadata"]["namespace"], fields=fields)
    if not events:
        return None
    message = max(events, key=lambda event: event.get("lastTimestamp") or "")["message"]
    return _PREAMBLE.sub("", message.removeprefix("(combined from similar events): "))


def _workload_of(api: Api, job: Body) -> Body | None:
    namespace = job["metadata"]["namespace"]
    labels = f"kueue.x-k8s.io/job-uid={job['metadata']['uid']}"
    for kind in (Kind.WORKLOAD, Kind.OLDER_WORKLOAD):
        for workload in api.list(kind, namespace, labels=labels):
            return workload
    return None


def _admission(workload: Body) -> Admission:
    evicted = condition(workload, "Evicted")
    timeout = None
    if evicted and evicted.get("reason") == "PodsReadyTimeout":
        timeout = Eviction(datetime.fromisoformat(evicted["lastTransitionTime"]), evicted["message"])
    return Admission(
        is_deactivated=workload["spec"].get("active") is False,
        has_quota=condition(workload, "QuotaReserved") is not None,
        timeout=timeout,
    )


def _why_there_is_no_workload(job: Body) -> str:
    if QUEUE_LABEL not in job["metadata"]["labels"]:
        return "something other than the operator has suspended its Job"
    needs = ["Kueue is running"]
    if name := job["metadata"]["labels"].get(PRIORITY_LABEL):
        needs.append(f"the WorkloadPriorityClass {name} exists")
    elif name := job["spec"]["template"]["spec"].get("priorityClassName"):
        needs.append(f"the PriorityClass {name} exists")
    return f"it has no Workload yet; if this lasts, check that {' and that '.join(needs)}"


def _kueues_reason(workload: Body) -> str | None:
    if workload["spec"].get("active") is False:
        evicted = condition(workload, "Evicted")
        why = f" ({evicted['message']})" if evicted else ""
        return (
            f"its Workload {workload['metadata']['name']} is deactivated{why}; set spec.active to true there"
        )
    if found := condition(workload, "QuotaReserved", "False") or condition(workload, "Evicted"):
        return str(found["message"])
    checks = workload.get("status", {}).get("admissionChecks", [])
    for check in (check for check in checks if check["state"] != "Ready"):
        return f"the admission check {check['name']} is {check['state']} {check.get('message', '')}".strip()
    return None
