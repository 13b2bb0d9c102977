"""An export for use on this machine. It is what its manifest says, and nothing else that lies there."""

from dataclasses import dataclass
from pathlib import Path

from vft.common.errors import UserError
from vft.runs import paths, record_files
from vft.runs.manifests import ExportManifest, Recipe, StoredFile
from vft.runs.ownership import output_around
from vft.runs.run_record import Run
from vft.store import Store, open_store
from vft.store.base import sha256_of


@dataclass(frozen=True)
class LocalExport:
    folder: Path
    manifest: ExportManifest

    @classmethod
    def find(cls, folder: Path) -> "LocalExport | None":
        manifest = record_files.find(open_store(str(folder)), paths.MANIFEST, ExportManifest)
        if manifest is None:
            return None
        output = output_around(folder) if manifest.recipe.base_files is None else None
        run = record_files.find_intact(open_store(str(output)), paths.RUN, Run) if output else None
        return cls(folder, manifest.but(recipe=manifest.recipe.completed_from(run)))

    @property
    def recipe(self) -> Recipe:
        return self.manifest.recipe

    def lists(self, file: Path) -> bool:
        """Whether a file is one of the export's, under any name."""
        return sha256_of(file) in {listed.sha256 for listed in self.manifest.files}

    def verify(self) -> list[StoredFile]:
        """The files that diffusers loads. Raises if one is gone or has changed."""
        files = self.manifest.loaded_files
        for file in files:
            path = self.folder / file.path
            if not path.is_file():
                raise UserError(f"{path} does not exist, and its manifest lists it; fetch the export again")
            if sha256_of(path) != file.sha256:
                raise UserError(
                    f"{path} is not the file that its manifest lists; fetch the export into a new folder,"
                    " or to merge a LoRA of your own, name its file and give --base"
                )
        return files

    def linked_into(self, folder: Path) -> Path:
        """A new folder of only the verified files, for loaders that would take whatever they find."""
        for file in self.verify():
            link = folder / self.manifest.usual_path(file.path)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to((self.folder / file.path).absolute())
        return folder


@dataclass(frozen=True)
class StoredExport:
    """An export in a run's output, which is not fetched until it is needed."""

    output: Store
    folder: str
    manifest: ExportManifest

    @property
    def recipe(self) -> Recipe:
        return self.manifest.recipe

    def linked_into(self, folder: Path) -> Path:
        """A new folder of only the verified files, which are downloaded if they are not on this machine."""
        link_verified(self.manifest.loaded_files, self.output, self.folder, folder)
        return folder


def link_verified(files: list[StoredFile], store: Store, folder: str, target: Path) -> None:
    """Puts a store's files into `target`. Raises if one is gone or has changed."""
    for file in files:
        (target / file.path).parent.mkdir(parents=True, exist_ok=True)
        store.link_or_download(store.stat(f"{folder}/{file.path}").key, target / file.path)
        file.verify(store, folder, target / file.path)
