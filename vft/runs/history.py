"""What training has done so far: each step's metrics, and where each attempt's time went."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pydantic import AwareDatetime, ValidationError

from vft.common.errors import describe
from vft.common.records import Record, Versioned
from vft.protocol.stages import Evaluation
from vft.runs import paths, record_files
from vft.runs.manifests import CheckpointManifest
from vft.runs.record_files import Damaged
from vft.store import Missing, Store

log = logging.getLogger(__name__)

BANDS = ("0.0-0.2", "0.2-0.4", "0.4-0.6", "0.6-0.8", "0.8-1.0")
"""Ranges of the noise level, from clean to pure noise."""
MEAN_LOSS_STEPS = 50
STOPPED_EARLY = "it stopped early, since the held-out loss had stopped falling"


class Measure(Record):
    """What a held-out loss was measured on. Two losses compare if these are equal."""

    examples: str
    """A digest of their cache keys, and so of their frames, conditions and captions."""
    noise: str
    loss: str | None = None
    """What else decides the loss, such as the floor of the examples' masks."""


class StepMetrics(Versioned):
    """One line of metrics.jsonl. Step 0 has only the held-out loss."""

    step: int
    time: AwareDatetime
    loss: float | None = None
    loss_by_band: dict[str, float] | None = None
    figures: dict[str, float] | None = None
    """The means of what the run's method measures besides its loss."""
    held_out: Evaluation | None = None
    held_out_figures: dict[str, float] | None = None
    held_out_by_set: dict[str, Evaluation] | None = None
    held_out_by_level: dict[str, float] | None = None
    held_out_measure: Measure | None = None
    training_clips_loss: float | None = None
    """Beside a loss on held-out clips: the same measure on a few training clips."""
    gradient_norm: float | None = None
    learning_rate: float | None = None
    samples_per_second: float | None = None
    mfu: float | None = None
    data_wait_seconds: float | None = None
    peak_memory_bytes: int | None = None

    def scalars(self) -> dict[str, float]:
        """The figures as a flat mapping, for dashboards."""
        figures = self.model_dump(exclude={"format_version", "step", "training_clips_loss"})
        plain = {name: value for name, value in figures.items() if isinstance(value, int | float)}
        plain |= {f"fixedNoiseLossByLevel/{at}": loss for at, loss in (self.held_out_by_level or {}).items()}
        plain |= {f"lossByBand/{band}": loss for band, loss in (self.loss_by_band or {}).items()}
        plain |= {f"figures/{name}": value for name, value in (self.figures or {}).items()}
        plain |= {f"fixedNoiseFigures/{name}": value for name, value in (self.held_out_figures or {}).items()}
        if self.held_out:
            plain[f"fixedNoiseLoss/{self.held_out.clips}"] = self.held_out.loss
        if self.training_clips_loss is not None:
            plain["fixedNoiseLoss/training"] = self.training_clips_loss
        for name, held_out in (self.held_out_by_set or {}).items():
            plain[f"fixedNoiseLossBySet/{name}/{held_out.clips}"] = held_out.loss
        return plain


class Seconds(Record):
    start_up: float = 0
    training: float = 0
    waiting_for_data: float = 0
    saving: float = 0
    validating: float = 0


class Attempt(Versioned):
    started_at: AwareDatetime
    updated_at: AwareDatetime
    ranks: int
    device: str
    first_step: int
    """The step that it resumed after."""
    last_step: int
    total_steps: int
    seconds: Seconds
    ending: str | None = None
    """Why it stopped early, if it had the time to say."""
    failed: bool = False
    """Whether that was an error, and not a request."""
    stopped_early: bool = False
    """Whether it ended the run, because the held-out loss had stopped falling."""
    held_out: Evaluation | None = None
    """The run's newest held-out loss."""
    held_out_measure: Measure | None = None
    """What that loss was measured on."""
    best_held_out: Evaluation | None = None
    """If it stopped early, the loss of the best step, which is then the run's result."""
    earlier_attempts: int | None = None
    """How many the run had before this one."""
    earlier_rank_seconds: float = 0
    """The time of all ranks in those attempts, so that a list of runs need read only each one's last."""

    @property
    def run_gpu_hours(self) -> float:
        """The hours that all ranks have spent in this attempt and in the earlier ones."""
        return (self.earlier_rank_seconds + total_rank_seconds([self])) / 3600


def to_lines(steps: Iterable[StepMetrics]) -> bytes:
    return b"".join(step.model_dump_json(exclude_none=True).encode() + b"\n" for step in steps)


