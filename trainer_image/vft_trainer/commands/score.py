"""`vft score`: scores any videos against a run's footage."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import torch

from vft.common.errors import Stale, UserError
from vft.runs.job_folder import find_job_folder
from vft.runs.pinned_model import FEATURE_MODEL, PROMPT_MODEL, ScoringModel
from vft.runs.run_record import Run
from vft.runs.scores import PIXELS, ScoredVideo, ScoredVideos, Scores, StepScores, scorer_versions
from vft.spec import Storage
from vft.spec.rendering import Prompt
from vft.spec.scoring import NO_MODEL, Scoring
from vft.store import Store, split
from vft_trainer.models.local import LocalModel
from vft_trainer.models.scoring_models import pin_scoring_model
from vft_trainer.models.sources import HubSource, NamedModel
from vft_trainer.runtime.devices import claim_gpu
from vft_trainer.runtime.workspace import Workspace, local_workspace
from vft_trainer.scoring.footage import Footage
from vft_trainer.scoring.panel import Panel
from vft_trainer.scoring.reading import Frames
from vft_trainer.scoring.scorer import Video

log = logging.getLogger(__name__)

_OPTIONS = {FEATURE_MODEL: "--feature-model", PROMPT_MODEL: "--prompt-model"}


def run(
    stored: Run,
    output: Store,
    storage: Storage,
    files: Sequence[str],
    prompt: Prompt | None,
    sources: Mapping[str, str | None],
    job_folder: Path | None,
) -> ScoredVideos:
    """`sources` may name models to use in place of the run's, by their fields."""
    with local_workspace(storage, patient=False) as workspace:
        start = find_job_folder(stored, output, job_folder)

        def open_store(location: str) -> Store:
            found = location if "://" in location else str(start / Path(location).expanduser())
            return workspace.open_store(found)

        cache = open_store(stored.spec.storage.cache)
        footage = Footage.of(stored, output, cache, open_store)
        videos = {file: Video(_reader_of(file, footage, workspace), prompt) for file in files}
        models = _models(stored, sources, workspace, has_prompt=prompt is not None)
        panel = Panel(
            footage,
            stored.spec.validation.scoring or Scoring(),
            models,
            lambda name: _folder_of(name, models[name], cache, workspace),
            claim_gpu(0) if torch.cuda.is_available() else torch.device("cpu"),
        )
        found = StepScores.of(
            {name: result for name in (PIXELS, *models) for result in panel.score(name, [videos])}
        )
    problems = found.problems
    if (
        FEATURE_MODEL in scorer_versions(stored)
        and FEATURE_MODEL not in models
        and not sources[FEATURE_MODEL]
    ):
        problems = [
            *problems,
            "the run could not get its default feature model; name one with --feature-model",
        ]
    scored = [_scored(file, found.samples[file]) for file in files]
    return ScoredVideos(videos=scored, footage=found.footage, problems=problems)


def _reader_of(file: str, footage: Footage, workspace: Workspace) -> Callable[[], Frames]:
    """Raises if the file is no video. That is the caller's mistake, and no failure of a scorer."""
    folder, name = split(file)
    read = partial(footage.read_like_a_window, workspace.open_store(folder), name)
    if (frames := read()).is_cut:
        log.warning("Warning: only the first %.0f s of %s are scored", len(frames.pixels) / frames.fps, file)
    return read


def _scored(file: str, scores: Scores) -> ScoredVideo:
    is_copy = None if scores.similarity is None else "copy" in scores.faults
    return ScoredVideo.model_validate(dict(scores) | {"file": file, "is_copy": is_copy})


def _models(
    stored: Run, sources: Mapping[str, str | None], workspace: Workspace, *, has_prompt: bool
) -> dict[str, ScoringModel]:
    models = {}
    for name in (FEATURE_MODEL, PROMPT_MODEL) if has_prompt else (FEATURE_MODEL,):
        source, own = sources[name], stored.scoring_models.get(name)
        if source and source != NO_MODEL:
            named = NamedModel(_OPTIONS[name], source)
            models[name] = pin_scoring_model(name, named, own, workspace.open_store, workspace.scratch)
        elif own and not source:
            models[name] = own
    return models


def _folder_of(name: str, model: ScoringModel, cache: Store, workspace: Workspace) -> Path:
    """A Hub model comes from the run's mirror if that has it, and else through the Hub client's own cache."""
    try:
        return LocalModel(model, cache, workspace).folder(name)
    except (Stale, UserError):
        if not model.commit:
            raise
    hub = HubSource(model.source, model.commit, workspace.scratch, patient=False, field=_OPTIONS[name])
    (workspace.scratch / name).mkdir()
    for file in model.files:
        hub.place(Path(file.path).name, workspace.scratch / file.path)
    return workspace.scratch / name
