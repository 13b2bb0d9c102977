"""The WebDataset layout: in a tar file, `KEY.mp4` has its caption in `KEY.txt` or `KEY.json`."""

import collections
import posixpath
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from vft.errors import UserError
from vft.ranges import ranged_file
from vft.runfiles import Problem
from vft.store import Store
from vft_trainer.decoding.media import PICTURES, VIDEOS, Media, extension
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.scanning.layouts.files import (
    Dataset,
    Listed,
    caption_endings,
    escape_surrogates,
    normalised_path,
)
from vft_trainer.scanning.scan_cache import ScanCache


@dataclass(frozen=True)
class _Contents:
    identity: str
    members: list[tuple[str, int, int]]
    """Name, offset and size."""


def read(dataset: Dataset, scan_cache: ScanCache) -> Iterator[Listed | Problem]:
    shards = [dataset.mark_used(file) for key, file in dataset.files.items() if extension(key) == ".tar"]
    walk = partial(_walk, dataset.store)
    found = scan_cache.map(walk, shards, topic="shards", key=lambda shard: shard.version, returns=_Contents)
    for shard, contents in zip(shards, found, strict=True):
        if isinstance(contents, Rejected):  # It cannot count as one clip: it may have held thousands.
            raise UserError(f"the shard {dataset.store.url(shard.key)} {contents}")
        groups = collections.defaultdict(list)
        for name, offset, size in contents.members:
            folder, base = posixpath.split(normalised_path(name))
            member = Media(shard.key, shard.stamp, size, contents.identity, name, offset)
            groups[folder, base.partition(".")[0]].append(member)
        for members in groups.values():
            yield from _clips(members, caption_endings(dataset.data))


def _clips(members: list[Media], endings: tuple[str, str]) -> Iterator[Listed]:
    def having(endings: set[str]) -> list[Media]:
        return [member for member in members if extension(member.member) in endings]

    def stem(member: Media) -> str:
        return posixpath.splitext(member.member)[0]

    clips = having(VIDEOS) or having(PICTURES)
    captions = [member for ending in endings for member in having({ending})]
    for clip in clips:
        # `a.1.mp4` and `a.2.mp4` share a key, and neither may take the other's caption.
        own = [each for each in captions if stem(each) == stem(clip)]
        shared = [each for each in captions if stem(each) not in map(stem, clips)]
        yield Listed(clip, (own or shared)[0] if own or shared else "")


def _walk(store: Store, shard: Media) -> _Contents:
    file = ranged_file(partial(store.read_range, shard.key, shard.stamp), shard.size)
    try:
        with tarfile.open(fileobj=file, mode="r:") as tar:
            members = [
                (escape_surrogates(posixpath.normpath(m.name)), m.offset_data, m.size)
                for m in tar
                if m.isreg()
            ]
            file.seek(tar.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes this for the end.
                raise tarfile.ReadError(f"it breaks off after {len(members)} files")
    except tarfile.TarError as error:
        raise Rejected(f"is damaged, compressed or not a tar file ({error}); replace or remove it") from error
    visible = [member for member in members if "/." not in f"/{member[0]}"]
    return _Contents(store.identity(shard.key, shard.stamp), visible)
