"""A fork's held-out split, which is its parent's. Files are known by content, so they may have moved."""

import collections
import posixpath
from collections.abc import Sequence
from dataclasses import replace

from vft.common.errors import UserError
from vft.common.records import Record, Versioned
from vft.runs.cache import KeySet
from vft_trainer.data.example import Example
from vft_trainer.data.holdout import hold_out, with_every_set_measured
from vft_trainer.data.shared_clips import with_shared_clips_held_out
from vft_trainer.data.spans import Span, Stretches, span_of
from vft_trainer.decoding.media import Media
from vft_trainer.runtime.hashing import short_digest


class Window(Record):
    start: float
    end: float
    held_out: bool
    measured: bool

    @property
    def span(self) -> Span:
        return self.start, self.end


class ParentSplit(Versioned):
    trained: KeySet
    """The files that the parent or its own parents have trained on, in whole or in part, and their sizes."""
    windows: dict[str, list[Window]]
    """The windows of each file of which any is held out or measured. An older ancestor's come first."""
    aliases: dict[str, str] = {}
    """The parent's files, by the names and sizes that only they have."""

    @classmethod
    def of(cls, examples: Sequence[Example], fps: float, inherited: "ParentSplit | None") -> "ParentSplit":
        """The split of a parent with these examples. It has `inherited` one if it is a fork itself."""
        inherited = inherited or cls(trained=KeySet(), windows={})
        # A clip of several pairs may be held out in one and trained on in another, which then counts.
        clips = (clip for example in examples for clip in example.clips)
        examples = sorted(clips, key=lambda clip: not clip.held_out)
        marked = {_file(example.target.media) for example in examples if example.held_out or example.measured}
        windows: dict[str, dict[tuple[Span, bool], Window]] = {}
        for example in examples:
            media = example.target.media
            if (file := _file(media)) in marked or inherited._file(media) in inherited.windows:
                if file not in windows:
                    earlier = inherited.windows.get(inherited._file(media), ())
                    windows[file] = {
                        (window.span, False): window for window in earlier if not window.held_out
                    }
                start, end = span = span_of(example, fps)
                # A window may be in several sets, and be measured in only one.
                windows[file][span, example.measured] = Window(
                    start=start, end=end, held_out=example.held_out, measured=example.measured
                )
        files = {example.target.media for example in examples}
        owners = collections.defaultdict(set)
        for media in files:
            for alias in _aliases(media):
                owners[alias].add(_file(media))
        aliases = {alias: file for alias, (file, *others) in owners.items() if file in windows and not others}
        trained = inherited.trained.model_copy(deep=True)
        seen = {example.target.media for example in examples if not example.held_out}
        trained.add(
            key for media in seen for key in (_file(media), _size(media, is_hashed=_is_hashed(media)))
        )
        stored = {file: list(of_file.values()) for file, of_file in windows.items()}
        return cls(trained=trained, windows=inherited.windows | stored, aliases=inherited.aliases | aliases)

    def hold_out(self, examples: Sequence[Example], count: int, fps: float) -> list[Example]:
        """Marks what the parent did. If none of that can be measured, it chooses among what none has seen.

        No frame that is measured as held out has been trained on by an ancestor, or will be by the fork.
        """
        files = [self._file(example.target.media) for example in examples]
        marked = with_shared_clips_held_out(self._marked(examples, files, fps))
        margin = self._margin(marked, files, fps)
        if count and not any(example.held_out for place, example in enumerate(marked) if place not in margin):
            seen = {
                example.group
                for example in examples
                if any(self._may_have_trained_on(clip.target.media) for clip in example.clips)
            }
            if fresh := [example for example in examples if example.group not in seen]:
                chosen = iter(hold_out(fresh, count, fps))
                marked = [example if example.group in seen else next(chosen) for example in marked]
                marked = with_shared_clips_held_out(marked)
                margin = self._margin(marked, files, fps)
            elif not margin:
                raise UserError(
                    "none of the parent's held-out clips is in this run's data, and the parent has trained on"
                    " all that are; put them back"
                )
        for place in margin:
            marked[place] = replace(marked[place], measured=False)
        unmeasurable = {(marked[place].group, marked[place].target.start) for place in margin}
        return with_every_set_measured(marked, count, unmeasurable)

    def _marked(self, examples: Sequence[Example], files: Sequence[str], fps: float) -> list[Example]:
        """A window keeps the parent's marks, and a new one is held out if it touches what was."""
        unseen = {
            example.group
            for example, file in zip(examples, files, strict=True)
            if file in self.windows and file not in self.trained
        }
        all_windows = [(file, window) for file, windows in self.windows.items() for window in windows]
        was_held_out = {(file, window.span): window.held_out for file, window in all_windows}
        measured_starts = {
            (file, window.start, window.held_out) for file, window in all_windows if window.measured
        }
        held_out = Stretches((file, window.span) for file, window in all_windows if window.held_out)

        def marked(example: Example, file: str) -> Example:
            span = span_of(example, fps)
            is_held_out = was_held_out.get((file, span))
            if is_held_out is None:
                is_held_out = example.group in unseen or held_out.touch(file, span)
            is_measured = (file, span[0], is_held_out) in measured_starts
            if is_held_out or is_measured:
                return replace(example, held_out=is_held_out, measured=is_measured)
            return example

        return list(map(marked, examples, files))

    def _margin(self, examples: Sequence[Example], files: Sequence[str], fps: float) -> set[int]:
        """The places of the held-out examples that share frames with what was or will be trained on."""
        rejected = {place: example.clips[1] for place, example in enumerate(examples) if example.rejected}
        places = [*range(len(examples)), *rejected]
        examples = [*examples, *rejected.values()]
        files = [*files, *(self._file(clip.target.media) for clip in rejected.values())]
        partly_held_out = {file for example, file in zip(examples, files, strict=True) if example.held_out}
        earlier = [(file, window) for file in partly_held_out for window in self.windows.get(file, ())]
        spans = [(file, window.span) for file, window in earlier if not window.held_out]
        for example, file in zip(examples, files, strict=True):
            if file in partly_held_out and not example.held_out:
                spans.append((file, span_of(example, fps)))
        trained = Stretches(spans)
        return {
            place
            for place, example, file in zip(places, examples, files, strict=True)
            if example.held_out
            and (
                trained.touch(file, span_of(example, fps))
                or (file in self.trained and file not in self.windows)
            )
        }

    def _file(self, media: Media) -> str:
        """The name under which the split knows a file, though that may be in another store by now.

        A folder knows a file by its hash and S3 by its ETag, which also changes with how it was uploaded.
        """
        file = _file(media)
        if file in self.windows or file in self.trained:
            return file
        return next((self.aliases[alias] for alias in _aliases(media) if alias in self.aliases), file)

    def _may_have_trained_on(self, media: Media) -> bool:
        """Only two hashes can prove that files of one size differ."""
        if (file := self._file(media)) in self.trained or file in self.windows:
            return file in self.trained
        kinds = [False] if _is_hashed(media) else [False, True]
        return any(_size(media, is_hashed=is_hashed) in self.trained for is_hashed in kinds)


def _file(media: Media) -> str:
    return short_digest(media.identity, media.offset)


def _aliases(media: Media) -> list[str]:
    """From the most particular to the least."""
    return [
        f"{media.size} {name}" for name in (f"/{media.path}", posixpath.basename(media.path.rstrip("/")), "")
    ]


def _is_hashed(media: Media) -> bool:
    return media.identity.startswith("sha256:")


def _size(media: Media, *, is_hashed: bool) -> str:
    return f"{media.size} bytes, hashed" if is_hashed else f"{media.size} bytes"
