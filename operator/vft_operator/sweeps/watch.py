"""Wakes a sweep when it or one of its trials changes, provided that the cluster knows of sweeps."""

import contextlib
import logging
import threading
from datetime import UTC, datetime, timedelta
from typing import Any

import kopf
import urllib3

from vft.protocol import names
from vft_operator.api import Api, ApiError
from vft_operator.config import Config
from vft_operator.crd_check import sweep_problem
from vft_operator.scheduler import Key, Scheduler
from vft_operator.sweeps.reconcile import reconcile_sweep

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_CRD_CHECKS = 15
_THREADS = 2
"""Few, so that sweeps with many trials never keep a run waiting for Python's one core."""


class SweepWatch:
    def __init__(self, api: Api, config: Config, is_leader: threading.Event) -> None:
        self._api = api
        self._config = config
        self._is_leader = is_leader
        self._needs_a_restart = threading.Event()
        self._scheduler = Scheduler(self._one_pass, threads=_THREADS)
        self._sweeps: dict[Key, tuple[object, ...]] = {}
        self._trials: dict[Key, tuple[object, ...]] = {}

    def register(self) -> None:
        """kopf never notices a CRD that comes later, so the liveness probe then asks for a restart."""
        kopf.on.probe(id="sweeps")(self._probe)
        if problem := sweep_problem(self._api, self._config.namespaces):
            log.warning("Serving runs but no sweeps, because %s", problem)
            threading.Thread(target=self._wait_for_the_crd, daemon=True).start()
            return
        kopf.on.event(names.GROUP, names.VERSION, names.SWEEP_PLURAL)(self._sweep_changed)
        kopf.on.event(names.GROUP, names.VERSION, names.PLURAL, labels={names.SWEEP_LABEL: kopf.PRESENT})(
            self._trial_changed
        )

    def poll_all(self) -> None:
        for key in self._sweeps:
            self._scheduler.poll(key)

    def _one_pass(self, namespace: str, name: str) -> timedelta | None:
        if not self._is_leader.is_set():
            return None
        now = datetime.now(UTC).replace(microsecond=0)
        return reconcile_sweep(self._api, self._config, (namespace, name), now)

    async def _sweep_changed(self, type: str | None, meta: kopf.Meta, **_: Any) -> None:
        """It ignores the status: each pass may write one, and would wake the next."""
        key = meta["namespace"], meta["name"]
        trigger = (
            meta["uid"],
            meta["generation"],
            meta.annotations.get(names.RETRY_ANNOTATION),
            dict(meta.labels),
        )
        if type == "DELETED":
            self._sweeps.pop(key, None)
        elif self._sweeps.get(key) != trigger:
            self._sweeps[key] = trigger
            (self._scheduler.wake if type else self._scheduler.poll)(key)

    async def _trial_changed(self, type: str | None, meta: kopf.Meta, status: kopf.Status, **_: Any) -> None:
        """The hours of a trial that has a stage are polled. Those of one that is stopping come as changes."""
        key = meta["namespace"], meta["name"]
        seen = (status.get(field) for field in ("observedGeneration", "observedRetry", "phase", "stage"))
        trigger = meta["uid"], *seen, status.get("stage") or status.get("gpuHours")
        if type == "DELETED":
            self._trials.pop(key, None)
        elif self._trials.get(key) == trigger:
            return
        else:
            self._trials[key] = trigger
        sweep = meta["namespace"], meta.labels[names.SWEEP_LABEL]
        (self._scheduler.wake if type else self._scheduler.poll)(sweep)

    async def _probe(self, **_: Any) -> None:
        if self._needs_a_restart.is_set():
            raise kopf.PermanentError("sweeps can now be served, which takes a restart")
        if stuck := self._scheduler.stuck():
            raise kopf.PermanentError(f"these passes over sweeps do not end: {stuck}")

    def _wait_for_the_crd(self) -> None:
        while not self._needs_a_restart.wait(_SECONDS_BETWEEN_CRD_CHECKS):
            with contextlib.suppress(ApiError, urllib3.exceptions.HTTPError):
                if sweep_problem(self._api, self._config.namespaces) is None:
                    self._needs_a_restart.set()
