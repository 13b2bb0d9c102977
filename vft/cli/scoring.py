"""The command that scores videos."""

from collections.abc import Iterator
from typing import Annotated

import typer

from vft import client
from vft.cli.options import AsJson, Endpoint, Namespace, Run
from vft.common.formatting import printable
from vft.runs.scores import ScoredVideos, Scores

_FIGURES = ("motion", "flicker", "sharpness", "likeness", "similarity", "adherence")


def score(
    run: Run,
    videos: Annotated[
        list[str], typer.Argument(help="The videos or pictures to score, as paths or s3:// URLs.")
    ],
    prompt: Annotated[
        str | None,
        typer.Option(help="The prompt that all the videos should follow, for the adherence score."),
    ] = None,
    feature_model: Annotated[
        str | None,
        typer.Option(
            help="The image model that measures likeness and finds copies, such as facebook/dinov2-small."
            " Default: the run's."
        ),
    ] = None,
    prompt_model: Annotated[
        str | None,
        typer.Option(help="The model that judges how well a video follows --prompt. Default: the run's."),
    ] = None,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Score videos against a run's footage.

    The command measures motion, flicker and sharpness, as the run does for its samples. With a feature model,
    it also measures likeness to the footage and finds copies of it.
    """
    scored = client.score(
        run,
        videos,
        prompt=prompt,
        feature_model=feature_model,
        prompt_model=prompt_model,
        namespace=namespace,
        endpoint=endpoint,
    )
    typer.echo(scored.model_dump_json() if as_json else "\n".join(_table(scored)))
    for problem in scored.problems:
        typer.echo(f"Warning: {printable(problem)}", err=True)
    if not as_json and not scored.problems and all(video.is_copy is None for video in scored.videos):
        typer.echo("For likeness and copies, add --feature-model facebook/dinov2-small", err=True)


def _table(scored: ScoredVideos) -> Iterator[str]:
    rows: list[tuple[str, Scores]] = [(printable(video.file), video) for video in scored.videos]
    rows.append(("(the footage)", scored.footage))
    shown = [name for name in _FIGURES if any(getattr(scores, name) is not None for _, scores in rows)]
    width = max(len(label) for label, _ in rows)
    yield f"{'':{width}}{''.join(f'{name:>12}' for name in shown)}  faults"
    for label, scores in rows:
        figures = (getattr(scores, name) for name in shown)
        cells = "".join(f"{'-' if figure is None else f'{figure:.3f}':>12}" for figure in figures)
        nearest = printable(scores.nearest or "")
        faults = (f"copy of {nearest}" if fault == "copy" else fault for fault in scores.faults)
        yield f"{label:{width}}{cells}  {', '.join(faults)}".rstrip()
