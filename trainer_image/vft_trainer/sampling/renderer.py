"""Fills the cells of a step's grid: by copying what was rendered before, and else by rendering."""

import functools
import gc
import logging
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from vft.common.errors import Stale, Unavailable, UserError
from vft.common.formatting import first_line
from vft.runs import cache, paths
from vft.runs.manifests import ExportManifest, Recipe
from vft.runs.record_files import Damaged
from vft.runs.run_record import Run
from vft.spec.rendering import Rendering
from vft.store import Missing, Store
from vft_trainer.families import family_of
from vft_trainer.models.adapter_copies import read_adapters
from vft_trainer.models.lora_merging import FrozenLora
from vft_trainer.models.lora_pins import read_pinned_loras
from vft_trainer.models.pipelines import Folders
from vft_trainer.outputs.sample_folder import SampleFiles, SampleFolder
from vft_trainer.outputs.sample_grid import Cell, key_in_cache
from vft_trainer.outputs.step_samples import StepSamples
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.sampling import files
from vft_trainer.sampling.prompt_files import refuse_changed_files
from vft_trainer.sampling.prompts import prompt_conditions
from vft_trainer.sampling.sampler import Sampler

log = logging.getLogger(__name__)

_NOT_THE_PROMPTS_FAULT = (Stale, Unavailable, torch.AcceleratorError)


@dataclass
class Renderer:
    run: Run
    output: Store
    cache: Store
    model_folders: Folders
    workspace: Workspace
    device: torch.device

    def __post_init__(self) -> None:
        self._family = family_of(self.run.model)
        self._recipe = Recipe.of(self.run)
        self._base_samples = SampleFolder(self.cache, cache.SAMPLES)
        self._sampler: Sampler | Exception | None = None

    def fill(
        self, samples: StepSamples, cells: Sequence[Cell], export: ExportManifest | None
    ) -> Iterator[str | None]:
        """Yields, for each cell as it is done, None or why it failed. The model is loaded only if need be."""
        with tempfile.TemporaryDirectory(dir=self.workspace.scratch) as folder:
            for cell in cells:
                found = samples.find(cell) or (None if export else self._from_cache(cell))
                if not found and not self._sampler:
                    self._sampler = self._load(export, Path(folder))
                try:
                    rendered = found or self._render(cell, self.run.rendering_at(samples.step))
                    samples.add(cell, rendered)
                except _NOT_THE_PROMPTS_FAULT:
                    raise
                except Exception as error:
                    samples.add_failure(cell, problem := first_line(error))
                    yield problem
                    continue
                if not export and not found:
                    self._share(cell, rendered)
                yield None
        if self._sampler:
            self._sampler = None
            gc.collect()  # A pipeline has cycles, and the next model needs its memory.

    @functools.cached_property
    def _stacked(self) -> list[FrozenLora]:
        return read_pinned_loras(self.run.stacked_loras, self._family, self.workspace.open_store)

    def _load(self, export: ExportManifest | None, folder: Path) -> Sampler | Exception:
        """The sampler, or what is wrong with the export's files, which each sample then fails with."""
        progress = self.workspace.progress
        try:
            if export:
                for file in export.loaded_files:
                    (folder / file.path).parent.mkdir(exist_ok=True)
                    file.fetch(self.output, paths.export(export.step), folder / file.path)
            with progress.keep_alive():
                weights = folder if export else None
                # An export has the run's frozen adapters joined in, and step 0 has no export.
                frozen = read_adapters(
                    [] if export else self.run.exported_adapters, self._family, self.output
                )
                loras = [*frozen, *self._stacked]
                sampler = Sampler(self._family, self.model_folders, self._recipe, weights, self.device, loras)
        except (Damaged, Missing) as error:
            return error
        for name in self._family.pipeline.denoisers:
            getattr(sampler.pipeline, name).register_forward_hook(lambda *_: progress.beat())
        return sampler

    def _render(self, cell: Cell, rendering: Rendering) -> SampleFiles:
        assert self._sampler
        if isinstance(self._sampler, Exception):
            raise self._sampler
        prompt, recipe, open_store = cell.prompt, self._recipe, self.workspace.open_store
        bucket = prompt.bucket(recipe.bucket)
        conditions = prompt_conditions(prompt, self._family.task, bucket, recipe.fps, open_store)
        refuse_changed_files(prompt, self.run.prompt_files, open_store)
        sample = self._sampler.render(prompt, conditions, rendering)
        return SampleFiles(files.full_size(sample, recipe.fps), files.preview(sample, recipe.fps))

    def _from_cache(self, cell: Cell) -> SampleFiles | None:
        return self._base_samples.read(key_in_cache(cell, self.run), cell.key)

    def _share(self, cell: Cell, rendered: SampleFiles) -> None:
        try:
            self._base_samples.write(key_in_cache(cell, self.run), cell.prompt, cell.key, rendered)
        except UserError as error:
            log.warning("A sample of the base model was not kept for other runs: %s", error)
