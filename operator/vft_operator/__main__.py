"""python -m vft_operator CONFIG_FILE

kopf supplies login, watches and the liveness probe. Its events only wake the scheduler: kopf's timers and
indexes lose state in an API outage, and its other handlers write finalizers and annotations.
"""

import argparse
import asyncio
import dataclasses
import logging
import math
import os
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import kopf
import kubernetes
import prometheus_client
import urllib3

from vft.common.logs import log_to_stderr
from vft.protocol import names
from vft_operator import exclusions, leader, metrics, webhook
from vft_operator.api import Api, ApiError
from vft_operator.config import Config, ObjectName
from vft_operator.crd_check import crd_problem
from vft_operator.output_claims import OutputClaims
from vft_operator.reconcile import reconcile
from vft_operator.scheduler import Key, Scheduler
from vft_operator.sweeps.watch import SweepWatch

log = logging.getLogger(__name__)

_THREADS = 8
_SECONDS_BETWEEN_CRD_CHECKS = 2
_CHILDREN = [("batch", "v1", "jobs"), ("", "v1", "pods")]


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.networking.request_timeout = 30
    settings.watching.connect_timeout = 10
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    for resource in _CHILDREN:
        settings.watching.label_selectors[resource] = names.RUN_LABEL
    return settings


def _wait_for_the_crd(api: Api) -> None:
    """Blocks until the CRD is usable. Meanwhile the probes get no answer, so the Deployment is not ready."""
    logged = None
    while problem := crd_problem(api):
        if problem != logged:
            log.error("Not serving, because %s", logged := problem)
        time.sleep(_SECONDS_BETWEEN_CRD_CHECKS)


def _excluded_nodes(api: Api, place: ObjectName) -> float:
    """It is read for each scrape, since an administrator may clear the list while no run is active."""
    try:
        return len(exclusions.in_force(exclusions.read(api, place), datetime.now(UTC)))
    except (ApiError, urllib3.exceptions.HTTPError):
        return math.nan


def _register(api: Api, config: Config, connection: kubernetes.client.Configuration) -> None:
    seen: dict[Key, tuple[object, ...]] = {}
    claims = OutputClaims(api, config)
    outdated: str | None = None
    is_leader = threading.Event()
    metrics.LEADER.set_function(is_leader.is_set)

    def one_pass(namespace: str, name: str) -> timedelta | None:
        nonlocal outdated
        if not is_leader.is_set():
            return None
        try:
            return reconcile(api, config, claims, (namespace, name), datetime.now(UTC).replace(microsecond=0))
        except ApiError:
            outdated = crd_problem(api)
            raise

    scheduler = Scheduler(one_pass, threads=_THREADS)

    sweeps = SweepWatch(api, config, is_leader)

    def poll_all() -> None:
        sweeps.poll_all()
        for key in seen:
            scheduler.poll(key)

    @kopf.on.startup()
    async def elect(**_: Any) -> None:
        loop = asyncio.get_running_loop()
        if config.lease:
            leader.campaign(config.lease, connection, is_leader, lambda: loop.call_soon_threadsafe(poll_all))
        else:
            is_leader.set()

    @kopf.on.login()
    def login(**context: Any) -> kopf.ConnectionInfo | None:
        """Logs in with an expiry, so that the token is read again before it is rotated out."""
        found = kopf.login_via_client(**context)
        return found and dataclasses.replace(found, expiration=datetime.now(UTC) + timedelta(minutes=10))

    @kopf.on.event(names.GROUP, names.VERSION, names.PLURAL)
    async def run_changed(type: str | None, body: kopf.Body, meta: kopf.Meta, **_: Any) -> None:
        """Wakes a run. It ignores the status: each pass may write one, and would wake the next."""
        key = (meta["namespace"], meta["name"])
        queue = meta.labels.get(names.QUEUE_LABEL), meta.labels.get(names.PRIORITY_LABEL)
        trigger = (meta["uid"], meta["generation"], meta.annotations.get(names.RETRY_ANNOTATION), queue)
        if type == "DELETED":
            seen.pop(key, None)
            claims.forget(key)
            scheduler.wake(key)
        elif seen.get(key) != trigger:
            is_from_first_list = type is None and key not in seen
            seen[key] = trigger
            claims.remember(dict(body))
            (scheduler.poll if is_from_first_list else scheduler.wake)(key)

    async def child_changed(type: str | None, meta: kopf.Meta, **_: Any) -> None:
        if run := meta.labels.get(names.RUN_LABEL):
            (scheduler.wake if type else scheduler.poll)((meta["namespace"], run))

    for resource in _CHILDREN:
        kopf.on.event(*resource)(child_changed)

    sweeps.register()

    @kopf.on.probe()
    async def passes_end(**_: Any) -> None:
        if outdated:
            raise kopf.PermanentError(outdated)
        if stuck := scheduler.stuck():
            raise kopf.PermanentError(f"these passes do not end: {stuck}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="vft_operator")
    parser.add_argument("config", type=Path)
    parser.add_argument("--liveness", metavar="URL", help="where to answer the liveness probe")
    parser.add_argument("--metrics", metavar="URL", type=urlsplit, help="where to serve Prometheus metrics")
    arguments = parser.parse_args()
    log_to_stderr()
    config = Config.model_validate_json(arguments.config.read_bytes())
    config = config.but(webhook_url=os.environ.get(webhook.URL_VARIABLE) or None)
    if arguments.metrics:
        prometheus_client.start_http_server(arguments.metrics.port, arguments.metrics.hostname)

    connection = kubernetes.client.Configuration()
    try:
        kubernetes.config.load_incluster_config(connection)
    except kubernetes.config.ConfigException:
        kubernetes.config.load_kube_config(client_configuration=connection)
    connection.connection_pool_maxsize = 2 * _THREADS
    api = Api(connection)
    _wait_for_the_crd(api)
    if place := config.excluded_nodes:
        metrics.EXCLUDED_NODES.set_function(lambda: _excluded_nodes(api, place))
    _register(api, config, connection)
    kopf.run(
        settings=_settings(),
        standalone=True,
        clusterwide=not config.namespaces,
        namespaces=config.namespaces,
        liveness_endpoint=arguments.liveness,
    )


if __name__ == "__main__":
    main()
