"""The model that an export was trained from, on this machine."""

from pathlib import Path

from vft.spec import Storage
from vft.spec.model import Model
from vft.store import open_store
from vft_trainer.families import family_of
from vft_trainer.models.pin import files_of, pin
from vft_trainer.models.sources import HubSource, Source, StoredSource, is_hub_id


class Base:
    def __init__(self, model: Model, storage: Storage | None, scratch: Path) -> None:
        self._scratch = scratch
        self._source: Source = (
            HubSource.at_revision(model, scratch)
            if is_hub_id(model.source)
            else StoredSource(open_store(model.source, storage, patient=False), hashed=False)
        )
        self._pinned = pin(self._source, model)
        self.family = family_of(self._pinned)

    def folder(self, component: str) -> Path:
        folder = self._scratch / component
        folder.mkdir()
        for file in files_of(self._pinned, [component]):
            self._source.place(file.path, self._scratch / file.path)
        return folder
