"""`vft run` of a sweep: the operator's policy, with sweep.json as its memory."""

import logging
import math
import tempfile
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from vft.common.errors import ExplainedError, UserError
from vft.common.formatting import safe_to_show
from vft.launch.local import require_trainer, visible_gpus, with_local_gpus
from vft.launch.local_trial import LocalTrial, MeteredMachine
from vft.launch.locate import starting_at
from vft.launch.output_lock import locked
from vft.launch.stop_request import StopRequest
from vft.protocol import sweep_policy
from vft.protocol.sweep_status import SweepPhase, SweepStatus, Trial, TrialState
from vft.protocol.sweep_trials import Sweep, in_words
from vft.runs.sweep_record import find_own_record, write_record
from vft.spec import Spec
from vft.store import Store, default_cache, open_store

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_PASSES = 0.2
_SECONDS_BETWEEN_WRITES = 15
"""While only the hours change. A sweep that is killed forgets no more of them than this."""


def run_sweep_locally(sweep: Sweep, *, folder: Path) -> None:
    """Runs the sweep until it has succeeded. If it had failed and has no trial to start, it retries."""
    if sweep.spec.suspend:
        raise UserError("spec.suspend is true, so nothing was run")
    require_trainer()
    specs = [Spec.model_validate(trial.spec) for trial in sweep.trials]
    gpus = visible_gpus() if any(spec.compute.gpus_per_node != 0 for spec in specs) else []
    places = sweep.spec.parallelism
    if widest := max(_gpus_of(with_local_gpus(spec, len(gpus))) for spec in specs):
        places = min(places, len(gpus) // widest)
    if places < sweep.spec.parallelism:
        log.warning("Warning: parallelism is %d, and the GPUs here allow %d", sweep.spec.parallelism, places)
    storage = starting_at(sweep.spec.template.storage, folder)
    with (
        tempfile.TemporaryDirectory(prefix="vft-") as scratch,
        StopRequest(None) as stop,
        locked(open_store(storage.output, storage, patient=False), stop, endpoint=storage.endpoint),
        ThreadPoolExecutor(places) as threads,
    ):
        output = open_store(storage.output, storage)
        record = find_own_record(output, sweep)
        status = record.status() if record else SweepStatus()
        have_all_started = len(status.trials) >= len(sweep.trials)
        if status.phase is SweepPhase.FAILED and (
            have_all_started or sweep_policy.shared_failure(sweep, status)
        ):
            status = sweep_policy.retried(status)
        sweep = Sweep.of(sweep.name, sweep.spec.but(parallelism=places), started=len(status.trials))
        status = _LocalSweep(output, MeteredMachine(gpus, folder, Path(scratch)), threads).run(
            sweep, status, stop
        )
        if status.phase is SweepPhase.SUSPENDED:
            raise stop.error("stopped on request")
    if status.phase is SweepPhase.FAILED:
        raise ExplainedError(status.message)


def with_the_sweeps_cache(trial: Spec) -> Spec:
    """Gives a trial in a folder the cache that the template would have as a run, so that they share it."""
    storage = trial.storage
    if storage.cache or "://" in storage.output:
        return trial
    return trial.but(storage=storage.but(cache=default_cache(storage.output.rpartition("/")[0])))


def _gpus_of(spec: Spec) -> int:
    return spec.compute.nodes * (spec.compute.gpus_per_node or 0)


@dataclass
class _LocalSweep:
    output: Store
    machine: MeteredMachine
    threads: Executor
    _running: dict[str, LocalTrial] = field(default_factory=dict)

    def run(self, sweep: Sweep, status: SweepStatus, stop: StopRequest) -> SweepStatus:
        """Gives the status once no trial is running."""
        last_write = -math.inf
        try:
            while True:
                if stop.is_set():
                    sweep = replace(sweep, spec=sweep.spec.but(suspend=True))
                before, now = status, datetime.now(UTC)
                status = sweep_policy.advance(sweep, status, self._reports(status), now)
                if status.phase is SweepPhase.SUSPENDED:
                    status = status.but(message="Stopped on request; run the same command to continue")
                has_news = _log_news(sweep, before, status)
                if has_news or time.monotonic() > last_write + _SECONDS_BETWEEN_WRITES:
                    write_record(self.output, sweep, status, now)
                    last_write = time.monotonic()
                if not any(trial.state is TrialState.RUNNING for trial in status.trials):
                    return status
                for index, trial in enumerate(status.trials):
                    if trial.state is TrialState.RUNNING:
                        self._follow_order(sweep, index, trial)
                time.sleep(_SECONDS_BETWEEN_PASSES)
        finally:
            for running in self._running.values():
                running.stop()

    def _reports(self, status: SweepStatus) -> dict[str, sweep_policy.TrialReport]:
        """It forgets the trials whose threads have ended, which frees their GPUs."""
        ended = {name for name, running in self._running.items() if running.has_ended}
        reports = {}
        for trial in status.trials:
            running = self._running.get(trial.name)
            report = running.report() if running else sweep_policy.TrialReport(state=trial.state)
            if running and trial.name not in ended:
                report = replace(report, state=TrialState.RUNNING)  # It may have ended just now.
            elif report.state is TrialState.RUNNING and trial.stop == "save":
                report = replace(report, state=TrialState.PAUSED)
            reports[trial.name] = report
        self._running = {name: running for name, running in self._running.items() if name not in ended}
        return reports

    def _follow_order(self, sweep: Sweep, index: int, trial: Trial) -> None:
        order = sweep_policy.order(sweep, index, trial)
        if running := self._running.get(trial.name):
            if trial.stop == "save" or running.pause_at_step != order.get("pauseAtStep"):
                running.stop()
            return
        spec = with_the_sweeps_cache(with_local_gpus(Spec.model_validate(order), len(self.machine.gpus)))
        taken = {gpu for running in self._running.values() for gpu in running.machine.gpus}
        free = [gpu for gpu in self.machine.gpus if gpu not in taken]
        if (
            trial.stop != "save"
            and len(free) >= _gpus_of(spec)
            and len(self._running) < sweep.spec.parallelism
        ):
            machine = replace(self.machine, gpus=free[: _gpus_of(spec)], is_quiet=True, attempts=[])
            self._running[trial.name] = LocalTrial(trial, spec, machine, self.threads)


def _going_on(before: Trial, trial: Trial) -> str:
    """A trial that wins its place as it arrives is never seen to pause."""
    if trial.rung > before.rung:
        return f"goes on from step {trial.step}, where its held-out loss is {trial.held_out_loss:.5g}"
    return "starts again"


def _log_news(sweep: Sweep, before: SweepStatus, after: SweepStatus) -> bool:
    """Logs what has become of each trial, and says whether anything has."""
    known = {trial.name: trial for trial in before.trials}
    has_news = before.phase is not after.phase
    for planned, trial in zip(sweep.trials, after.trials, strict=False):
        old = known.get(trial.name)
        if old and (old.state, old.rung, old.stop) == (trial.state, trial.rung, trial.stop):
            continue
        has_news = True
        if old is None:
            news = f"starts with {in_words(planned.parameters)}"
        elif trial.state is TrialState.RUNNING:
            news = "is being stopped" if trial.stop else _going_on(old, trial)
        elif trial.note:
            news = f"has lost: {trial.note}"
        elif trial.stop == "save":
            news = "has stopped"
        else:
            loss = f"a held-out loss of {trial.held_out_loss:.5g}"
            news = f"has {trial.state.lower()} at step {trial.step}, with {loss}"
        log.info("%s %s", trial.name, safe_to_show(news))
    return has_news
