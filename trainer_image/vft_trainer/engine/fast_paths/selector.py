"""Chooses among a fast path's candidates at start-up: in a fixed order on a CPU, by the clock on a GPU."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from vft.common.formatting import first_line
from vft.runs.run_record import Timing
from vft_trainer.runtime.devices import device_name, fastest_seconds

log = logging.getLogger(__name__)

_TOLERANCES = {torch.float32: 2e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}
"""Of a result's length. They allow for rounding, in TF32 too, but not for a fault."""
_WIDER_FOR_A_WHOLE_PASS = 4
"""In bf16, two right kernels gave gradients that were 16% apart after the 12 blocks of a trained ViT."""
_WINNING_SPEEDUP = 1.1
"""Less could be noise, and would have alike runs on alike cards round differently."""


@dataclass(frozen=True)
class Workload:
    """What the candidates are timed on."""

    description: str
    """A timing holds for as long as this and the device stay the same."""
    run: Callable[[], object]
    is_collective: bool = False
    """Whether ranks wait for each other in it, and so must run it equally often."""


@dataclass(frozen=True)
class FastPath:
    """One choice between ways of doing the same work."""

    name: str
    candidates: Sequence[str]
    """From the most preferred. The plain way is among them if it can compete."""
    plain: str
    switch_to: Callable[[str], None]
    results: Callable[[], Sequence[torch.Tensor]]
    """Some, from the way that is switched on."""
    dtype: torch.dtype
    workload: Workload | None = None
    is_whole_pass: bool = False
    """Whether its results are gradients that have gone through a whole denoiser."""


class Comparison:
    """Holds a fast path's candidates against its plain way, in this process."""

    def __init__(self, path: FastPath, beat: Callable[[], None] = lambda: None) -> None:
        """`beat` is called after each piece of work, which on a slow card can take minutes."""
        self._path = path
        self._beat = beat
        self._tolerance = _TOLERANCES[path.dtype] * (_WIDER_FOR_A_WHOLE_PASS if path.is_whole_pass else 1)

    def problem(self, candidate: str) -> str | None:
        """Why it cannot be used, if it cannot."""
        if candidate == self._path.plain:
            return None
        expected = self._expected
        try:
            results = self._results(candidate)
        except Exception as error:
            return _failed(error)
        for ours, theirs in zip(results, expected, strict=True):
            distance = torch.dist(ours.float(), theirs.float())
            length = theirs.float().norm()
            if not distance <= self._tolerance * length:
                return f"its result is {distance / length:.1%} away from the plain one"
        return None

    def seconds(self, candidate: str, device: torch.device) -> float | str:
        """What the workload takes, or why the candidate cannot do it."""
        workload = self._path.workload
        assert workload

        def run() -> None:
            workload.run()
            self._beat()

        try:
            self._path.switch_to(candidate)
            return fastest_seconds(run, device, in_step=workload.is_collective)
        except Exception as error:
            return _failed(error)

    @functools.cached_property
    def _expected(self) -> Sequence[torch.Tensor]:
        return self._results(self._path.plain)

    def _results(self, candidate: str) -> Sequence[torch.Tensor]:
        self._path.switch_to(candidate)
        try:
            return self._path.results()
        finally:
            self._beat()


@dataclass
class FastPathSelector:
    """Makes and records the choices. All ranks of a gang must make the same calls, and get the same."""

    device: torch.device
    earlier: Mapping[str, Timing] = field(default_factory=dict)
    gather: Callable[[Any], list[Any]] = lambda value: [value]
    verbose: bool = True
    beat: Callable[[], None] = lambda: None
    """The heartbeat. Trials send it as they get on, so that a hang in one is still found."""
    chosen: dict[str, str] = field(default_factory=dict, init=False)
    timings: dict[str, Timing] = field(default_factory=dict, init=False)
    rejected: set[tuple[str, str]] = field(default_factory=set, init=False)
    """Paths and candidates."""

    def choose(self, path: FastPath) -> str:
        """The best candidate that works on all ranks, or else the plain way. It is left switched on."""
        comparison = Comparison(path, self.beat)
        order = path.candidates
        is_checked = False
        if self.device.type == "cuda" and path.workload and len(order) > 1:
            order, is_checked = self._by_the_clock(path, path.workload, comparison)
        working = (name for name in order if is_checked or self._works(path, name, comparison.problem(name)))
        choice = next(working, path.plain)
        path.switch_to(choice)
        return self.note(path.name, choice)

    def note(self, path: str, choice: str) -> str:
        """Records a choice that needed no trial."""
        is_news = self.chosen.get(path) != choice
        self.chosen[path] = choice
        if self.verbose and is_news:
            timing = self.timings.get(path)
            log.info("Using %s: %s%s", path, choice, f" ({timing})" if timing else "")
        return choice

    def rejected_of(self, path: str) -> set[str]:
        return {candidate for name, candidate in self.rejected if name == path}

    def _by_the_clock(
        self, path: FastPath, workload: Workload, comparison: Comparison
    ) -> tuple[list[str], bool]:
        """The candidates from the best, and whether they have just been compared with the plain way."""
        devices = ", ".join(sorted(set(self.gather(device_name(self.device)))))
        timing = self.earlier.get(path.name)
        is_outdated = timing is None or (timing.device, timing.workload, {*timing.seconds}) != (
            devices,
            workload.description,
            {*path.candidates},
        )
        if timing is None or is_outdated:
            seconds = {name: self._slowest_rank(path, name, comparison) for name in path.candidates}
            timing = Timing(device=devices, workload=workload.description, seconds=seconds)
        self.timings[path.name] = timing
        self.rejected |= {(path.name, name) for name, seconds in timing.seconds.items() if seconds is None}
        return ranking(path.candidates, timing.seconds), is_outdated

    def _slowest_rank(self, path: FastPath, candidate: str, comparison: Comparison) -> float | None:
        if not self._works(path, candidate, comparison.problem(candidate)):
            return None
        found = comparison.seconds(candidate, self.device)
        if not self._works(path, candidate, found if isinstance(found, str) else None):
            return None
        return float(max(self.gather(found)))

    def _works(self, path: FastPath, candidate: str, problem: str | None) -> bool:
        if problem:
            log.warning("Warning: %s: not using %s, because %s", path.name, candidate, problem)
        if any(self.gather(problem)):
            self.rejected.add((path.name, candidate))
        return (path.name, candidate) not in self.rejected


def ranking(candidates: Sequence[str], seconds: Mapping[str, float | None]) -> list[str]:
    """Those that work, in their order, unless one has clearly beaten the first."""
    timed = {name: found for name in candidates if (found := seconds[name]) is not None}
    order = list(timed)
    if order and timed[order[0]] >= _WINNING_SPEEDUP * min(timed.values()):
        order.sort(key=timed.__getitem__)
    return order


def _failed(error: Exception) -> str:
    return f"it failed ({type(error).__name__}: {first_line(error)})"
