"""The WebDataset layout: in a tar file, `KEY.mp4` has its caption in `KEY.txt` or `KEY.json`."""

import posixpath
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from vft.common.errors import UserError
from vft.common.grouping import grouped
from vft.common.ranges import ranged_file
from vft.runs.dataset_report import Problem
from vft.store import Store
from vft_trainer.decoding.media import PICTURES, VIDEOS, Media, extension
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.scanning.captions import caption_endings
from vft_trainer.scanning.layouts.files import Dataset, Listed
from vft_trainer.scanning.layouts.notes import escape_surrogates
from vft_trainer.scanning.layouts.paths import normalised_path

_MOST_LINKS_IN_A_ROW = 8


@dataclass(frozen=True)
class _Contents:
    identity: str
    members: list[tuple[str, int, int]]
    """Name, offset and size, as unpacking would leave them."""
    broken_links: list[str]


def read(dataset: Dataset) -> Iterator[Listed | Problem]:
    shards = [dataset.mark_used(file) for key, file in dataset.files.items() if extension(key) == ".tar"]
    walk = partial(_walk, dataset.store)
    found = dataset.scan_cache.map(walk, shards, topic="shards-2", returns=_Contents)
    for shard, contents in zip(shards, found, strict=True):
        if isinstance(contents, Rejected):  # It cannot count as one clip: it may have held thousands.
            raise UserError(f"the shard {dataset.store.url(shard.key)} {contents}")
        endings = caption_endings(dataset.data)
        lost_captions = {}
        for name in contents.broken_links:
            if extension(name) in VIDEOS | PICTURES:
                yield Problem(f"{shard.key}/{name}", "is a link to no file of its shard")
            elif extension(name) in endings:
                lost_captions[_key(name)] = name
            else:
                dataset.notes.warn(f"{shard.key}/{name}", "is a link to no file of its shard")
        members = [
            Media(shard.key, shard.stamp, size, contents.identity, name, offset)
            for name, offset, size in contents.members
        ]
        companions = dataset.companions_among(members)
        others = (member for member in members if member not in companions.files)
        groups = grouped(others, lambda member: _key(member.member))
        clips = [
            Problem(clip.media.path, f"has a caption, {lost_captions[key]}, that is a link to no file")
            if key in lost_captions and not clip.caption
            else dataset.with_companions(clip, companions)
            for key, group in groups.items()
            for clip in _clips(group, endings)
        ]
        usable = (clip for clip in clips if isinstance(clip, Listed))
        used = {
            file for clip in usable for file in (clip.media, clip.caption, *dict(clip.conditions).values())
        }
        for member in (member for member in members if member not in used):
            dataset.notes.pass_over(member.path)
        yield from clips


def _clips(members: list[Media], endings: tuple[str, ...]) -> list[Listed]:
    """The clips among members whose names agree up to the first dot, such as `a.1.mp4` and `a.2.mp4`."""
    captions: dict[str, Media] = {}
    for ending in endings:
        for member in (member for member in members if extension(member.member) == ending):
            captions.setdefault(_stem(member), member)
    videos = [member for member in members if extension(member.member) in VIDEOS]
    # Beside a video, a picture is its thumbnail, unless it has a name and a caption of its own.
    named = captions.keys() - {stem for video in videos for stem in _shortened(_stem(video))}
    clips = videos + [
        member for member in members if member.is_picture and (not videos or _stem(member) in named)
    ]
    stems = set(map(_stem, clips))
    spare = {stem: caption for stem, caption in captions.items() if stem not in stems}
    # `a.caption.txt` may be for `a.left.mp4`. But `a.2.txt` is not for `a.1.mp4`, nor is one among pairs.
    unnumbered = (media for stem, media in spare.items() if not any(map(str.isdigit, stem.partition(".")[2])))
    shared = next(unnumbered, "") if len(spare) == len(captions) else ""

    def caption_of(stem: str) -> Media | str:
        return captions.get(stem) or next((spare[name] for name in _shortened(stem) if name in spare), shared)

    return [Listed(clip, caption_of(_stem(clip))) for clip in clips]


def _key(name: str) -> tuple[str, str]:
    """What the members of one sample share: their folder, and their name up to its first dot."""
    folder, base = posixpath.split(normalised_path(name))
    return folder, base.partition(".")[0]


def _stem(member: Media) -> str:
    return posixpath.splitext(posixpath.basename(normalised_path(member.member)))[0]


def _shortened(stem: str) -> Iterator[str]:
    """`a.b.c`, `a.b` and `a`."""
    while stem:
        yield stem
        stem = stem.rpartition(".")[0]


def _walk(store: Store, shard: Media) -> _Contents:
    file = ranged_file(partial(store.read_range, shard.key, shard.stamp), shard.size)
    places: dict[str, tuple[int, int] | str] = {}
    try:
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:  # One that was appended replaces an earlier one of its name.
                name = posixpath.normpath(member.name)
                if member.isreg():
                    places[name] = member.offset_data, member.size
                elif member.islnk():
                    target = posixpath.normpath(member.linkname)
                    places[name] = places.get(target, target)
                elif member.issym():
                    places[name] = posixpath.normpath(
                        posixpath.join(posixpath.dirname(name), member.linkname)
                    )
            file.seek(tar.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes this for the end.
                raise tarfile.ReadError(f"it breaks off after {len(places)} files")
    except tarfile.TarError as error:
        raise Rejected(f"is damaged, compressed or not a tar file ({error}); replace or remove it") from error
    contents = _Contents(store.identity(shard.key, shard.stamp), [], [])
    for name, place in places.items():
        if "/." in f"/{name}":
            continue
        for _ in range(_MOST_LINKS_IN_A_ROW):
            place = places.get(place, place) if isinstance(place, str) else place
        if isinstance(place, str):
            contents.broken_links.append(escape_surrogates(name))
        else:
            contents.members.append((escape_surrogates(name), *place))
    return contents
