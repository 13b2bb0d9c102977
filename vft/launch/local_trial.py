"""Runs one of a sweep's trials on this machine, in a thread, and counts the hours that it takes."""

import contextlib
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field

from vft.common.errors import ExplainedError, Interrupted
from vft.launch.local import run_stages
from vft.launch.locate import starting_at
from vft.launch.machine import Machine
from vft.launch.output_lock import locked
from vft.launch.stop_request import StopRequest
from vft.protocol.stage_table import STAGES, gpus_per_pod
from vft.protocol.stages import Outcome, Plan, Stage
from vft.protocol.sweep_policy import TrialReport
from vft.protocol.sweep_status import Trial, TrialState
from vft.runs import history, ranking
from vft.spec import Spec
from vft.store import open_store

_SECONDS_BETWEEN_LOOKS = 5


@dataclass
class _Attempt:
    stage: Stage
    gpus: int
    start: float = field(default_factory=time.monotonic)
    end: float | None = None

    @property
    def gpu_hours(self) -> float:
        return self.gpus * ((self.end or time.monotonic()) - self.start) / 3600


@dataclass(frozen=True)
class MeteredMachine(Machine):
    """Notes how long each attempt holds its GPUs. As in `vft list`, a CPU that stands in for one counts."""

    attempts: list[_Attempt] = field(default_factory=list)

    def run(
        self, stage: Stage, spec: Spec, plan: Plan, *, should_stop: Callable[[], bool] = lambda: False
    ) -> list[Outcome]:
        per_pod = max(gpus_per_pod(stage, spec), 1) if STAGES[stage].gpus else 0
        self.attempts.append(attempt := _Attempt(stage, per_pod * self._pod_count(stage, spec, plan)))
        try:
            return super().run(stage, spec, plan, should_stop=should_stop)
        finally:
            attempt.end = time.monotonic()


class LocalTrial:
    """A trial from when it gets an order until it has paused, ended or been stopped."""

    def __init__(self, trial: Trial, spec: Spec, machine: MeteredMachine, threads: Executor) -> None:
        self.machine = machine
        self.pause_at_step = spec.pause_at_step
        self._before = trial
        self._storage = starting_at(spec.storage, machine.folder)
        self._output = open_store(self._storage.output, self._storage, patient=False)
        self._stop = StopRequest(None)
        self._steps: tuple[int, int | None] = trial.steps_done, trial.total_steps
        self._stored_gpu_hours = 0.0
        self._last_look = -math.inf
        self._ending = threads.submit(self._run, spec)

    def stop(self) -> None:
        self._stop.abandon("the sweep has asked for that")

    @property
    def has_ended(self) -> bool:
        return self._ending.done()

    def report(self) -> TrialReport:
        """A trial that was interrupted has not carried out its order, and so still counts as running."""
        ending = self._ending.result() if self.has_ended else None
        if ending or time.monotonic() > self._last_look + _SECONDS_BETWEEN_LOOKS:
            self._last_look = time.monotonic()
            with contextlib.suppress(
                ExplainedError
            ):  # The stages meet the same store, and say what is wrong.
                if last := history.load_last_attempt(self._output):
                    self._steps = last.last_step, last.total_steps
                    self._stored_gpu_hours = last.run_gpu_hours
        attempts = list(self.machine.attempts)
        encoding = (attempt for attempt in attempts if attempt.stage in {Stage.CAPTION, Stage.ENCODE})
        counted_before = self._before.gpu_hours - self._before.earlier_gpu_hours
        return TrialReport(
            state=ending.state if ending else TrialState.RUNNING,
            standing=ending.standing if ending else None,
            note=ending.note if ending else None,
            gpu_hours=counted_before + sum(attempt.gpu_hours for attempt in attempts),
            stored_gpu_hours=self._stored_gpu_hours,
            encoding_gpu_hours=self._before.encoding_gpu_hours
            + sum(attempt.gpu_hours for attempt in encoding),
            steps_done=self._steps[0],
            total_steps=self._steps[1],
            is_encoded=any(attempt.stage is Stage.TRAIN for attempt in attempts),
        )

    def _run(self, spec: Spec) -> TrialReport:
        try:
            with locked(self._output, self._stop, endpoint=self._storage.endpoint):
                plan = run_stages(self.machine, spec, self._stop)
            state = TrialState.PAUSED if plan.paused_at else TrialState.FINISHED
            return TrialReport(state=state, standing=ranking.load_standing(self._output))
        except Interrupted:
            return TrialReport(state=TrialState.RUNNING)
        except ExplainedError as error:
            return TrialReport(state=TrialState.FAILED, note=str(error))
