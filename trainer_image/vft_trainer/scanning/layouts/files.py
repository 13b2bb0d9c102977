"""The files of a dataset, and finding the one that an index names."""

import contextlib
import functools
import posixpath
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vft.common.errors import UserError
from vft.common.grouping import grouped
from vft.runs.cache_scheme import LOSS_MASK
from vft.runs.dataset_report import Problem
from vft.spec.resolved import ResolvedSpec
from vft.spec.resolved_data import DataSet
from vft.store import Missing, Store, absolute
from vft.store.base import exists
from vft_trainer.cache.keys import scans_folder
from vft_trainer.data.source import mask_folder, mask_root, split_source
from vft_trainer.decoding.analysis import MEASURES
from vft_trainer.decoding.media import PICTURES, SOUNDS, VIDEOS, Media, extension
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.families import Family
from vft_trainer.families.tasks.base import REFERENCE, Role
from vft_trainer.methods import method_of
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.scanning.accounting import NO_FILE
from vft_trainer.scanning.columns import normalised_name
from vft_trainer.scanning.layouts.companions import MASK_SUFFIXES, Companions, find_companions
from vft_trainer.scanning.layouts.notes import Notes, escape_surrogates
from vft_trainer.scanning.layouts.own_output import own_output
from vft_trainer.scanning.layouts.paths import normalised_path, stem_of, stems_for
from vft_trainer.scanning.layouts.prepared import ListedWindow
from vft_trainer.scanning.scan_cache import ScanCache
from vft_trainer.scanning.segments import Segment

ENDINGS = (*sorted(VIDEOS), *sorted(PICTURES))
SOUND_ENDINGS = (*sorted(SOUNDS), *sorted(VIDEOS))
_INDEX = re.compile(
    r"\.(csv|tsv|jsonl|parquet)$|(^|/)((metadata|captions|dataset)\.json|(videos|images|prompts|captions)[^/]*\.txt)$",
    re.IGNORECASE,
)
"""Other JSON and text files are far more often about one clip."""
_ABSOLUTE = re.compile(r"/|~|[A-Za-z][\w+]*:/")


@dataclass(frozen=True, slots=True)
class Listed:
    """A clip whose file exists."""

    media: Media
    caption: str | Media
    """The clip's captions, one on each line, or the file that holds them."""
    index_place: str | None = None
    conditions: tuple[tuple[Role, Media], ...] = ()
    segment: Segment | None = None
    repeats: int = 1
    weight: float = 1.0
    window: ListedWindow | None = None
    inverted_kinds: tuple[str, ...] = ()
    """The kinds of its masks in which black marks what is learned."""
    rejected: Media | None = None
    """The clip to which it is preferred."""

    @property
    def caption_place(self) -> str:
        if isinstance(self.caption, Media):
            return self.caption.path
        return self.index_place or f"{posixpath.splitext(self.media.path)[0]}.txt"


