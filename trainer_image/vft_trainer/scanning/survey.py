"""A look at the shapes and lengths of a run's footage, before it has buckets."""

import collections
import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

from vft.spec.defaults import DataDefaults
from vft.spec.resolved import ResolvedSpec
from vft_trainer.data.derived_buckets import Footage, derive_buckets
from vft_trainer.decoding.media_info import MediaInfo, Rejected
from vft_trainer.families import Family
from vft_trainer.methods import method_of
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.scanning.layouts.files import Listed
from vft_trainer.scanning.pairs import shorter_span
from vft_trainer.scanning.segments import span_of
from vft_trainer.scanning.set_files import SetFiles


def defaults_from_footage(
    defaults: DataDefaults, spec: ResolvedSpec, family: Family, workspace: Workspace
) -> DataDefaults:
    """Adds each set's derived buckets to the defaults, and the most references that a clip has."""
    native = family.limits.defaults.bucket
    sets = spec.data.all_sets
    takes_references = any(role.is_reference for role in method_of(family, spec.train).roles())
    footage = []
    references = 0
    for data_set in (data for data in sets if data.derives_buckets or takes_references):
        files = SetFiles(spec, data_set, family, workspace)
        _, clips, _ = files.list_clips()
        references = max(
            [references, *(sum(role.is_reference for role, _ in clip.conditions) for clip in clips)]
        )
        if data_set.derives_buckets:
            resolutions: Sequence[float] = data_set.resolutions or [math.sqrt(native.height * native.width)]
            frames = data_set.frames or [native.frames]
            found = survey(files, [clip for clip in clips if not clip.window])
            if data_set.windows == "shots":  # A shot may be of any length.
                shorter = (
                    replace(info, seconds=count / spec.data.fps)
                    for info in found
                    for count in frames
                    if not info.still
                )
                found.update(set(shorter))
            listed = collections.Counter(clip.window.bucket for clip in clips if clip.window)
            footage.append(Footage(resolutions, frames, found, listed))
    if not footage:
        return defaults.but(references=references)
    derived = iter(derive_buckets(footage, spec.data.fps, family.limits.nearest_bucket))
    buckets = [next(derived) if data.derives_buckets else [] for data in sets]
    return defaults.but(references=references, derived_buckets=buckets)


def survey(files: SetFiles, clips: Sequence[Listed]) -> collections.Counter[MediaInfo]:
    """Counts the clips that can be read, by size and length."""
    found = collections.Counter[MediaInfo]()
    rejected = [clip.rejected for clip in clips if clip.rejected]
    rejected_headers = dict(zip(rejected, files.headers(rejected), strict=True))
    for clip, header in zip(clips, files.headers([clip.media for clip in clips]), strict=True):
        if not isinstance(header, Rejected):
            with contextlib.suppress(Rejected):
                span = span_of(clip.segment, header.footage)
                if clip.rejected and not isinstance(other := rejected_headers[clip.rejected], Rejected):
                    span = shorter_span(span, clip, other.footage)
                seconds = span.info.seconds and span.info.seconds - span.start
                found[replace(span.info, seconds=seconds, rate=None)] += 1
    return found
