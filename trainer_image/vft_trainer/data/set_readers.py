"""Finds the store that has one of a set's files, and keeps a reader for each store."""

import functools
from dataclasses import replace

from vft.spec.resolved_data import Data, DataSet
from vft.store import OpenStore
from vft_trainer.data.source import mask_folder, mask_root, media_root
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.reader import MediaReader


class SetReaders:
    def __init__(self, data: Data, open_store: OpenStore) -> None:
        self._reader_at = functools.cache(
            lambda root, fps: MediaReader(open_store(root), fps or data.fps, data.decode_timeout_seconds)
        )

    def locate(self, data: DataSet, media: Media, fps: float | None = None) -> tuple[MediaReader, Media]:
        """The reader of the store that has one of a set's files, and the file with its key there.

        The reader takes frames at `data.fps`, unless another rate is given.
        """
        if not media.key.startswith("../"):
            return self._reader_at(media_root(data), fps), media
        key = media.key.removeprefix(f"{mask_folder(data)}/")
        return self._reader_at(mask_root(data), fps), replace(media, key=key)
