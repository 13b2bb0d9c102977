"""One pass over one sweep: observe, decide, and apply. The only writer of its status."""

import logging
from datetime import datetime, timedelta

from vft_operator import webhook
from vft_operator.api import Api, Kind
from vft_operator.config import Config
from vft_operator.reconcile import post_event, refusal_of
from vft_operator.scheduler import Key
from vft_operator.sweeps.decide import decide_sweep, with_conditions
from vft_operator.sweeps.observe import observe_sweep

log = logging.getLogger(__name__)

_AT_ONCE = timedelta(0)


def reconcile_sweep(api: Api, config: Config, key: Key, now: datetime) -> timedelta | None:
    """Makes one pass, and returns when to look again even if nothing changes."""
    namespace, name = key
    body = api.get(Kind.SWEEP, namespace, name)
    if body is None or "deletionTimestamp" in body["metadata"]:
        return None
    observed = observe_sweep(api, body)
    decision = decide_sweep(observed, config, now)
    status = decision.status
    missing = [(Kind.RUN, trial) for trial in decision.create]
    missing += [(Kind.JOB, decision.create_job)] if decision.create_job else []
    refusals = [refusal_of(api, kind, child) for kind, child in missing]
    if refusal := next(filter(None, refusals), None):
        status = with_conditions(status.but(message=refusal), now)
    if decision.announce and webhook.announce(config.webhook_url or "", namespace, name, status):
        status = status.but(is_unannounced=False)
    if status != observed.status:
        if not api.replace_status(body | {"status": status.to_dict()}):
            return _AT_ONCE
        if status.phase is not observed.status.phase:
            log.info("The sweep %s/%s is %s: %s", namespace, name, status.phase, status.message)
            post_event(api, body, status.phase, status.message, now)

    for trial in decision.delete:
        api.delete(Kind.RUN, namespace, trial["metadata"]["name"], uid=trial["metadata"]["uid"])
    for job in decision.delete_jobs:
        api.delete(Kind.JOB, namespace, job)
    for (kind, child), refusal in zip(missing, refusals, strict=True):
        if not refusal:
            api.create(kind, child)
    updated = [api.update(Kind.RUN, trial) for trial in decision.update]
    return decision.again_in if all(updated) else _AT_ONCE
