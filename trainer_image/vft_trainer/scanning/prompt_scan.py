"""Scans a set for distillation, which needs no clips: prompts will do, with first frames where the task does.

A prompt's example has a blank clip as its target. That is encoded once for each bucket, and gives the
student's latents their shape, so no later stage needs to tell such an example from another.
"""

from collections.abc import Iterator, Mapping

from vft.runs.cache_scheme import FIRST_FRAME, LOSS_MASK
from vft.runs.dataset_report import Problem
from vft.spec import Bucket
from vft_trainer.data.example import Condition, Example
from vft_trainer.decoding.analysis import Analysis
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Rejected
from vft_trainer.families.tasks.base import GIVEN_VIDEO
from vft_trainer.runtime.hashing import seed_for
from vft_trainer.scanning import columns
from vft_trainer.scanning.captions import final_captions, without_marks
from vft_trainer.scanning.conditions import ListedConditions
from vft_trainer.scanning.layouts.files import Listed
from vft_trainer.scanning.segments import Span
from vft_trainer.scanning.set_files import Header
from vft_trainer.scanning.set_scan import Found, SetScan


class PromptScan(SetScan):
    """Videos are scanned as in any run. Where the task starts from a picture, a listed one is that frame."""

    def examples(self) -> Iterator[Example]:
        if self.has_masks:
            self.notes.warn(self._data.source, "has loss masks, which are unused: a student sees no clip")
        prompts = [clip for clip in self._clips if clip.media.is_blank]
        self._clips = [clip for clip in self._clips if not clip.media.is_blank]
        shapes = [bucket for bucket in self._data.buckets if bucket.frames > 1] or self._data.buckets
        for prompt in prompts:
            assert isinstance(prompt.caption, str)
            bucket = shapes[seed_for(prompt.caption) % len(shapes)]
            try:
                yield self._example(prompt, prompt.caption, bucket, {})
            except Rejected as rejection:
                self.problems.append(Problem(prompt.media.path, str(rejection)))
        yield from super().examples()

    def _examples_of(
        self, found: Found, span: Span, header: Header, text: str, analysis: Analysis | None
    ) -> Iterator[Example]:
        clip, picture, roles = found.clip, header.footage, self.files.dataset.roles
        if not (picture.still and any(role.kind == FIRST_FRAME for role in roles)):
            yield from super()._examples_of(found, span, header, text, analysis)
            return
        if self._data.derives_buckets:
            raise Rejected("is a first frame, which does not tell its video's length; set data.buckets")
        bucket = self.buckets.choose(MediaInfo(picture.width, picture.height))
        listed = ListedConditions(clip, found.condition_headers, picture, roles).in_bucket(bucket)
        given = {FIRST_FRAME: Condition(header.applied_to(clip.media), "")} | listed
        given.pop(LOSS_MASK, None)
        yield self._example(clip, text, bucket, given)

    def _example(self, clip: Listed, text: str, bucket: Bucket, given: Mapping[str, Condition]) -> Example:
        data = self._data
        for role in self.files.dataset.roles:
            if role.is_needed_by_prompts and role.name not in given:
                if role.kind == GIVEN_VIDEO:
                    raise Rejected("has no video to continue; list clips in place of prompts")
                column = "first_frame" if role.kind == FIRST_FRAME else columns.CONDITIONS[role.kind][0]
                remedy = (
                    "list clips, each with one" if role.is_video else f"list one in a table's column {column}"
                )
                raise Rejected(f"has no {role.noun}; {remedy}")
        if not text and data.fallback_caption is None:
            raise Rejected(f"has no prompt; write one in {clip.caption_place}, or set data.fallbackCaption")
        self.fallback_captions += not text
        path = clip.media.path
        target = self.keys.target(Media.blank(path), 0, bucket)
        conditions = self.keys.conditions(target, given)
        first, *others = (
            self.keys.caption(without_marks(caption, data, self.files.run_trigger_word, path), conditions)
            for caption in final_captions(text, clip.caption_place, data)
        )
        return Example(
            target,
            first.text,
            first.key,
            conditions,
            data.place(path),
            weight=data.loss_weight * clip.weight,
            set_index=self.index,
            repeats=data.repeats * clip.repeats,
            other_captions=tuple(others),
            has_mirror=bool(data.mirror and given),
        )