def from_lines(content: bytes, url: str) -> list[StepMetrics]:
    def parsed(line: bytes) -> Any:
        data = json.loads(line)
        record_files.check_version(data.get("formatVersion") if isinstance(data, dict) else None, 1, url)
        return data

    try:
        return [StepMetrics.model_validate(parsed(line)) for line in content.splitlines()]
    except ValueError as error:
        reason = describe(error) if isinstance(error, ValidationError) else error
        raise Damaged(f"{url} is damaged or not ours: {reason}") from error


def load_metrics(output: Store, part: Callable[[bytes], bytes] = lambda whole: whole) -> list[StepMetrics]:
    """The metrics in metrics.jsonl, or in the `part` of it that the caller needs."""
    try:
        return from_lines(part(output.read(paths.METRICS)), output.url(paths.METRICS))
    except Missing:
        return []
    except Damaged as error:  # The run writes it anew from its checkpoint.
        log.warning("Warning: %s", error)
        return []


def load_saved_metrics(output: Store, step: int) -> list[StepMetrics] | None:
    """The metrics up to a step, from the copy in its checkpoint, if that is there and intact."""
    folder = paths.checkpoint(step)
    with contextlib.suppress(Damaged, Missing):
        checkpoint = record_files.load(output, f"{folder}/{paths.MANIFEST}", CheckpointManifest)
        return from_lines(checkpoint.metrics.read(output, folder), output.url(folder))
    return None


def load_newest_metrics(output: Store) -> list[StepMetrics]:
    """The metrics in metrics.jsonl, or in the newest checkpoint if the file lags behind, as after a kill."""
    published = load_metrics(output)
    step = max(record_files.committed(output, paths.CHECKPOINTS), default=0)
    is_current = bool(published) and (published[-1].step, bool(published[-1].held_out)) > (step, False)
    return published if is_current else load_saved_metrics(output, step) or published


def load_last_attempt(output: Store) -> Attempt | None:
    """The last attempt, with the totals of the earlier ones. Those are read only if it lacks them."""
    entries = [entry for entry in output.list(paths.ATTEMPTS) if entry.key.endswith(".json")]
    attempts = []
    for entry in sorted(entries, key=lambda entry: entry.modified, reverse=True):
        if attempt := record_files.find_intact(output, entry.key, Attempt):
            if attempt.earlier_attempts == len(entries) - 1:
                return attempt
            attempts.append(attempt)
    attempts.sort(key=lambda attempt: attempt.started_at)
    return attempts[-1].but(earlier_rank_seconds=total_rank_seconds(attempts[:-1])) if attempts else None


def total_rank_seconds(attempts: Sequence[Attempt]) -> float:
    return sum(sum(rank_seconds([attempt]).values()) for attempt in attempts)


def load_attempts(output: Store) -> list[Attempt]:
    return sorted(
        record_files.load_all(output, paths.ATTEMPTS, Attempt), key=lambda attempt: attempt.started_at
    )


def last_evaluation(steps: list[StepMetrics]) -> Evaluation | None:
    return next((step.held_out for step in reversed(steps) if step.held_out), None)


def mean_loss(steps: list[StepMetrics]) -> float | None:
    """The mean of the most recent finite losses."""
    losses = [step.loss for step in steps if step.loss is not None][-MEAN_LOSS_STEPS:]
    return sum(losses) / len(losses) if losses else None


def rank_seconds(attempts: list[Attempt]) -> dict[str, float]:
    """The time of all ranks, by the fields of Seconds and as `redone` for steps that were done again.

    What an attempt cannot account for is `stalled`: the step in which it hung.
    """
    total = dict.fromkeys([*Seconds.model_fields, "redone", "stalled"], 0.0)
    for attempt, lost in zip(attempts, _lost_shares(attempts), strict=True):
        held = (attempt.updated_at - attempt.started_at).total_seconds()
        total["stalled"] += attempt.ranks * max(held - sum(dict(attempt.seconds).values()), 0)
        for use, seconds in attempt.seconds:
            redone = lost if use in {"training", "waiting_for_data"} else 0
            total[use] += attempt.ranks * seconds * (1 - redone)
            total["redone"] += attempt.ranks * seconds * redone
    return total


def time_shares(attempts: list[Attempt]) -> dict[str, float]:
    seconds = rank_seconds(attempts)
    return {use: round(spent / (sum(seconds.values()) or 1), 4) for use, spent in seconds.items()}


def _lost_shares(attempts: list[Attempt]) -> Iterator[float]:
    for number, attempt in enumerate(attempts):
        kept = min([attempt.last_step, *(later.first_step for later in attempts[number + 1 :])])
        yield min((attempt.last_step - kept) / max(attempt.last_step - attempt.first_step, 1), 1)
