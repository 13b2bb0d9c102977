"""One pass over one run: observe, decide, and apply. The only writer of its status."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from vft import names
from vft.stages import Stage
from vft.status import Phase, Status
from vft_operator import exclusions, metrics
from vft_operator.api import Api, ApiError, Body, Kind
from vft_operator.config import Config
from vft_operator.decide import decide
from vft_operator.observe import observe
from vft_operator.observed import Observed
from vft_operator.output_claims import OutputClaims
from vft_operator.previews import WAITING
from vft_operator.render import (
    reference_to,
    render_job,
    render_pod_group,
    render_preview,
    render_service,
    render_spare,
)
from vft_operator.status_fields import with_conditions

log = logging.getLogger(__name__)


def reconcile(api: Api, config: Config, claims: OutputClaims, namespace: str, name: str) -> timedelta | None:
    """Makes one pass, and returns when to look again even if nothing changes."""
    run = api.get(Kind.RUN, namespace, name)
    if run is None or "deletionTimestamp" in run["metadata"]:
        metrics.forget(namespace, name)
        return None
    now = datetime.now(UTC).replace(microsecond=0)
    observed = observe(api, run, claims, config)
    decision = decide(observed, config, now)
    status = decision.status
    if decision.exclude and config.excluded_nodes:  # Before the status, which forgets the evidence.
        exclusions.add(api, config.excluded_nodes, decision.exclude, observed.exclusions or {}, now)

    job = render_job(run, observed.spec, status, config) if decision.create else None
    gang = _gang_without_a_service(api, run, status, job)
    refusal = job and _refusal(api, Kind.JOB, job)
    for kind, body in _companions(gang, status, config, owner=run) if gang else ():
        refusal = refusal or _refusal(api, kind, body, may_exist=kind is Kind.POD_GROUP)
    if refusal:
        job = gang = None
        status = with_conditions(status.but(phase=Phase.PENDING, message=refusal), now)
    if decision.create_preview:
        job = render_preview(run, observed.spec, status, config)
        if refusal := _refusal(api, Kind.JOB, job):
            job = None
            status = status.but(previews=status.previews.but(note=f"{WAITING}: {refusal}"))
    spare = render_spare(run, observed.spec, status, config) if decision.create_spare else None
    if not _write_status(api, run, observed, status, now):
        return timedelta(0)

    metrics.remember(namespace, name, status.phase)
    if status.stage:
        metrics.EXCLUDED_NODES.set(len(status.excluded_nodes))
    if decision.expired:
        api.delete(Kind.RUN, namespace, name, uid=run["metadata"]["uid"])
        return None
    for old in decision.delete:
        api.delete(Kind.JOB, namespace, old)
    if job:
        api.create(Kind.JOB, job)
    if gang and (stored := api.get(Kind.JOB, namespace, gang["metadata"]["name"])):
        for kind, body in _companions(stored, status, config, owner=stored):  # They go when their Job does.
            api.create(kind, body)
    if spare and not _refusal(api, Kind.JOB, spare):
        api.create(Kind.JOB, spare)
    return decision.again_in


def _companions(gang: Body, status: Status, config: Config, *, owner: Body) -> Iterator[tuple[Kind, Body]]:
    """What a gang's Job needs beside it. The Service comes last, so that it stands for all."""
    if (pool := config.pools.get(status.pool or "")) and pool.volcano_queue:
        yield Kind.POD_GROUP, render_pod_group(gang, pool.volcano_queue, owner=owner)
    yield Kind.SERVICE, render_service(gang, owner=owner)


def _gang_without_a_service(api: Api, run: Body, status: Status, new_job: Body | None) -> Body | None:
    if status.stage is not Stage.TRAIN:
        return None
    place = (
        run["metadata"]["namespace"],
        names.job_name(run["metadata"]["name"], status.stage, status.attempt),
    )
    return None if api.get(Kind.SERVICE, *place) else new_job or api.get(Kind.JOB, *place)


def _refusal(api: Api, kind: Kind, body: Body, *, may_exist: bool = False) -> str | None:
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
        _post_event(api, run, status, now)
    return True


def _post_event(api: Api, run: Body, status: Status, now: datetime) -> None:
    namespace = run["metadata"]["namespace"]
    event = {
        "metadata": {"namespace": namespace, "generateName": f"{run['metadata']['name']}."},
        "involvedObject": reference_to(run) | {"namespace": namespace},
        "type": "Warning" if status.phase in {Phase.FAILED, Phase.RESTARTING} else "Normal",
        "reason": status.phase,
        "message": status.message,
        "source": {"component": "videofinetune"},
        "firstTimestamp": now.isoformat(),
        "lastTimestamp": now.isoformat(),
    }
    try:
        api.create(Kind.EVENT, event)
    except ApiError as error:
        log.warning("An event was not recorded: %s", error)
