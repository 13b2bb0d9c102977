"""One step's samples in a run's output, as several pods fill its grid at once."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from vft.runs import paths, record_files
from vft.runs.manifests import RenderedSample, SamplesManifest
from vft.spec.rendering import Rendering
from vft.store import Store
from vft_trainer.outputs.sample_folder import SampleFiles, SampleFolder
from vft_trainer.outputs.sample_grid import Cell, with_keys

_MOVED = "moved-"


class StepSamples:
    """A file's name is its place in the grid. When the prompts change places, samples are copied along."""

    def __init__(self, output: Store, step: int, cells: Sequence[Cell], rendering: Rendering) -> None:
        self.step = step
        self.cells = cells
        self._output = output
        self._rendering = rendering
        self._folder = SampleFolder(output, paths.samples(step))
        self._manifest_key = f"{paths.samples(step)}/{paths.MANIFEST}"
        self._present: dict[str, RenderedSample] = {}

    def is_committed(self) -> bool:
        """Whether the manifest lists exactly the grid, under today's settings, and its files are there."""
        samples, has_same_settings = self._listed()
        listed = [(sample.key, sample.prompt) for sample in samples]
        if not has_same_settings or listed != [(cell.key, cell.prompt) for cell in self.cells]:
            return False
        folder = self._folder.folder
        files = {f"{folder}/{sample.file.path}" for sample in samples if sample.file}
        return files <= {entry.key for entry in self._output.list(folder)}

    def lacking(self) -> list[Cell]:
        """The cells that have neither their sample nor a failure of it."""
        self._present = self._folder.samples()
        for sample in self._listed()[0]:  # A manifest may be all that tells of its samples.
            if sample.file and (name := PurePosixPath(sample.file.path).stem) not in self._present:
                self._folder.write_record(name, sample, replace=False)
                if self._folder.read(name, sample.key):
                    self._present[name] = sample
        keys = {name: sample.key for name, sample in self._present.items()}
        return [cell for cell in self.cells if keys.get(cell.name) != cell.key]

    def find(self, cell: Cell) -> SampleFiles | None:
        """The cell's sample, if it was rendered for another place in the grid."""
        names = [name for name, sample in self._present.items() if sample.key == cell.key]
        found = (self._folder.read(name, cell.key) for name in (*names, _MOVED + cell.key))
        return next(filter(None, found), None)

    def add(self, cell: Cell, files: SampleFiles) -> None:
        self._make_way(cell.name)
        self._present[cell.name] = self._folder.write(cell.name, cell.prompt, cell.key, files)

    def add_failure(self, cell: Cell, problem: str) -> None:
        self._make_way(cell.name)
        self._folder.write_record(
            cell.name, RenderedSample(prompt=cell.prompt, key=cell.key, problem=problem)
        )

    def commit_if_complete(self) -> bool:
        """Writes the manifest once no cell lacks its sample. Pods that do so at once write the same."""
        if self.lacking():
            return False
        samples = [self._present[cell.name].but(prompt=cell.prompt) for cell in self.cells]
        manifest = SamplesManifest(step=self.step, rendering=self._rendering, samples=samples)
        self._output.write(self._manifest_key, record_files.to_json(manifest))
        names, keys = {cell.name for cell in self.cells}, {sample.key for sample in samples if sample.file}
        for name, sample in self._present.items():
            has_moved = name not in names and sample.key in keys
            if has_moved or name.startswith(_MOVED):
                self._folder.delete(name, sample)
        return True

    def _listed(self) -> tuple[list[RenderedSample], bool]:
        """The manifest's samples, and whether it has today's settings."""
        manifest = record_files.find_intact(self._output, self._manifest_key, SamplesManifest)
        if manifest and manifest.rendering.pipeline_settings == self._rendering.pipeline_settings:
            return with_keys(manifest.samples, self.cells), True
        return manifest.samples if manifest else [], False

    def _make_way(self, name: str) -> None:
        """Removes the sample that has this name, and keeps a copy if another cell needs it."""
        if (earlier := self._present.pop(name, None)) is None:
            return
        is_needed = any(cell.key == earlier.key for cell in self.cells)
        if is_needed and (files := self._folder.read(name, earlier.key)):
            self._folder.write(f"{_MOVED}{earlier.key}", earlier.prompt, earlier.key, files)
        self._output.delete(self._manifest_key)  # It must not vouch for a file that is about to go.
        self._folder.delete(name, earlier)
