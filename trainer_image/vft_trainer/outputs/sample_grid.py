"""The samples that a step should have, each with its file's name and a key for all that makes it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vft.runs.manifests import ExportManifest, Recipe, RenderedSample
from vft.runs.run_record import Run
from vft.spec.rendering import Prompt
from vft_trainer.runtime.hashing import seed_for, short_digest

_FILE_FIELDS = ("image", "last_image", "video", "control_video", "control_mask", "references")
_RECIPE_FIELDS = {"has_plain_captions", "precision", "vae_precision", "vae_tiled", "fps", "text_tokens"}


@dataclass(frozen=True)
class Cell:
    """One place in a step's grid."""

    name: str
    prompt: Prompt
    """Its seed and its strength are set."""
    key: str


def cells_of(run: Run, export: ExportManifest | None) -> list[Cell]:
    """The grid of an export, or with None that of the base model, to which a strength means nothing."""
    validation = run.spec.validation
    if not validation.prompts:
        return []
    if export is None:
        validation = validation.but(rendering=validation.rendering.but(strengths=None))
    recipe = Recipe.of(run)
    files = export.loaded_files if export else []
    frozen = [] if export else run.exported_adapters  # An export's files have them joined in.
    shared = [
        run.model.fingerprint,
        run.model.task,
        sorted(file.sha256 for file in files if file.path.endswith(".safetensors")),
        recipe.model_dump(mode="json", include=_RECIPE_FIELDS),
        run.rendering_at(export.step if export else 0).pipeline_settings.but(adapters=None).to_dict(),
        [lora.fingerprint for lora in (*frozen, *run.stacked_loras)],
        *([run.distilled_base.to_dict()] if run.distilled_base else []),
        *run.spec.model.task_settings.values(),
    ]
    cells = []
    for number, variants in enumerate(validation.grid):
        for prompt in variants:
            name = f"{number:03d}"
            if prompt != variants[0]:
                name += f"-seed-{prompt.seed}" + (
                    f"-strength-{prompt.strength}".removesuffix(".0") if export else ""
                )
            own = [
                prompt.text,
                prompt.seed,
                prompt.strength if export else None,
                str(prompt.bucket(recipe.bucket)),
            ]
            contents = [(field, run.prompt_files.get(location)) for field, location in files_of(prompt)]
            cells.append(Cell(name, prompt, short_digest(shared, own, contents)))
    return cells


def files_of(prompt: Prompt) -> Iterator[tuple[str, str]]:
    """The location of each picture or video that the prompt names, after the field that names it."""
    for field in _FILE_FIELDS:
        value = getattr(prompt, field) or []
        yield from ((field, location) for location in ([value] if isinstance(value, str) else value))


def share_of(cells: Sequence[Cell], step: int, *, pod: int, pods: int) -> Sequence[Cell]:
    """The cells that one pod renders. Each step starts at another pod, so one new prompt keeps all busy."""
    return cells[(pod + seed_for(step)) % pods :: pods]


def with_keys(samples: Sequence[RenderedSample], cells: Sequence[Cell]) -> list[RenderedSample]:
    """Gives a sample without a key that of the cell with its prompt. Their settings must be the same."""
    keys = {repr(cell.prompt): cell.key for cell in cells}
    return [sample.but(key=sample.key or keys.get(repr(sample.prompt))) for sample in samples]


def key_in_cache(cell: Cell, run: Run) -> str:
    """Runs share a sample of the base model only if the same code renders it on the same kind of device."""
    compute = run.spec.compute
    return short_digest(cell.key, run.versions, compute.gpu_type if compute.gpus_per_node else "cpu")
