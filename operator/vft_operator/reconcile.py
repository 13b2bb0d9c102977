"""One pass over one run: observe, decide, and apply. The only writer of its status."""

import logging
from collections.abc import Iterator
from datetime import datetime, timedelta

from vft.protocol import names
from vft.protocol.stages import Stage
from vft.protocol.status import Phase, Status
from vft_operator import exclusions, metrics, nodes, webhook
from vft_operator.api import Api, ApiError, Body, Kind
from vft_operator.bad_nodes import barred_nodes
from vft_operator.companions import render_network_policy, render_pod_group, render_service
from vft_operator.conditions import with_conditions
from vft_operator.config import Config
from vft_operator.decide import Decision, decide
from vft_operator.gang_size import least_size
from vft_operator.node_affinity import affinity_patch
from vft_operator.observe import observe
from vft_operator.observed import Observed
from vft_operator.output_claims import OutputClaims
from vft_operator.previews import WAITING
from vft_operator.render import gang_size_patch, reference_to, render_job, render_preview
from vft_operator.scheduler import Key

log = logging.getLogger(__name__)

_AT_ONCE = timedelta(0)


def reconcile(api: Api, config: Config, claims: OutputClaims, key: Key, now: datetime) -> timedelta | None:
    """Makes one pass, and returns when to look again even if nothing changes."""
    namespace, name = key
    run = api.get(Kind.RUN, namespace, name)
    if run is None or "deletionTimestamp" in run["metadata"]:
        metrics.forget(namespace, name)
        return None
    observed = observe(api, run, claims, config)
    decision = decide(observed, config, now)
    config = config.for_run(observed.spec, decision.status)
    # Exclusions come before the status, which forgets the evidence.
    place, known = config.excluded_nodes, observed.exclusions or {}
    if decision.exclude and place and not exclusions.add(api, place, decision.exclude, known, now):
        return _AT_ONCE

    status, job, gang = _checked_children(api, config, run, observed, decision, now)
    if decision.announce and webhook.announce(config.webhook_url or "", namespace, name, status):
        status = status.but(is_unannounced=False)
    if not _write_status(api, run, observed, status, now):
        return _AT_ONCE
    metrics.remember(namespace, name, status)

    if decision.expired:
        api.delete(Kind.RUN, namespace, name, uid=run["metadata"]["uid"])
        return None
    for old in decision.delete:
        api.delete(Kind.JOB, namespace, old)
    for pod in decision.remove_pods:
        api.delete(Kind.POD, namespace, pod, force=True)
    if status.stage and config.network_policy and (job or observed.jobs):
        _protect(api, render_network_policy(run, config.network_policy))
    if job:
        api.create(Kind.JOB, job)
    if gang and (stored := api.get(Kind.JOB, namespace, gang["metadata"]["name"])):
        # The Job owns them, so they are deleted with it.
        for kind, body in _companions(stored, observed, status, config, owner=stored):
            api.create(kind, body)
    if decision.update_affinity:
        _update_affinity(api, config, run, observed, status)
    if decision.admitted_size and not _tell_size(api, observed, status, decision.admitted_size):
        return _AT_ONCE
    return _AT_ONCE if decision.announce and not status.is_unannounced else decision.again_in


def _checked_children(
    api: Api, config: Config, run: Body, observed: Observed, decision: Decision, now: datetime
) -> tuple[Status, Body | None, Body | None]:
    """The status, any Job to create, and any gang's Job that lacks its companions.

    What a dry run refuses is left out, and the status says why.
    """
    status = decision.status
    job = None
    if decision.create:
        job = render_job(run, observed.spec, status, config, _node_labels(api, config, status))
    gang = _gang_without_a_service(api, observed, status, job)
    refusal = job and refusal_of(api, Kind.JOB, job)
    if job and config.network_policy:
        policy = render_network_policy(run, config.network_policy)
        refusal = refusal or refusal_of(api, Kind.NETWORK_POLICY, policy, may_exist=True)
    for kind, body in _companions(gang, observed, status, config, owner=run) if gang else ():
        refusal = refusal or refusal_of(api, kind, body, may_exist=kind is Kind.POD_GROUP)
    if refusal:
        job = gang = None
        status = with_conditions(status.but(phase=Phase.PENDING, message=refusal), now)
    if decision.create_preview:
        job = render_preview(run, observed.spec, status, config, _node_labels(api, config, status))
        if refusal := refusal_of(api, Kind.JOB, job):
            job = None
            status = status.but(previews=status.previews.but(note=f"{WAITING}: {refusal}"))
    return status, job, gang


