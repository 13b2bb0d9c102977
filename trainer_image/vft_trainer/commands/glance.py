"""For `vft init`: a look at some of a set's clips, for which a huge set is listed only in part."""

import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from vft.common.grouping import grouped
from vft.spec.resolved import ResolvedSpec
from vft.spec.resolved_data import DataSet
from vft_trainer.data.source import media_root, split_source
from vft_trainer.decoding.media import PICTURES, VIDEOS, Media, extension
from vft_trainer.decoding.media_info import MediaInfo, Rejected
from vft_trainer.families import Family
from vft_trainer.families.tasks.base import Role
from vft_trainer.runtime.hashing import seed_for
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.scanning.captions import final_captions
from vft_trainer.scanning.layouts.files import Listed
from vft_trainer.scanning.layouts.paths import stem_of
from vft_trainer.scanning.set_files import SetFiles
from vft_trainer.scanning.survey import survey

CLIPS_OPENED = 200
MOST_FILES = 20_000
"""The listing of a source ends after so many files."""
_MOST_SHARDS = 32
_SHARDS_OPENED = 2
_SMALL_INDEX_BYTES = 1 << 20


@dataclass(frozen=True)
class Listing:
    files: SetFiles
    clips: Sequence[Listed]
    count: int
    """The clips that the source has. Of a source that was listed in part, it has about so many or more."""
    is_whole: bool = True
    is_sidecars: bool = False
    unusable: Sequence[str] = ()
    """The paths that the source lists and that are no usable clips."""


@dataclass(frozen=True)
class Glance:
    listing: Listing
    footage: Sequence[MediaInfo]
    """The sizes and lengths of the clips that were opened and could be read."""
    captions: Sequence[tuple[Listed, str | None]]
    """Each clip that was opened, with its first caption as it is written."""
    unreadable: Sequence[str]
    """The paths of the clips that were opened and could not be read."""

    @property
    def seconds(self) -> list[float]:
        """The lengths of the videos, from the shortest."""
        return sorted(info.seconds for info in self.footage if info.seconds and not info.still)


def list_set(
    spec: ResolvedSpec,
    data: DataSet,
    family: Family,
    workspace: Workspace,
    further_roles: Sequence[Role] = (),
) -> Listing:
    """Lists a set as the scan does. Of a huge one it takes some of the first files, and reads no index."""
    entries = () if _names_few_clips(data, workspace) else workspace.open_store(media_root(data)).list()
    listed = (Media.of(entry) for entry in entries if "/." not in f"/{entry.key}")
    visible = list(itertools.islice(listed, MOST_FILES + 1))
    shards = [media for media in visible if extension(media.key) == ".tar"]
    if len(visible) <= MOST_FILES and len(shards) <= _MOST_SHARDS:
        files = SetFiles(spec, data, family, workspace, further_roles)
        layout, clips, problems = files.list_clips()
        unusable = [problem.path for problem in problems]
        return Listing(files, clips, len(clips), is_sidecars=layout == "sidecars", unusable=unusable)
    stems = {stem_of(media.key) for media in visible if extension(media.key) in VIDEOS | PICTURES}
    has_shards = len(shards) > _MOST_SHARDS
    some = set(heapq.nsmallest(CLIPS_OPENED, stems, key=seed_for))
    kept = shards[:_SHARDS_OPENED] if has_shards else [file for file in visible if stem_of(file.key) in some]
    plain = data.but(
        source=media_root(data),
        layout="webdataset" if has_shards else "sidecars",
        video_root=None,
        strip_prefix=None,
        masks=False,
        mask_folder=None,
    )
    files = SetFiles(spec, plain, family, workspace, further_roles)
    files.dataset.files = {media.key: media for media in kept}
    clips = files.list_clips()[1]
    count = len(clips) * len(shards) // _SHARDS_OPENED if has_shards else len(stems)
    return Listing(files, clips, count, is_whole=False)


def _names_few_clips(data: DataSet, workspace: Workspace) -> bool:
    """Whether the source is one video, one shard or a small index. The files beside it say nothing of it."""
    folder, name = split_source(data.source)
    if not name:
        return False
    is_index = extension(name) not in {*VIDEOS, ".tar"}
    return not is_index or workspace.open_store(folder).stat(name).size <= _SMALL_INDEX_BYTES


def by_folder(listing: Listing) -> dict[str, Listing]:
    """The parts of a listing in each folder at its top, or nothing unless each can stand alone as a set."""

    def folder_of(media: Media) -> str:
        return media.key.partition("/")[0] if "/" in media.key else ""

    parts = grouped(listing.clips, lambda clip: folder_of(clip.media))
    has_files_elsewhere = any(
        folder_of(file) != folder_of(clip.media)
        for clip in listing.clips
        for file in (clip.caption, *(media for _, media in clip.conditions))
        if isinstance(file, Media)
    )
    if not listing.is_sidecars or "" in parts or has_files_elsewhere:
        return {}
    unusable = grouped(listing.unusable, lambda path: path.partition("/")[0])
    return {
        folder: Listing(listing.files, clips, len(clips), unusable=unusable.get(folder, ()))
        for folder, clips in parts.items()
    }


def glance_at(listing: Listing, most: int) -> Glance:
    """Opens at most so many clips, and the same ones every time."""
    files = listing.files
    some = heapq.nsmallest(most, listing.clips, key=lambda clip: seed_for(clip.media.path))
    caption_files = [clip.caption for clip in some if isinstance(clip.caption, Media)]
    texts = dict(zip(caption_files, files.captions(caption_files), strict=True))
    as_written = files.data.but(trigger_word=None)

    def caption(clip: Listed) -> str | None:
        text = texts[clip.caption] if isinstance(clip.caption, Media) else clip.caption
        if isinstance(text, Rejected) or not text:
            return None
        return final_captions(text, clip.caption_place, as_written.but(fallback_caption=""))[0] or None

    footage = list(survey(files, some).elements())
    headers = zip(some, files.headers([clip.media for clip in some]), strict=True)
    unreadable = [clip.media.path for clip, header in headers if isinstance(header, Rejected)]
    return Glance(listing, footage, [(clip, caption(clip)) for clip in some], unreadable)
