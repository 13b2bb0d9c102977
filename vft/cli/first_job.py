"""The command that writes a job file."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from vft.client.trainer.drafts import suggest
from vft.common.errors import ExplainedError
from vft.common.formatting import first_line, printable
from vft.launch.draft import Draft
from vft.launch.first_draft import first_draft
from vft.launch.job_template import remark_lines, write_job
from vft.spec.model import TaskName


def init(
    model: Annotated[str, typer.Argument(help="A Hub id, an s3:// prefix or a folder.")],
    data: Annotated[
        str | None, typer.Argument(help="An s3:// prefix or a folder of clips, or an index file.")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="In place of DATA: a TOML of musubi-tuner or diffusion-pipe, or a YAML of ai-toolkit.",
        ),
    ] = None,
    name: Annotated[str, typer.Option(help="The run's name.")] = "finetune",
    task: Annotated[
        TaskName | None, typer.Option(help="Default: the one that the dataset has conditions for.")
    ] = None,
    trigger: Annotated[
        str | None,
        typer.Option(metavar="WORD", help="Replaces [trigger] in a caption, or else goes in front of it."),
    ] = None,
    output: Annotated[
        str | None, typer.Option(help="Default: runs/NAME, in the data's bucket or here.")
    ] = None,
    file: Annotated[Path, typer.Option("--file", "-f", help="It must not exist yet.")] = Path("job.yaml"),
    endpoint: Annotated[str | None, typer.Option(help="The URL of an S3 store other than AWS.")] = None,
) -> None:
    """Write a commented job file for a model and a dataset, or from another trainer's settings.

    Where both can be reached from here, it looks at some clips and chooses sets, shapes, prompts and a number
    of steps. It names every setting of the other trainer that it does not carry over.
    """
    draft = first_draft(
        name=name,
        model=model,
        data=data,
        config=config,
        output=output,
        endpoint=endpoint,
        trigger=trigger,
        task=task,
    )
    for line in remark_lines(write_job(file, name, draft, _fitted)):
        typer.echo(line)
    shown = printable(shlex.quote(str(file)))
    typer.echo(f"\nWrote {shown}. Read it, and then: vft check {shown}")


def _fitted(draft: Draft) -> Draft:
    """A job file can be written anywhere, so a failure of any kind is only reported."""
    typer.echo("Looking at the model and at some clips", err=True)
    try:
        return suggest(draft)
    except Exception as error:
        reason = error if isinstance(error, ExplainedError) else first_line(error)
        typer.echo(f"The clips were not looked at: {reason}", err=True)
        note = "The job has not been fitted to the model or to the clips, since they could not be looked at."
        return replace(draft, notes=(*draft.notes, note))
