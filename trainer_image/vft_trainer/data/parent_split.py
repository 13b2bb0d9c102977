"""A fork's held-out split, which is its parent's. Files are known by content, so they may have moved."""

import collections
from collections.abc import Sequence
from dataclasses import replace

from vft.cache import KeySet
from vft.errors import UserError
from vft.records import Record, Versioned
from vft_trainer.data.example import Example
from vft_trainer.data.holdout import ROUNDING, hold_out, with_every_set_measured
from vft_trainer.runtime.hashing import short_digest


class Window(Record):
    start: float
    end: float
    held_out: bool
    measured: bool


class ParentSplit(Versioned):
    trained: KeySet
    """The files that the parent or its own parents have trained on, in whole or in part."""
    windows: dict[str, list[Window]]
    """All those of each file of which any is held out or measured."""

    @classmethod
    def of(cls, examples: Sequence[Example], fps: float, inherited: "ParentSplit | None") -> "ParentSplit":
        trained = inherited.trained if inherited else KeySet()
        trained.add(_file(each) for each in examples if not each.held_out)
        marked = {_file(each) for each in examples if each.held_out or each.measured}
        windows = collections.defaultdict(list)
        for each in (each for each in examples if _file(each) in marked):
            start, end = _span(each, fps)
            windows[_file(each)].append(
                Window(start=start, end=end, held_out=each.held_out, measured=each.measured)
            )
        return cls(trained=trained, windows=(inherited.windows if inherited else {}) | windows)

    def hold_out(self, examples: Sequence[Example], count: int, fps: float) -> list[Example]:
        """Marks what the parent did. If none of that is left, it chooses among what the parent never saw."""
        unseen = {
            each.group for each in examples if _file(each) in self.windows and _file(each) not in self.trained
        }
        marked = [self._marked(each, fps, is_unseen=each.group in unseen) for each in examples]
        if count and not any(each.held_out for each in marked):
            seen = {each.group for each in examples if _file(each) in self.trained}
            fresh = [each for each in examples if each.group not in seen]
            if not fresh:
                raise UserError(
                    "none of the parent's held-out clips is in this run's data, and the parent has trained on"
                    " all that are; put them back"
                )
            chosen = iter(hold_out(fresh, count, fps))
            marked = [each if each.group in seen else next(chosen) for each in examples]
        return with_every_set_measured(marked, count)

    def _marked(self, example: Example, fps: float, *, is_unseen: bool) -> Example:
        windows = self.windows.get(_file(example), [])
        start, end = _span(example, fps)
        if same := [each for each in windows if each.start == start]:
            return replace(example, held_out=same[0].held_out, measured=any(each.measured for each in same))
        touched = (each for each in windows if start < each.end - ROUNDING and each.start < end - ROUNDING)
        return (
            replace(example, held_out=True)
            if is_unseen or any(each.held_out for each in touched)
            else example
        )


def _file(example: Example) -> str:
    media = example.target.media
    return short_digest(media.identity, media.offset)


def _span(example: Example, fps: float) -> tuple[float, float]:
    return example.target.start, example.target.start + example.bucket.frames / fps
