"""Scores videos against a run's footage, on this machine."""

from collections.abc import Iterable
from pathlib import Path

from vft.client.arguments import location_text, plain
from vft.client.trainer.loading import explained, trainer_loaded
from vft.common.errors import UserError
from vft.launch.locate import locate, open_output, storage_of_run
from vft.runs import paths
from vft.runs.pinned_model import FEATURE_MODEL, PROMPT_MODEL
from vft.runs.run_record import load_run
from vft.runs.scores import ScoredVideos
from vft.spec.rendering import Prompt
from vft.spec.trigger import prompt_with_trigger, trigger_words
from vft.store import open_store, split


def score(
    run: Path | str,
    videos: Iterable[Path | str] | Path | str,
    *,
    prompt: str | None = None,
    feature_model: Path | str | None = None,
    prompt_model: Path | str | None = None,
    namespace: str | None = None,
    endpoint: str | None = None,
) -> ScoredVideos:
    """Scores videos or pictures against a run's footage, as the run scores its own samples.

    The models are those of the run's `validation.scoring`, unless others are named. `prompt` is what all the
    videos should show.
    """
    files = [
        str(plain(video, "a video")) for video in ([videos] if isinstance(videos, Path | str) else videos)
    ]
    if prompt_model and not prompt:
        raise UserError("a prompt model needs a prompt to judge the videos by")
    storage = storage_of_run(locate(location := location_text(run), namespace), endpoint=endpoint)
    output = open_output(storage, endpoint=None)
    stored = load_run(output)
    if not output.present([paths.EXAMPLE_LIST]):
        raise UserError(f"the run in {output.url()} has not yet fixed its footage; try again once it trains")
    for file in files:
        folder, name = split(file)
        if not name or not open_store(folder, storage, patient=False).present([name]):
            raise UserError(f"{file} is not a file")
    with explained():
        valid = prompt_with_trigger(Prompt(text=prompt), trigger_words(stored.spec.data)) if prompt else None
    sources = {FEATURE_MODEL: feature_model, PROMPT_MODEL: prompt_model}
    with trainer_loaded():
        from vft_trainer.commands import score as command

        named = {name: location_text(source) if source else None for name, source in sources.items()}
        job_folder = Path(location).absolute().parent if Path(location).is_file() else None
        return command.run(stored, output, storage, files, valid, named, job_folder)
