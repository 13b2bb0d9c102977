"""Makes one set's examples, with their windows, buckets and cache keys."""

import math
from collections.abc import Iterator
from dataclasses import replace

from vft.runfiles import Problem, SetReport
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.data.buckets import Buckets
from vft_trainer.data.example import Example, path_at
from vft_trainer.data.windows import Window, all_windows, random_windows
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.scanning import captions
from vft_trainer.scanning.accounting import NO_FILE
from vft_trainer.scanning.conditions import ListedConditions
from vft_trainer.scanning.layouts.files import Listed
from vft_trainer.scanning.segments import Span, span_of
from vft_trainer.scanning.set_files import Header, SetFiles


class SetScan:
    def __init__(
        self,
        files: SetFiles,
        index: int,
        buckets: Buckets,
        keys: CacheKeys,
        groups: dict[str, str],
    ) -> None:
        """`groups` has a name for each content that any set has met, so that copies share one."""
        self._files = files
        self._data = files.data
        self._index = index
        self._buckets = buckets
        self._keys = keys
        self._groups = groups
        self._seconds: dict[str, float] = {}
        self.notes = files.dataset.notes
        self.layout, self._clips, self.problems = files.list_clips()
        self.fallback_captions = 0
        self.clips_with_repeated_frames = 0

    def examples(self) -> Iterator[Example]:
        """Yields them all, and lets go of each listed clip to make room for them."""
        clips = self._clips
        lacking = self._read_caption_files()
        headers = self._files.headers(
            [media for clip in clips for media in (clip.media, *(each for _, each in clip.conditions))]
        )
        for each in (clips, headers):
            each.reverse()
        for number in range(len(clips)):
            clip = clips.pop()
            text = lacking[number] if isinstance(clip.caption, Media) else clip.caption
            header = headers.pop()
            condition_headers = [headers.pop() for _ in clip.conditions]
            span = None
            try:
                if isinstance(header, Rejected):
                    raise Rejected(str(header))
                span = span_of(clip.segment, header.footage)
                if isinstance(text, Rejected):
                    raise Rejected(f"has a caption file that {text}" if str(text) == NO_FILE else str(text))
                yield from self._examples_of(clip, number, span, header, text, condition_headers)
            except Rejected as rejection:
                self.problems.append(Problem(path_at(clip.media, span.start if span else 0), str(rejection)))

    def _read_caption_files(self) -> dict[int, str | Rejected]:
        """Puts each caption in its file's place. Gives the empty and rejected ones, whose files are named."""
        clips = self._clips
        texts = iter(
            self._files.captions([each.caption for each in clips if isinstance(each.caption, Media)])
        )
        others: dict[int, str | Rejected] = {}
        for number, clip in enumerate(clips):
            if isinstance(clip.caption, Media):
                if isinstance(text := next(texts), str) and text:
                    clips[number] = replace(clip, caption=text)
                else:
                    others[number] = text
        return others

    def report(self) -> SetReport:
        """What only the scan can count. `account_for` adds the rest."""
        return SetReport(
            name=self._data.name,
            source=self._data.source,
            layout=self.layout,
            filtered_out=self._files.dataset.filtered_out,
            footage_seconds=round(sum(self._seconds.values()), 3),
        )

    @property
    def windows(self) -> str:
        """The set's `windows`, with its default."""
        return self._data.windows or (
            "all" if self._data.window_seconds or self._files.dataset.is_one_video else "first"
        )

    def _examples_of(
        self,
        clip: Listed,
        number: int,
        span: Span,
        header: Header,
        text: str,
        others: list[Header | Rejected],
    ) -> Iterator[Example]:
        data = self._data
        media = header.applied_to(clip.media)
        texts = captions.final_captions(text, clip.caption_place, data)
        windows = self._windows(clip, span, header.fingerprint or media.identity)
        listed = ListedConditions(clip, others, header.footage, self._files.dataset.roles)
        listed.check_against(windows[-1], self._buckets.fps)
        if any(captions.TRIGGER_MARK in each for each in texts):
            doubt = f"has {captions.TRIGGER_MARK} in its caption, and data.triggerWord is not set"
            self.notes.warn(media.path, doubt)
        if span.remark:
            self.notes.warn(media.path, span.remark)
        group = self._groups.setdefault(header.fingerprint or media.identity, data.place(media.path))
        if header.footage.seconds and windows[0][1].frames > 1:
            self._seconds[group] = header.footage.seconds
        is_slow = (header.footage.rate or math.inf) < 0.99 * self._buckets.fps
        for start, bucket in windows:
            self.fallback_captions += not text
            self.clips_with_repeated_frames += is_slow and bucket.frames > 1
            target = self._keys.target(media, start, bucket)
            conditions = self._keys.conditions(target, listed.in_bucket(bucket))
            first, *more = (self._keys.caption(each, conditions) for each in texts)
            yield Example(
                target,
                first.text,
                first.key,
                conditions,
                group,
                weight=data.loss_weight if clip.weight == 1 else data.loss_weight * clip.weight,
                set_index=self._index,
                repeats=data.repeats * clip.repeats,
                other_captions=tuple(more),
                random_window_of=number if self.windows == "random" and windows[1:] else None,
            )

    def _windows(self, clip: Listed, span: Span, content: str) -> list[Window]:
        data = self._data
        # A listed first or last frame belongs to one window alone.
        is_one = (clip.segment and clip.segment.is_window) or not all(
            role.is_video or role.is_reference for role, _ in clip.conditions
        )
        if is_one or self.windows == "first":
            return [(span.start, self._buckets.choose(span.info, span.start))]
        if self.windows == "all":
            return all_windows(
                self._buckets, span.info, span.start, apart=data.window_seconds, most=data.max_windows
            )
        # Not by train.seed, so that runs with other seeds share the cache.
        return random_windows(self._buckets, span.info, span.start, seed=content, most=data.max_windows)