def _node_labels(api: Api, config: Config, status: Status) -> dict[str, str]:
    return nodes.label_values(api, barred_nodes(status), config.pools[status.pool or ""].health.node_label)


def _protect(api: Api, policy: Body) -> None:
    """Keeps the run's network policy as it should be, also for a Job that is older than the setting."""
    place = policy["metadata"]["namespace"], policy["metadata"]["name"]
    if not (stored := api.get(Kind.NETWORK_POLICY, *place)):
        api.create(Kind.NETWORK_POLICY, policy)
    elif stored["spec"] != policy["spec"]:
        api.patch(Kind.NETWORK_POLICY, *place, {"spec": policy["spec"]})


def _update_affinity(api: Api, config: Config, run: Body, observed: Observed, status: Status) -> None:
    """If the queue has admitted the Job meanwhile, it is left as it is."""
    wanted = render_job(run, observed.spec, status, config, _node_labels(api, config, status))
    waiting = api.get(Kind.JOB, observed.namespace, wanted["metadata"]["name"])
    if waiting and waiting["spec"].get("suspend"):
        api.patch_if_unchanged(Kind.JOB, waiting, affinity_patch(waiting, wanted))


def _tell_size(api: Api, observed: Observed, status: Status, size: int) -> bool:
    """Lets the gang's pods through their gate. False if one has changed meanwhile, and must be read again."""
    labels = f"{names.JOB_NAME_LABEL}={names.job_name(observed.name, Stage.TRAIN, status.attempt)}"
    told = [
        api.patch_if_unchanged(Kind.POD, pod, gang_size_patch(pod, size))
        for pod in api.list(Kind.POD, observed.namespace, labels=labels)
        if {"name": names.GANG_SIZE_GATE} in pod["spec"].get("schedulingGates", [])
    ]
    return all(told)


def _companions(
    gang: Body, observed: Observed, status: Status, config: Config, *, owner: Body
) -> Iterator[tuple[Kind, Body]]:
    """What a gang's Job needs beside it. The Service comes last, so that it stands for all."""
    if (pool := config.pools.get(status.pool or "")) and pool.volcano_queue:
        least = least_size(observed.spec, status)
        yield Kind.POD_GROUP, render_pod_group(gang, pool.volcano_queue, owner=owner, least=least)
    yield Kind.SERVICE, render_service(gang, owner=owner)


def _gang_without_a_service(
    api: Api, observed: Observed, status: Status, new_job: Body | None
) -> Body | None:
    if status.stage is not Stage.TRAIN:
        return None
    place = observed.namespace, names.job_name(observed.name, status.stage, status.attempt)
    return None if api.get(Kind.SERVICE, *place) else new_job or api.get(Kind.JOB, *place)


def refusal_of(api: Api, kind: Kind, body: Body, *, may_exist: bool = False) -> str | None:
    """Why a dry run fails: a quota, a policy, a webhook that is down or a mistake in a pool's template."""
    try:
        problem = None if api.create(kind, body, dry_run=True) or may_exist else "another has its name"
    except ApiError as error:
        problem = str(error)
    return problem and f"{body['kind']} {body['metadata']['name']} cannot be created: {problem}"


def _write_status(api: Api, run: Body, observed: Observed, status: Status, now: datetime) -> bool:
    """Writes a changed status. False if the decision was made on a resource that has changed since."""
    if status == observed.status:
        return True
    if not api.replace_status(run | {"status": status.to_dict()}):
        return False
    if status.phase is not observed.status.phase:
        log.info("%s/%s is %s: %s", run["metadata"]["namespace"], observed.name, status.phase, status.message)
        metrics.TRANSITIONS.labels(status.phase).inc()
        post_event(api, run, status.phase, status.message, now)
    return True


def post_event(api: Api, run: Body, phase: str, message: str, now: datetime) -> None:
    """Records that a run or a sweep has entered a phase."""
    namespace = run["metadata"]["namespace"]
    event = {
        "metadata": {"namespace": namespace, "generateName": f"{run['metadata']['name']}."},
        "involvedObject": reference_to(run) | {"namespace": namespace},
        "type": "Warning" if phase in {Phase.FAILED, Phase.RESTARTING} else "Normal",
        "reason": phase,
        "message": message,
        "source": {"component": "videofinetune"},
        "firstTimestamp": now.isoformat(),
        "lastTimestamp": now.isoformat(),
    }
    try:
        api.create(Kind.EVENT, event)
    except ApiError as error:
        log.warning("An event was not recorded: %s", error)
