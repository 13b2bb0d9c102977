"""Looks at every listed clip's caption and header, and makes examples with buckets and cache keys."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from vft.errors import UserError
from vft.formatting import counted
from vft.runfiles import DatasetReport, Problem, Run
from vft.store import OpenStore, absolute
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.data.buckets import Buckets
from vft_trainer.data.example import Example, path_at
from vft_trainer.decoding import media_info
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Rejected
from vft_trainer.decoding.reader import MediaReader
from vft_trainer.families import family_of
from vft_trainer.models.local import folder_from_source
from vft_trainer.models.pipelines import assemble
from vft_trainer.runtime.hashing import digest
from vft_trainer.runtime.progress import ProgressReporter
from vft_trainer.scanning import captions, columns
from vft_trainer.scanning.accounting import NO_FILE, account_for
from vft_trainer.scanning.layouts.detect import list_clips
from vft_trainer.scanning.layouts.files import Dataset, Listed
from vft_trainer.scanning.scan_cache import ScanCache


@dataclass(frozen=True, slots=True)
class Header:
    footage: MediaInfo
    identity: str | None
    """Unless it is the stamp."""


def scan_dataset(
    run: Run, open_store: OpenStore, scratch: Path, progress: ProgressReporter
) -> tuple[list[Example], DatasetReport]:
    return _DatasetScan(run, open_store, scratch, progress).run()


class _DatasetScan:
    def __init__(self, run: Run, open_store: OpenStore, scratch: Path, progress: ProgressReporter) -> None:
        storage = run.spec.storage
        self._data = run.spec.data
        self._scheme = run.scheme()
        self._family = family_of(run.model)
        self._keys = CacheKeys(run)
        self._buckets = Buckets(self._data, self._scheme.still_buckets)
        self._scan_cache = ScanCache(open_store(storage.cache), self._keys.scans, progress)
        ours = [absolute(storage.output), absolute(storage.cache)]
        self._dataset = Dataset(self._data, open_store, scratch, ours=ours)
        self._reader = MediaReader(self._dataset.store, self._data)
        self._model_folders = partial(folder_from_source, run, open_store, scratch)
        self._keep_alive = progress.keep_alive
        self._problems: list[Problem] = []
        self._fallback_captions = 0
        self._clips_with_repeated_frames = 0

    def run(self) -> tuple[list[Example], DatasetReport]:
        layout, found = list_clips(self._dataset, self._scan_cache, self._family.task.roles)
        clips = [each for each in found if isinstance(each, Listed)]
        self._problems += (each for each in found if isinstance(each, Problem))
        del found
        self._dataset.close()
        notes = self._dataset.notes
        examples = list(self._examples(clips))
        report = DatasetReport(
            layout=layout,
            filtered_out=self._dataset.filtered_out,
            passed_over=notes.unused_files(),
            unused_columns=list(notes.unused_columns),
            unused_indexes=notes.unused_indexes,
            index_warnings=notes.warnings(),
            truncated_captions=self._count_truncated(examples),
            fallback_captions=self._fallback_captions,
            clips_with_repeated_frames=self._clips_with_repeated_frames,
        )
        report = account_for(report, examples, self._problems)
        return examples, report.but(warnings=[*report.index_warnings, *self._warnings(report)])

    def _examples(self, clips: list[Listed]) -> Iterator[Example]:
        """Yields the examples of all clips, and empties `clips` as it goes to make room for them."""
        column = self._data.caption_column
        remembered = partial(self._scan_cache.map, key=attrgetter("version"))
        read = partial(captions.read_caption, self._dataset.store, column=column)
        files = [clip.caption for clip in clips if isinstance(clip.caption, Media)]
        texts = remembered(read, files, topic=f"captions-{digest(column)[:8]}", returns=str)
        files = [media for clip in clips for media in (clip.media, *(each for _, each in clip.conditions))]
        headers = remembered(self._header, files, topic=f"headers-{media_info.VERSION}", returns=Header)
        del files
        for each in (clips, texts, headers):
            each.reverse()
        while clips:
            clip = clips.pop()
            text = texts.pop() if isinstance(clip.caption, Media) else clip.caption
            header = headers.pop()
            condition_headers = [headers.pop() for _ in clip.conditions]
            if isinstance(header, Rejected):
                self._problems.append(Problem(clip.media.path, str(header)))
                continue
            start = round(clip.start_frame / header.footage.rate, 6) if header.footage.rate else 0
            try:
                if isinstance(text, Rejected):
                    raise Rejected(f"has a caption file that {text}" if str(text) == NO_FILE else str(text))
                yield from self._windows(clip, start, header, text, self._conditions(clip, condition_headers))
            except Rejected as rejection:
                self._problems.append(Problem(path_at(clip.media, start), str(rejection)))

    def _header(self, media: Media) -> Header:
        identity = media.identity or self._dataset.store.identity(media.key, media.stamp)
        return Header(self._reader.probe(media), None if identity == media.stamp else identity)

    def _conditions(self, clip: Listed, headers: list[Header | Rejected]) -> dict[str, Media]:
        """The clip's listed conditions by role. Raises if one is unusable, or a needed one is not listed."""
        listed = {}
        for (role, media), header in zip(clip.conditions, headers, strict=True):
            if isinstance(header, Rejected):
                raise Rejected(f"has a {role.noun}, {media.path}, that {header}")
            listed[role.name] = _identified(media, header)
        for role in self._family.task.roles:
            if not (role.name in listed or role.target_frames or role.is_optional):
                column = columns.CONDITIONS[role.name][0]
                raise Rejected(f"has no {role.noun}; list one in a table, in the column {column}")
        return listed

    def _windows(
        self, clip: Listed, start: float, header: Header, text: str, listed: dict[str, Media]
    ) -> Iterator[Example]:
        data = self._data
        media = _identified(clip.media, header)
        caption = captions.final_caption(text, clip.caption_place, data)
        if captions.TRIGGER_MARK in caption:
            doubt = f"has {captions.TRIGGER_MARK} in its caption, and data.triggerWord is not set"
            self._dataset.notes.warn(media.path, doubt)
        text_key = self._keys.text(caption)
        # A listed picture belongs to one window alone.
        is_one_window = clip.is_window or not all(role.is_video for role, _ in clip.conditions)
        if (data.window_seconds or self._dataset.is_one_video) and not is_one_window:
            windows = self._buckets.windows(header.footage, data.window_seconds)
        else:
            windows = [(start, self._buckets.choose(header.footage, start))]
        is_slow = (header.footage.rate or data.fps) < 0.99 * data.fps
        for at, bucket in windows:
            self._fallback_captions += not text
            self._clips_with_repeated_frames += is_slow and bucket.frames > 1
            target = self._keys.target(media, at, bucket)
            yield Example(
                target, caption, text_key, self._keys.conditions(target, listed), path_at(media, at)
            )

    def _count_truncated(self, examples: list[Example]) -> int:
        lengths = self._scan_cache.map(
            lambda example: self._family.text_encoder.count_tokens(
                self._tokenizing_pipeline, example.caption
            ),
            examples,
            topic=f"lengths-{self._scheme.texts}",
            key=lambda example: example.text_key.rpartition("/")[2][:32],
            returns=int,
            at_once=1,
        )
        for length in lengths:
            if isinstance(length, Rejected):  # Only the tokenizer's own files can be at fault.
                raise UserError(str(length))
        return sum(isinstance(length, int) and length > self._data.text_tokens for length in lengths)

    @functools.cached_property
    def _tokenizing_pipeline(self) -> Any:
        with self._keep_alive():
            dtypes = {"tokenizer": torch.float32}
            return assemble(self._family.pipeline, self._model_folders, dtypes, torch.device("cpu"))

    def _warnings(self, report: DatasetReport) -> Iterator[str]:
        for bucket in self._data.buckets:
            if trained_on := self._family.limits.warning(bucket):
                yield f"the bucket {bucket} is outside what the model was trained on: {trained_on}"
            if report.used and not {str(bucket), str(bucket.but(frames=1))} & report.buckets.keys():
                yield f"no clip goes to the bucket {bucket}"
        if count := report.truncated_captions:
            share = f"{count} of {report.used} captions ({count / report.used:.1%})"
            yield f"{share} are cut at data.textTokens ({self._data.text_tokens})"
        if count := report.clips_with_repeated_frames:
            yield f"frames repeat in {counted(count, 'clip')} with a rate below data.fps ({self._data.fps:g})"


def _identified(media: Media, header: Header) -> Media:
    return replace(media, identity=header.identity or media.stamp)
