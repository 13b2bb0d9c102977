"""A run's footage as scorers see it: a bounded choice of windows, each decoded once and kept in the cache."""

import collections
import functools
import heapq
import itertools
import logging
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from vft.common import pod_environment
from vft.common.errors import Stale, UserError
from vft.common.formatting import counted
from vft.common.prefetch import prefetched
from vft.runs import paths
from vft.runs.run_record import Run
from vft.spec.rendering import Prompt
from vft.spec.resolved_data import Data
from vft.spec.trigger import trigger_words
from vft.store import OpenStore, Store
from vft_trainer.cache.keys import scoring_key
from vft_trainer.data.example import Example
from vft_trainer.data.set_readers import SetReaders
from vft_trainer.decoding.media_info import MediaInfo, Pixels, Rejected
from vft_trainer.outputs.example_list import load_examples
from vft_trainer.runtime.hashing import seed_for
from vft_trainer.scoring.reading import Frames, as_scored, read_video
from vft_trainer.scoring.sketch import Sketch
from vft_trainer.scoring.triggers import triggers_in

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_DECODED_AHEAD = 4


class Footage:
    def __init__(
        self,
        data: Data,
        examples: Callable[[], Sequence[Example]],
        cache: Store,
        open_store: OpenStore,
        given_frames: int = 0,
    ) -> None:
        """`examples` is first called by a scorer, so that a list which is lost costs only scores."""
        self.fps = data.fps
        self._given_frames = given_frames
        self._examples = functools.cache(examples)
        self._buckets = [bucket for data_set in data.all_sets for bucket in data_set.buckets]
        self.trigger_words = trigger_words(data)
        self._sets = data.all_sets
        self._readers = SetReaders(data, open_store)
        self._cache = cache
        self._is_cache_writable = True
        self._unreadable: dict[str, str] = {}

    @classmethod
    def of(cls, run: Run, output: Store, cache: Store, open_store: OpenStore) -> "Footage":
        given = run.spec.model.task_settings.get("given_frames", 0)
        return cls(
            run.spec.data, lambda: load_examples(output, paths.EXAMPLE_LIST, run), cache, open_store, given
        )

    def read_like_a_window(self, store: Store, key: str) -> Frames:
        """Decodes any video as the footage is decoded, so that the two can be compared.

        The frames that an extension was given say nothing of the model, and are left out.
        """
        frames = read_video(store, key, self._buckets, self.fps)
        generated = frames.pixels[self._given_frames :]
        return replace(frames, pixels=generated) if len(generated) else frames

    def chosen(self, most: int, *, held_out: bool = False) -> list[Example]:
        """Distinct windows, always the same: each set's videos and each set's pictures take turns."""
        kinds: dict[tuple[int, bool], dict[str, Example]] = collections.defaultdict(dict)
        for example in self._examples():
            if example.held_out == held_out and not example.target.media.is_blank:
                kinds[example.set_index, example.bucket.frames == 1].setdefault(example.target.key, example)
        queues = (heapq.nsmallest(most, windows.values(), key=_place) for windows in kinds.values())
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(*queues))
        return list(itertools.islice(filter(None, in_turn), most))

    def meant_by(self, prompt: Prompt | None, windows: Sequence[Example]) -> list[int]:
        """The places of the windows that have the prompt's trigger word, or else any, or else of all.

        A set without a trigger word is there to keep the model as it was, and is not what it should learn.
        """
        for words in (triggers_in(prompt, self.trigger_words), self.trigger_words):
            own = ((data_set.trigger_word or "").split() for data_set in self._sets)
            sets = {index for index, parts in enumerate(own) if " ".join(parts) in words}
            if places := [place for place, window in enumerate(windows) if window.set_index in sets]:
                return places
        return list(range(len(windows)))

    def overlap(self, window: Example, other: Example) -> bool:
        """Whether two windows have frames of one file in common."""
        first, second = sorted((window.target, other.target), key=lambda target: target.start)
        is_one_file = (first.media.identity, first.media.offset) == (
            second.media.identity,
            second.media.offset,
        )
        return is_one_file and second.start < first.start + (first.bucket.frames - 0.5) / self.fps

    def decode(self, window: Example) -> Pixels | None:
        """None if its file has gone, changed or broken. `problems` then says so."""
        target = window.target
        try:
            reader, media = self._readers.locate(self._sets[window.set_index], target.media)
            pixels = reader.decode_cropped(media, as_scored(target.bucket), target.start, target.crop)
            if isinstance(pixels, MediaInfo):
                raise Rejected("has too few frames")
        except Rejected as rejection:
            self._unreadable[window.path] = f"{window.path} {rejection}"
        except (Stale, UserError) as error:
            self._unreadable[window.path] = str(error)
        else:
            return pixels
        return None

    def sketch(self, window: Example, pixels: Pixels | None = None) -> Sketch | None:
        """From the cache, or else from its `pixels` or its file. None if it cannot be had."""
        key = scoring_key(window.target, self.fps)
        if sketch := self.cached(key, Sketch.from_bytes):
            return sketch
        if pixels is None and (pixels := self.decode(window)) is None:
            return None
        sketch = Sketch.of(pixels, self.fps)
        self.keep(key, sketch.to_bytes())
        return sketch

    def cached(self, key: str, parse: Callable[[bytes], T | None]) -> T | None:
        try:
            return parse(self._cache.read(key))
        except UserError:  # It is absent, or the cache is closed to whoever runs `vft score`.
            return None

    def keep(self, key: str, content: bytes) -> None:
        """Someone who may only read a run can still score against it."""
        try:
            if self._is_cache_writable:
                self._cache.write(key, content)
        except UserError as error:
            self._is_cache_writable = False
            log.warning("Warning: what is measured of the footage is not kept: %s", error)

    def problems(self) -> list[str]:
        if not self._unreadable:
            return []
        windows = counted(len(self._unreadable), "window")
        return [f"the scores leave out {windows} of the footage: {min(self._unreadable.values())}"]


def in_any_order(work: Callable[[Example], T], windows: Iterable[Example]) -> Iterator[tuple[int, T]]:
    """Each window's place and result, from threads.

    The order is random, so that pods which start together each find most of the work in the cache.
    """
    numbered = list(enumerate(windows))
    random.SystemRandom().shuffle(numbered)
    ahead = min(pod_environment.cpu_count() + 1, _MOST_DECODED_AHEAD)
    return prefetched(lambda pair: (pair[0], work(pair[1])), numbered, ahead=ahead)


def _place(window: Example) -> int:
    return seed_for(window.path, str(window.bucket))
