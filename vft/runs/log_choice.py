"""Which of the logs in a run's output `vft logs` shows."""

import functools
from datetime import datetime

from vft.common.errors import UserError
from vft.common.formatting import some_of
from vft.common.prefetch import prefetched
from vft.protocol import stages
from vft.protocol.stages import Outcome, Stage, Verdict
from vft.runs.kept_logs import SILENCE, KeptLog, PodState, files_by_log, load_state
from vft.store import Store

_READS_AT_ONCE = 16
_NO_FAILURES = {Verdict.COMPLETE, Verdict.INTERRUPTED}


class LogChoice:
    """Pods do not know their attempt's number, so an attempt is those that ran together on one request."""

    def __init__(self, output: Store) -> None:
        self._output = output
        files = files_by_log(output)
        self._logs = sorted((log for log, keys in files.items() if log.state_key in keys), reverse=True)
        self._state = functools.cache(functools.partial(load_state, output))

    def choose(self, *, failed: bool, stage: Stage | None = None, index: int | None = None) -> KeptLog:
        """In the newest attempt, or the newest that failed: the pod that caused a failure, or the first."""
        candidates = (log for log in self._logs if (log.stage is stage if stage else self._is_a_stages(log)))
        if failed:
            states = prefetched(lambda log: (log, self._state(log)), candidates, ahead=_READS_AT_ONCE)
            candidates = (log for log, _ in states if self._has_failed(log) or self._restart_time(log))
        if not (newest := next(candidates, None)):
            raise UserError(self._why_none(failed, stage))
        attempt = self._attempt_of(newest)
        if index is None:
            restarted = self._last_to_cause_a_restart(attempt) if failed else None
            return self._first_failure(attempt) or restarted or attempt[min(attempt)]
        if index not in attempt:
            indexes = some_of([str(number) for number in sorted(attempt)], 8)
            raise UserError(f"that {newest.stage} attempt has no log of pod {index}, only of {indexes}")
        return attempt[index]

    def _is_a_stages(self, log: KeptLog) -> bool:
        """Whether it is not a preview's, whose pod renders samples while a gang trains."""
        if log.stage is not Stage.SAMPLE:
            return True
        gang = next((other for other in self._logs if other.stage is Stage.TRAIN and other < log), None)
        state = self._state(gang) if gang else None
        return not state or _latest_end(state) < log.started_at

    def _attempt_of(self, log: KeptLog) -> dict[int, KeptLog]:
        """The logs of the pods that ran beside this one, by their index."""
        if not (own := self._state(log)):
            return {log.index: log}
        newest = {
            other.index: other
            for other in reversed(self._logs)
            if other.stage is log.stage and other.started_at <= own.updated_at
        }
        states = prefetched(self._state, newest.values(), ahead=_READS_AT_ONCE)
        beside = (
            other
            for other, state in zip(newest.values(), states, strict=True)
            if state and state.request_hash == own.request_hash and _latest_end(state) >= log.started_at
        )
        return {other.index: other for other in (*beside, log)}

    def _first_failure(self, attempt: dict[int, KeptLog]) -> KeptLog | None:
        if not any(map(self._has_failed, attempt.values())):
            return None
        endings = {outcome: log for log in attempt.values() if (outcome := self._outcome(log))}
        return endings[stages.first_cause(endings)]

    def _last_to_cause_a_restart(self, attempt: dict[int, KeptLog]) -> KeptLog | None:
        by_time = {time: log for log in attempt.values() if (time := self._restart_time(log))}
        return by_time[max(by_time)] if by_time else None

    def _restart_time(self, log: KeptLog) -> datetime | None:
        """When the pod last failed and went on, because its gang restarted in place."""
        state = self._state(log)
        return state.caused_restart_at if state else None

    def _has_failed(self, log: KeptLog) -> bool:
        outcome = self._outcome(log)
        return outcome is not None and outcome.verdict not in _NO_FAILURES

    def _outcome(self, log: KeptLog) -> Outcome | None:
        """None while the pod may still run. One that ended without a word has crashed."""
        if not (state := self._state(log)):
            return None
        if not state.outcome and (state.is_lost or self._is_replaced(log)):
            return Outcome(verdict=Verdict.CRASHED, at=_latest_end(state))
        return state.outcome

    def _is_replaced(self, log: KeptLog) -> bool:
        return any(other > log and other.series == log.series for other in self._logs)

    def _why_none(self, failed: bool, stage: Stage | None) -> str:
        if not self._logs:
            return (
                f"{self._output.url()} has no logs; pods keep them there once the scan has accepted the"
                " output, unless their image is from an earlier release"
            )
        kept = ", ".join(name for name in Stage if any(log.stage is name for log in self._logs))
        pod = " ".join(filter(None, ["failed" if failed else None, stage, "pod"]))
        return f"{self._output.url()} has no log of a {pod}; it has logs of {kept}"


def _latest_end(state: PodState) -> datetime:
    """The latest time at which the pod may have run."""
    return state.updated_at if state.outcome else state.updated_at + SILENCE
