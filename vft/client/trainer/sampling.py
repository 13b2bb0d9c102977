"""Renders prompts with a model on this machine."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from vft.client.arguments import local_path, location_text, plain
from vft.client.trainer.loading import explained, trainer_loaded
from vft.common.errors import ExplainedError, UserError
from vft.launch.locate import locate, open_output, storage_of_run
from vft.runs import paths, record_files
from vft.runs.fetch import choose_export, run_or_best_trial
from vft.runs.manifests import ExportManifest
from vft.runs.run_record import load_run
from vft.runs.verdict import load_verdict
from vft.spec import Storage
from vft.spec.rendering import Prompt, Rendering
from vft.store import Store, open_store, split

PromptLike = str | Mapping[str, Any]


def sample(
    source: Path | str,
    prompts: PromptLike | Sequence[PromptLike],
    *,
    rendering: Mapping[str, Any] | None = None,
    step: int | str | None = None,
    file: Path | str | None = None,
    base: str | None = None,
    denoiser: str | None = None,
    namespace: str | None = None,
    endpoint: str | None = None,
    on_written: Callable[[Path], object] = lambda _: None,
) -> list[Path]:
    """Renders each prompt at each seed and strength, and gives the files that it wrote.

    `source` is an export's folder or URL, a folder that `merge` filled, or the location of a run or sweep, of
    which `step` chooses an export as it does for `fetch`. A prompt is its text, or has the fields of one of
    `validation.prompts`. `rendering` has those of `validation.rendering`.
    """
    with explained():
        valid_prompts = _prompts(plain(prompts, "prompts"))
        valid_rendering = Rendering.model_validate(plain(rendering or {}, "rendering"))
        storage = Storage(output="-", endpoint=endpoint)
    target = local_path(file) if file else None
    location = location_text(source)
    if Path(location).is_dir() and not any(
        Path(location, file).exists() for file in (paths.RUN, paths.SWEEP)
    ):
        _refuse_a_step(step, location)
        export = None
    else:
        with explained():
            storage = _storage_of(location, namespace, endpoint)
        export = _choose_export(storage, step)
        if step == "recommended":
            valid_rendering = _at_the_recommended_strength(valid_rendering, export[0])
    written = []
    with trainer_loaded():
        from vft_trainer.commands import sample as command
        from vft_trainer.export.local_export import StoredExport

        weights = StoredExport(*export) if export else command.weights_in(Path(location))
        for path in command.run(
            weights, valid_prompts, valid_rendering, storage, file=target, base=base, denoiser=denoiser
        ):
            written.append(path)
            on_written(path)
    return written


def _prompts(given: Any) -> list[Prompt]:
    listed = given if isinstance(given, list) else [given]
    if not listed:
        raise UserError("there is no prompt to render; give at least one")
    return [
        Prompt.model_validate({"text": prompt} if isinstance(prompt, str) else prompt) for prompt in listed
    ]


def _storage_of(location: str, namespace: str | None, endpoint: str | None) -> Storage:
    """A folder wins over a resource of the same name, as an export's folder does."""
    place = Storage(output=location) if Path(location).is_dir() else locate(location, namespace)
    try:
        storage = storage_of_run(place, endpoint=endpoint)
    except ExplainedError as error:  # A mistyped folder must not look like a fault of the cluster.
        raise type(error)(f"{location} is no folder, so it was taken for a run's name: {error}") from error
    if "://" not in storage.output and not Path(storage.output).is_dir():
        raise UserError(
            f"{storage.output} is no folder; name a run, or what `vft fetch` or `vft merge` wrote"
        )
    return storage


def _choose_export(storage: Storage, step: int | str | None) -> tuple[Store, str, ExportManifest]:
    """The store, the folder there and the manifest of a run's export, or of an export in S3."""
    output = open_output(storage, endpoint=None)
    if manifest := record_files.find(output, paths.MANIFEST, ExportManifest):
        _refuse_a_step(step, output.url())
        parent, folder = split(output.url())
        return open_store(parent, storage, patient=False), folder, manifest
    output, _, result = run_or_best_trial(output)
    load_run(output)  # A mistyped location must not pass for a run without exports.
    return output, *choose_export(output, result if step is None else str(step))


def _at_the_recommended_strength(rendering: Rendering, output: Store) -> Rendering:
    verdict = load_verdict(output)
    if rendering.strengths or not verdict or verdict.strength in {None, 1}:
        return rendering
    return rendering.but(strengths=[verdict.strength])


def _refuse_a_step(step: int | str | None, location: str) -> None:
    if step is not None:
        raise UserError(f"--step chooses among a run's exports, and {location} is not a run's output")