class Dataset:
    """A dataset's files. An index's paths are looked up in a listing, so they cannot lead out of it."""

    def __init__(
        self,
        spec: ResolvedSpec,
        data: DataSet,
        family: Family,
        workspace: Workspace,
        further_roles: Sequence[Role] = (),
    ) -> None:
        """`further_roles` are looked for too, though the run's task does not have them."""
        open_store = workspace.open_store
        roles = (*further_roles, *method_of(family, spec.train).roles())
        self.data = data
        self.scan_cache = ScanCache(open_store(spec.storage.cache), scans_folder(data), workspace.progress)
        self.roles = [role for role in roles if data.masks or role.name != LOSS_MASK]
        """The roles whose files are used."""
        self._kinds = list(dict.fromkeys(role.kind for role in roles))
        self._open_store = open_store
        self._mask_folder = mask_folder(data)
        if posixpath.basename(self._mask_folder or "") in {".", ".."}:
            raise UserError(
                f"data.maskFolder {data.mask_folder} holds the clips themselves; name a folder of masks alone"
            )
        self._scratch = workspace.scratch
        self._output = absolute(spec.storage.output)
        """The URL of the run's own output, which may lie among the clips."""
        self._ours: dict[str, tuple[Media, str]] = {}
        """What our own commands left among the files, with what each is. Only an index can name these."""
        folder, self.named = split_source(data.source)
        self.index_store = open_store(folder)
        self.store = open_store(data.video_root) if data.video_root else self.index_store
        self.is_one_video = extension(self.named or "") in VIDEOS
        self.has_captioner = bool(spec.data.captioner)
        self.has_pairs = bool(spec.train.preference)
        self.needs_no_clips = bool(spec.train.distillation)
        self.is_for_ltx_2 = family.name == "ltx-2"
        self.measured_filters = [
            limits for limits in data.filters or () if normalised_name(limits.column) in MEASURES
        ]
        """The filters that apply to windows. A table takes away any whose column it has."""
        self.filtered_out = 0
        self.notes = Notes()
        self.remarks: dict[str, None] = {}
        """What the report says of how an index was read, where that is beyond doubt."""
        self._used: set[str] = set()

    @functools.cached_property
    def files(self) -> dict[str, Media]:
        if self.named and (self.is_one_video or extension(self.named) == ".tar"):
            found = {}
            stem, ending = posixpath.splitext(self.named)
            masks = [
                kept + suffix + mask_ending
                for kept in ("", ending)
                for suffix in MASK_SUFFIXES
                for mask_ending in (".png", ending)
            ]
            beside = [".txt", ".TXT", ".json", ".caption", *(masks if self.is_one_video else ())]
            for key in (self.named, *(stem + tail for tail in beside)):
                with contextlib.suppress(Missing):
                    found[key] = Media.of(self.store.stat(key))
            masks_elsewhere = self._in_mask_folder().items() if self.is_one_video else ()
            names = {name + suffix for name in stems_for(self.named) for suffix in ("", *MASK_SUFFIXES)}
            return found | {
                key: mask for key, mask in masks_elsewhere if posixpath.basename(stem_of(key)) in names
            }
        files, self._ours = self._list(self.store)
        if (self._mask_folder or "").startswith("../"):
            files |= self._in_mask_folder()
        return files

    @functools.cached_property
    def index_files(self) -> dict[str, Media]:
        return self.files if self.index_store is self.store else self._list(self.index_store)[0]

    @functools.cached_property
    def companions(self) -> Companions:
        return self.companions_among(self.files.values())

    def companions_among(self, files: Collection[Media]) -> Companions:
        return find_companions(files, self._kinds, self.data, self._mask_folder)

    def with_companions(self, clip: Listed, companions: Companions) -> Listed | Problem:
        """The clip with the files that lie beside it, of each kind for which its index names none."""
        if not (clip.caption or clip.index_place) and (reason := companions.stray_masks.get(clip.media)):
            return Problem(clip.media.path, reason)
        if not (found := companions.by_clip.get(clip.media.path)):
            return clip
        named = {role.kind for role, _ in clip.conditions}
        try:
            added = self.in_roles({kind: files for kind, files in found.items() if kind not in named})
        except Rejected as rejection:
            return Problem(clip.media.path, str(rejection))
        return replace(
            clip, conditions=clip.conditions + tuple((role, self.mark_used(file)) for role, file in added)
        )

    def in_roles(self, files: Mapping[str, Sequence[Media]]) -> tuple[tuple[Role, Media], ...]:
        """Gives the files of each kind their roles. References take theirs in turn."""
        references = [role for role in self.roles if role.is_reference]
        given = files.get(REFERENCE, ())
        if len(given) > len(references):
            raise Rejected(f"has {len(given)} reference pictures, and this model takes {len(references)}")
        others = (role for role in self.roles if not role.is_reference and files.get(role.kind))
        return (*((role, files[role.kind][0]) for role in others), *zip(references, given, strict=False))

    def find(self, written: str, index: str, endings: Sequence[str] = ENDINGS) -> Media | Problem:
        """The file that `index` means by a path, which may lack one of these endings."""
        path = written.strip().replace("\\", "/")
        base = "" if self.data.video_root else posixpath.dirname(index)
        for prefix, start in self._prefixes:
            if path.startswith(prefix):
                path = path.removeprefix(prefix)
                base = base if start is None else start
                break
        key = posixpath.normpath(posixpath.join(base, path))
        if _ABSOLUTE.match(path) or (key.partition("/")[0] == ".." and key not in self.files):
            remedy = "data.stripPrefix" if _ABSOLUTE.match(path) else "data.videoRoot"
            return Problem(
                escape_surrogates(written), f"lies outside the dataset, {self.store.url()}; set {remedy}"
            )
        # LightX2V and OpenVid-1M leave the clips' folder out of their paths.
        keys = [key, *(posixpath.join(base, inner, path) for inner in self._usual_folders)]
        if extension(key) not in endings:  # kohya's scripts leave that out too.
            keys += [path + ending for path in keys for ending in endings]
        for candidate in keys:
            alias = normalised_path(candidate)
            if media := self.files.get(candidate) or self.files.get(alias) or self._aliases.get(alias):
                return self.mark_used(media)
            if candidate in self._ours:
                return self.mark_used(self._ours[candidate][0])
        if extension(key) not in ENDINGS:
            for folder in (key for key in keys if key in self._frame_folders):
                return Media.of_frames(folder, map(self.mark_used, self._frame_folders[folder]))
        return Problem(escape_surrogates(key), NO_FILE)

    def mark_used(self, media: Media) -> Media:
        self._used.add(media.key)
        return media

    @contextlib.contextmanager
    def local_copy(self, index: str) -> Iterator[Path]:
        self._used.add(index)
        if not exists(self.index_store, index):
            raise UserError(f"data.source {self.index_store.url(index)} does not exist")
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            if not (path := self.index_store.local_path(index)):
                self.index_store.download(index, path := Path(folder, "index"))
            yield path

    def pass_over_as_ours(self, media: Media, noun: str) -> None:
        self._ours[media.key] = self.files.pop(media.key), noun

    def is_used(self, media: Media) -> bool:
        return media.key in self._used

    def close(self) -> None:
        """Frees the listing, and notes what in it was of no use."""
        for key in (key for key in self.files if key not in self._used):
            self.notes.pass_over(key)
        for key, (_, noun) in self._ours.items():
            if key not in self._used:
                self.notes.pass_over(key, ours=noun)
        self._ours = {}
        # An index that is named, and whose clips are elsewhere, may lie in a folder that cannot be listed.
        beside = self.files if self.named else self.index_files
        indexes = (key for key in beside if _INDEX.search(key))
        self.notes.unused_indexes = [escape_surrogates(key) for key in indexes if key not in self._used]
        self._used.clear()
        for listing in ("files", "index_files", "companions", "_aliases", "_frame_folders"):
            self.__dict__.pop(listing, None)

    @functools.cached_property
    def _prefixes(self) -> list[tuple[str, str | None]]:
        """What may be cut from a path's start, and where the rest then starts if not at the index."""
        strip = [self.data.strip_prefix.replace("\\", "/")] if self.data.strip_prefix else []
        return [*((f"{prefix.rstrip('/')}/", None) for prefix in strip), (f"{self.store.url()}/", "")]

    @functools.cached_property
    def _usual_folders(self) -> list[str]:
        return [name for name in ("video", "videos") if any(f"{name}/" in key for key in self.files)]

    @functools.cached_property
    def _aliases(self) -> dict[str, Media]:
        return {alias: media for key, media in self.files.items() if (alias := normalised_path(key)) != key}

    @functools.cached_property
    def _frame_folders(self) -> dict[str, list[Media]]:
        pictures = (media for media in self.files.values() if media.is_picture)
        return grouped(pictures, lambda media: posixpath.dirname(media.key))

    def _in_mask_folder(self) -> dict[str, Media]:
        """The videos and pictures in `data.maskFolder`, by their keys from the set's root."""
        entries = self._open_store(mask_root(self.data)).list() if self._mask_folder else ()
        masks = (
            replace(Media.of(entry), key=f"{self._mask_folder}/{entry.key}")
            for entry in sorted(entries, key=lambda entry: entry.key)
            if "/." not in f"/{entry.key}" and extension(entry.key) in ENDINGS
        )
        return {mask.key: mask for mask in masks}

    def _list(self, store: Store) -> tuple[dict[str, Media], dict[str, tuple[Media, str]]]:
        """The dataset's files, and apart from them our own."""
        # Hidden files include the ._clip.mp4 that macOS leaves beside each clip.
        listed = (Media.of(entry) for entry in store.list() if "/." not in f"/{entry.key}")
        files = {media.key: media for media in sorted(listed, key=lambda media: media.key)}
        ours = own_output(files, store, self._output)
        return files, {key: (files.pop(key), noun) for key, noun in ours.items()}
