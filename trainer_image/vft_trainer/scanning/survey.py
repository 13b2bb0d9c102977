"""A look at the shapes and lengths of a run's footage, before it has buckets."""

import collections
import contextlib
import math
from dataclasses import replace
from pathlib import Path

from vft.spec import Bucket
from vft.spec.resolved import ResolvedSpec
from vft.store import OpenStore
from vft_trainer.data.derived_buckets import Footage, derive_buckets
from vft_trainer.decoding.media_info import MediaInfo, Rejected
from vft_trainer.families import Family
from vft_trainer.runtime.hashing import seed_for
from vft_trainer.runtime.progress import ProgressReporter
from vft_trainer.scanning.segments import span_of
from vft_trainer.scanning.set_files import SetFiles


def buckets_from_footage(
    spec: ResolvedSpec, family: Family, open_store: OpenStore, scratch: Path, progress: ProgressReporter
) -> list[list[Bucket]]:
    """For each set, the buckets that its `resolutions` and `frames` stand for, if it has those."""
    native = family.limits.defaults.bucket
    sets = spec.data.all_sets
    footage = [
        Footage(
            each.resolutions or [math.sqrt(native.height * native.width)],
            each.frames or [native.frames],
            survey(SetFiles(spec, each, open_store, scratch, progress), family),
        )
        for each in sets
        if each.derives_buckets
    ]
    derived = iter(derive_buckets(footage, spec.data.fps, family.limits.nearest_bucket))
    return [next(derived) if each.derives_buckets else [] for each in sets]


def survey(files: SetFiles, family: Family, *, most: int | None = None) -> collections.Counter[MediaInfo]:
    """The usable clips by size and length. With `most`, only so many are opened."""
    _, clips, _ = files.list_clips(family.roles)
    if most:
        clips = sorted(clips, key=lambda clip: seed_for(clip.media.path))[:most]
    found = collections.Counter[MediaInfo]()
    for clip, header in zip(clips, files.headers([clip.media for clip in clips]), strict=True):
        if not isinstance(header, Rejected):
            with contextlib.suppress(Rejected):
                span = span_of(clip.segment, header.footage)
                seconds = span.info.seconds and span.info.seconds - span.start
                found[replace(span.info, seconds=seconds, rate=None)] += 1
    return found
