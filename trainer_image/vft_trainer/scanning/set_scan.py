"""Makes one set's examples, with their windows, buckets and cache keys."""

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from vft.common.prefetch import prefetched
from vft.runs.cache_scheme import LOSS_MASK
from vft.runs.dataset_report import Problem, SetReport
from vft_trainer.cache.analyses import FileToAnalyze, may_need_analysis
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.data.buckets import Buckets
from vft_trainer.data.example import Example, path_at
from vft_trainer.decoding.analysis import Analysis
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.families.tasks.base import AUDIO
from vft_trainer.scanning.accounting import NO_FILE
from vft_trainer.scanning.captions import NoCaption, final_captions, without_marks
from vft_trainer.scanning.conditions import ClipSound, ListedConditions, pictured, sound_file
from vft_trainer.scanning.copied_references import CopiedReferences
from vft_trainer.scanning.layouts.files import Listed
from vft_trainer.scanning.losses import Losses
from vft_trainer.scanning.pairs import Pairs
from vft_trainer.scanning.preparation import TO_BE_GENERATED, Preparation
from vft_trainer.scanning.segments import Span, span_of
from vft_trainer.scanning.set_files import Header, SetFiles, SoundHeader
from vft_trainer.scanning.window_choice import KeptWindow, WindowChoice

_ANALYSES_AHEAD = 16


@dataclass(frozen=True, slots=True)
class Found:
    number: int
    clip: Listed
    header: Header | Rejected
    condition_headers: list[Header | Rejected]
    sound_header: SoundHeader | Rejected | None
    """None if the model has no sound."""


