"""Looks at every listed clip's caption and header, and gives it a bucket and its cache keys."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import attrgetter

import torch

from vft.errors import UserError
from vft.formatting import counted
from vft.runfiles import DatasetReport, Problem, Run
from vft.store import absolute
from vft_trainer.data import captions, footage
from vft_trainer.data.accounting import NO_FILE, account_for
from vft_trainer.data.buckets import Buckets
from vft_trainer.data.footage import Footage, Rejected
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.layouts.detect import list_clips
from vft_trainer.data.layouts.files import Dataset, Listed
from vft_trainer.data.media import Media, MediaReader
from vft_trainer.data.memo import Memo
from vft_trainer.data.samples import Sample, path_at
from vft_trainer.digest import digest
from vft_trainer.families import family_of
from vft_trainer.models.local import small_component_folder
from vft_trainer.models.pipelines import assemble
from vft_trainer.pod import Pod


@dataclass(frozen=True, slots=True)
class Header:
    footage: Footage
    identity: str | None
    """Unless it is the stamp."""


def survey(run: Run, pod: Pod) -> tuple[list[Sample], DatasetReport]:
    return _Survey(run, pod).make()


class _Survey:
    def __init__(self, run: Run, pod: Pod) -> None:
        self._run, self._pod, self._data = run, pod, run.spec.data
        self._family, self._keys = family_of(run.model), CacheKeys(run)
        self._buckets = Buckets(self._data, run.scheme().still_buckets)
        self._memo = Memo(
            pod.store(run.spec.storage.cache),
            self._keys.scans,
            lambda done, total, unit: pod.report(done, total, unit=unit),
        )
        ours = [absolute(run.spec.storage.output), absolute(run.spec.storage.cache)]
        self._dataset = Dataset(self._data, pod.store, pod.scratch, ours=ours)
        self._reader = MediaReader(self._dataset.store, self._data)
        self._problems: list[Problem] = []
        self._counts: collections.Counter[str] = collections.Counter()

    def make(self) -> tuple[list[Sample], DatasetReport]:
        layout, found = list_clips(self._dataset, self._memo, with_pictures=self._family.takes_pictures)
        report = DatasetReport(layout=layout)
        clips = [each for each in found if isinstance(each, Listed)]
        self._problems += (each for each in found if isinstance(each, Problem))
        del found
        passed_over = self._dataset.close()
        samples = list(self._samples(clips))
        report = report.but(
            filtered_out=self._dataset.filtered_out,
            passed_over=passed_over,
            truncated_captions=self._count_truncated(samples),
            fallback_captions=self._counts["fallback_captions"],
            clips_with_repeated_frames=self._counts["clips_with_repeated_frames"],
        )
        report = account_for(report, samples, self._problems)
        return samples, report.but(warnings=list(self._warnings(report)))

    def _samples(self, clips: list[Listed]) -> Iterator[Sample]:
        """Empties `clips` as it goes, to make room for the samples."""
        column, version = self._data.caption_column, attrgetter("version")
        read = partial(captions.read_caption, self._dataset.store, column=column)
        files = [clip.caption for clip in clips if isinstance(clip.caption, Media)]
        texts = self._memo.map(read, files, topic=f"captions-{digest(column)[:8]}", key=version, returns=str)
        files = [media for clip in clips for media in (clip.media, clip.picture) if media]
        topic = f"headers-{footage.VERSION}"
        headers = self._memo.map(self._header, files, topic=topic, key=version, returns=Header)
        del files
        for each in (clips, texts, headers):
            each.reverse()
        while clips:
            clip = clips.pop()
            caption = texts.pop() if isinstance(clip.caption, Media) else clip.caption
            header, picture = headers.pop(), headers.pop() if clip.picture else None
            if isinstance(header, Rejected):
                self._problems.append(Problem(clip.media.path, str(header)))
                continue
            start = round(clip.first_frame / header.footage.rate, 6) if header.footage.rate else 0
            try:
                yield from self._cut(clip, start, header, caption, picture)
            except Rejected as rejection:
                self._problems.append(Problem(path_at(clip.media, start), str(rejection)))

    def _header(self, media: Media) -> Header:
        identity = media.identity or self._dataset.store.identity(media.key, media.stamp)
        return Header(self._reader.probe(media), None if identity == media.stamp else identity)

    def _cut(
        self,
        clip: Listed,
        start: float,
        header: Header,
        text: str | Rejected,
        shown: Header | Rejected | None,
    ) -> Iterator[Sample]:
        data, media, picture = self._data, _identified(clip.media, header), None
        if isinstance(text, Rejected):
            raise Rejected(f"has a caption file that {text}" if str(text) == NO_FILE else str(text))
        if clip.picture and shown:
            if isinstance(shown, Rejected):
                raise Rejected(f"has a picture, {clip.picture.path}, that {shown}")
            picture = _identified(clip.picture, shown)
        caption = captions.finish(text, clip.caption_place, data)
        if (data.window_seconds or self._dataset.is_one_video) and not (clip.is_window or picture):
            windows = self._buckets.windows(header.footage, data.window_seconds)
        else:
            windows = [(start, self._buckets.choose(header.footage, start))]
        slow, text_key = (header.footage.rate or data.fps) < 0.99 * data.fps, self._keys.text(caption)
        for at, bucket in windows:
            self._counts["fallback_captions"] += not text
            self._counts["clips_with_repeated_frames"] += slow and bucket.frames > 1
            key = self._keys.latent(media, at, picture, bucket)
            yield Sample(
                media, at, picture, caption, bucket.frames, bucket.height, bucket.width, key, text_key
            )

    def _count_truncated(self, samples: list[Sample]) -> int:
        folders = partial(small_component_folder, self._pod, self._run)
        pipeline = cache(
            lambda: assemble(self._family, folders, {"tokenizer": torch.float32}, torch.device("cpu"))
        )
        lengths = self._memo.map(
            lambda sample: self._family.count_tokens(pipeline(), sample.caption),
            samples,
            topic=f"lengths-{self._run.scheme().texts}",
            key=lambda sample: sample.text_key.rpartition("/")[2][:32],
            returns=int,
            at_once=1,
        )
        for length in lengths:
            if isinstance(length, Rejected):  # Only the tokenizer's own files can be at fault.
                raise UserError(str(length))
        return sum(isinstance(length, int) and length > self._data.text_tokens for length in lengths)

    def _warnings(self, report: DatasetReport) -> Iterator[str]:
        for bucket in self._data.buckets:
            if trained_on := self._family.warning(bucket):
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
