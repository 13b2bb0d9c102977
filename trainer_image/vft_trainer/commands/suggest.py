"""For `vft init`: the `data` settings that suit a model and some of its footage."""

import heapq
import math
import statistics
from dataclasses import replace

from vft.common.errors import UserError
from vft.launch.job_template import Suggestion
from vft.spec import Spec
from vft.spec.resolved import resolve, with_gpus
from vft_trainer.decoding.media_info import MediaInfo, frames_within
from vft_trainer.families import family_of
from vft_trainer.families.limits import Limits
from vft_trainer.planning.resolve import family_defaults, pin_model
from vft_trainer.runtime.hashing import seed_for
from vft_trainer.runtime.progress import ProgressReporter
from vft_trainer.runtime.workspace import local_workspace
from vft_trainer.scanning.set_files import SetFiles
from vft_trainer.scanning.survey import survey

_CLIPS_OPENED = 200
_SHORTEST_SHARE = 0.03
"""So many of the videos may be too short for every length, which `maxRejectedPercent` allows."""
_SIDE_STEP = 8


def run(job: Spec) -> Suggestion:
    written = with_gpus(job, 1)
    with local_workspace(written.storage, patient=False) as workspace:
        scratch = workspace.scratch
        family = family_of(pin_model(written.model, workspace.open_store, scratch))
        spec = resolve(written, family_defaults(written, family.limits.defaults))
        spec = spec.but(storage=spec.storage.but(cache=f"{scratch}/cache"))  # It leaves nothing behind.
        files = SetFiles(spec, spec.data.all_sets[0], family, replace(workspace, progress=ProgressReporter()))
        some = heapq.nsmallest(
            _CLIPS_OPENED, files.list_clips()[1], key=lambda clip: seed_for(clip.media.path)
        )
        clips = list(survey(files, some).elements())
    if not clips:
        raise UserError(f"none of the clips in {spec.data.source} can be read")
    return suggestion_for(clips, family.limits)


def suggestion_for(clips: list[MediaInfo], limits: Limits) -> Suggestion:
    """The model's own size and length, or less where the footage has less."""
    native = limits.defaults.bucket
    fps = limits.defaults.fps
    area = min(
        statistics.median_low(clip.width * clip.height for clip in clips), native.height * native.width
    )
    seconds = sorted(clip.seconds for clip in clips if clip.seconds and not clip.still)
    valid = {
        limits.nearest_bucket(native.but(frames=frames)).frames for frames in range(2, native.frames + 1)
    }
    lengths = set()
    for share in (_SHORTEST_SHARE, 0.5, 0.75) if seconds else ():
        available = frames_within(seconds[int(share * len(seconds))], fps)
        lengths.add(max((frames for frames in valid if frames <= available and frames > 1), default=0))
    frames = sorted(lengths - {0}) or [native.frames]
    return Suggestion(
        resolution=max(round(math.sqrt(area) / _SIDE_STEP), 1) * _SIDE_STEP,
        frames=frames,
        has_long_videos=native.frames > 1 and sum(seconds) > 2 * len(seconds) * frames[-1] / fps,
    )
