"""Tries fast paths against the plain one at start-up."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch

log = logging.getLogger(__name__)

Trial = Callable[[], list[torch.Tensor]]
"""Switches a path on, and gives some of its results."""

_TOLERANCES = {torch.float32: 2e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}
"""Of a result's length. They allow for rounding through a whole model, in TF32 too, but not for a fault."""


@dataclass
class Auditions:
    dtype: torch.dtype
    on_any_rank: Callable[[bool], bool] = bool
    speaks: bool = True
    chosen: dict[str, str] = field(default_factory=dict)

    def choose(
        self, path: str, candidates: Mapping[str, Trial], plain: Trial, *, otherwise: str = "off"
    ) -> str:
        """The first candidate that agrees on all ranks, which is left on. If none does, the plain path is."""
        expected = plain() if candidates else []
        for name, trial in candidates.items():
            problem = self._problem(trial, expected)
            if not self.on_any_rank(problem is not None):
                return self.note(path, name)
            if problem:
                log.warning("Warning: %s: %s steps aside, because %s", path, name, problem)
        if candidates:
            plain()
        return self.note(path, otherwise)

    def note(self, path: str, choice: str) -> str:
        self.chosen[path] = choice
        if self.speaks:
            log.info("Using %s: %s", path, choice)
        return choice

    def _problem(self, trial: Trial, expected: list[torch.Tensor]) -> str | None:
        try:
            results = trial()
        except Exception as error:
            return f"it failed ({type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]})"
        for ours, theirs in zip(results, expected, strict=True):
            distance, length = torch.dist(ours.float(), theirs.float()), theirs.float().norm()
            if not distance <= _TOLERANCES[self.dtype] * length:
                return f"its result is {distance / length:.1%} away from the plain one"
        return None