@dataclass
class SetScan:
    files: SetFiles
    index: int
    buckets: Buckets
    keys: CacheKeys
    groups: dict[str, str]
    """A name for each content that any set has met, so that copies share one."""
    preparation: Preparation
    earlier_windows: Iterable[KeptWindow]

    def __post_init__(self) -> None:
        self._data = self.files.data
        dataset = self.files.dataset
        self._seconds: dict[str, float] = {}
        self.notes = dataset.notes
        self.layout, self._clips, self.problems = self.files.list_clips()
        self.has_masks = any(role.name == LOSS_MASK for clip in self._clips for role, _ in clip.conditions)
        self._pairs = Pairs(self.files, self._clips, self.buckets, self.keys, self.groups)
        self._copied_references = CopiedReferences(self.files, self._clips, self.buckets.fps)
        self._losses = Losses()
        self._losses.add_unmeasured(self.problems)
        mode = self._data.windows or ("all" if self._data.window_seconds or dataset.is_one_video else "first")
        self._choice = WindowChoice(
            self._data, self.buckets, mode, dataset.measured_filters, dataset.store.url()
        )
        self._choice.compare_with(self.earlier_windows, self._clips)
        self.kept_windows = self._choice.kept
        self.left_out = self._choice.left_out
        self.fallback_captions = 0
        self.clips_with_repeated_frames = 0

    def examples(self) -> Iterator[Example]:
        """Yields them all, and lets go of each listed clip to make room for them."""
        lacking = self._read_caption_files()
        for found, analysis in self._with_analyses(self._with_headers()):
            clip, header = found.clip, found.header
            text = lacking[found.number] if isinstance(clip.caption, Media) else clip.caption
            span = None
            try:
                if isinstance(header, Rejected):
                    raise Rejected(str(header))
                span = span_of(clip.segment, header.footage)
                span = self._pairs.common_span(clip, header, span)
                if isinstance(text, Rejected):
                    raise Rejected(f"has a caption file that {text}" if str(text) == NO_FILE else str(text))
                if isinstance(analysis, Rejected):
                    raise Rejected(str(analysis))
                yield from self._examples_of(found, span, header, text, analysis)
            except Rejected as rejection:
                self._reject(clip, header, span, rejection)

    def _with_headers(self) -> Iterator[Found]:
        """Takes the clips out of their list, one at a time."""
        files, clips = self.files, self._clips

        def without_masks(clip: Listed) -> list[Media]:
            return [clip.media, *(media for role, media in pictured(clip) if not role.is_mask)]

        headers = files.headers([media for clip in clips for media in without_masks(clip)])
        masks = files.mask_headers(
            [media for clip in clips for role, media in clip.conditions if role.is_mask]
        )
        with_sound = clips if any(role.name == AUDIO for role in files.dataset.roles) else []
        sounds = files.sound_headers(
            [(sound_file(clip) or clip.media, bool(sound_file(clip))) for clip in with_sound]
        )
        for waiting in (clips, headers, masks, sounds):
            waiting.reverse()

        def taken(number: int) -> Found:
            clip, header = clips.pop(), headers.pop()
            of_conditions = [(masks if role.is_mask else headers).pop() for role, _ in pictured(clip)]
            return Found(number, clip, header, of_conditions, sounds.pop() if sounds else None)

        return map(taken, range(len(clips)))

    def _reject(self, clip: Listed, header: Header | Rejected, span: Span | None, why: Rejected) -> None:
        problem = Problem(
            path_at(clip.media, span.start if span else 0),
            str(why),
            "noCaption" if isinstance(why, NoCaption) else None,
        )
        self.problems.append(problem)
        if isinstance(header, Rejected):
            self._losses.add_unmeasured([problem])
            return
        windows = self._choice.count_by_length(clip, span) if span else 1
        seconds = header.footage.seconds if any(bucket.frames > 1 for bucket in self.buckets) else None
        self._losses.add_rejected(header.content_of(clip.media), windows, seconds or 0)

    def _read_caption_files(self) -> dict[int, str | Rejected]:
        """Puts each caption in its file's place. Gives the empty and rejected ones, whose files are named."""
        clips = self._clips
        texts = iter(self.files.captions([clip.caption for clip in clips if isinstance(clip.caption, Media)]))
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
        losses = self._losses
        rejected_seconds = sum(
            seconds
            for content, seconds in losses.seconds_by_content.items()
            if self.groups.get(content) not in self._seconds
        )
        unmeasured = (self._data.place(path) not in self._seconds for path in losses.unmeasured_paths())
        return SetReport(
            name=self._data.name,
            source=self._data.source,
            layout=self.layout,
            filtered_out=self.files.dataset.filtered_out,
            left_out=len(self.left_out),
            further_missing_windows=losses.further_windows(missing=True),
            further_rejected_windows=losses.further_windows(missing=False),
            footage_seconds=round(sum(self._seconds.values()) + rejected_seconds, 3),
            rejected_seconds=round(rejected_seconds, 3),
            videos_of_unknown_length=sum(unmeasured),
        )

    def _with_analyses(self, clips: Iterator[Found]) -> Iterator[tuple[Found, Analysis | Rejected | None]]:
        """Reads them ahead. It keeps only the last few, for a film's further segments: each is large."""
        find = functools.lru_cache(_ANALYSES_AHEAD)(self.preparation.analyses.find)

        def analysis(found: Found) -> tuple[Found, Analysis | Rejected | None]:
            if isinstance(found.header, Rejected) or not self._choice.needs_analysis(found.clip):
                return found, None
            return found, find(found.header.applied_to(found.clip.media))

        if may_need_analysis(self._data):
            return prefetched(analysis, clips, ahead=_ANALYSES_AHEAD)
        return ((clip, None) for clip in clips)

    def _examples_of(
        self, found: Found, span: Span, header: Header, text: str, analysis: Analysis | None
    ) -> Iterator[Example]:
        data = self._data
        clip = found.clip
        media = header.applied_to(clip.media)
        content = header.content_of(clip.media)
        is_generated = not text and self.files.dataset.has_captioner
        texts = [""] if is_generated else final_captions(text, clip.caption_place, data)
        texts = [without_marks(text, data, self.files.run_trigger_word, media.path) for text in texts]
        listed = ListedConditions(clip, found.condition_headers, header.footage, self.files.dataset.roles)
        self._copied_references.check(clip)
        sound = ClipSound(clip, found.sound_header, span, header.footage) if found.sound_header else None
        if not analysis and self._choice.needs_analysis(clip):
            self.buckets.choose(span.info, span.start)  # What is too short need not be analyzed.
            self.preparation.ask_for_analysis(
                FileToAnalyze(set_index=self.index, media=media, info=header.footage)
            )
            return
        left_out_before = len(self.left_out)
        windows = self._choice.of(clip, span, content, analysis)
        captions = "\n".join(texts) or None
        self.left_out[left_out_before:] = [
            replace(out, captions=captions) for out in self.left_out[left_out_before:]
        ]
        for last in windows[-1:]:
            listed.check_against(last.start, last.bucket, self.buckets.fps)
        if span.remark:
            self.notes.warn(media.path, span.remark)
        if clip.window and any(window.bucket != clip.window.bucket for window in windows):
            self.notes.warn(
                media.path, "has a window_shape that is none of the run's buckets, and gets another"
            )
        group = self.groups.setdefault(content, (clip.window and clip.window.group) or data.place(media.path))
        if header.footage.seconds and (not windows or windows[0].bucket.frames > 1):
            self._seconds[group] = header.footage.seconds
        if not header.footage.still:
            self._losses.add_usable_video(len(windows) + len(self.left_out) - left_out_before)
        is_slow = (header.footage.rate or math.inf) < 0.99 * self.buckets.fps
        for window in windows:
            self.fallback_captions += not (text or is_generated)
            self.clips_with_repeated_frames += is_slow and window.bucket.frames > 1
            target = self.keys.target(media, window.start, window.bucket, window.crop)
            given = listed.in_bucket(window.bucket)
            if sound:
                given[AUDIO] = sound.in_window(window.start, window.bucket, self.buckets.fps)
            conditions = self.keys.conditions(target, given)
            first, *more = (self.keys.caption(text, conditions) for text in texts)
            yield Example(
                target,
                first.text,
                TO_BE_GENERATED if is_generated else first.key,
                conditions,
                group,
                weight=data.loss_weight if clip.weight == 1 else data.loss_weight * clip.weight,
                set_index=self.index,
                repeats=data.repeats * clip.repeats,
                other_captions=tuple(more),
                random_window_of=found.number if self._choice.mode == "random" and len(windows) > 1 else None,
                duplicates=(clip.window and clip.window.duplicates) or str(window.appearance or "") or None,
                has_mirror=data.mirror,
                rejected=self._pairs.rejected_clip(clip, target, given),
            )
