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
    model: Annotated[
        str, typer.Argument(help="The model to fine-tune: a Hub id, an s3:// prefix or a folder.")
    ],
    data: Annotated[
        str | None,
        typer.Argument(help="The dataset: an s3:// prefix or a folder of clips, or an index file."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="Another trainer's settings to start from, in place of DATA: a TOML file of musubi-tuner"
            " or diffusion-pipe, or a YAML file of ai-toolkit.",
        ),
    ] = None,
    name: Annotated[str, typer.Option(help="The run's name.")] = "finetune",
    task: Annotated[
        TaskName | None,
        typer.Option(
            help="What the model is trained to do. Default: the task for which the dataset has conditions."
        ),
    ] = None,
    trigger: Annotated[
        str | None,
        typer.Option(
            metavar="WORD",
            help="The trigger word, which replaces [trigger] in a caption or else goes in front of the"
            " caption.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            help="The run's output. Default: runs/NAME, in the dataset's bucket or in the working directory."
        ),
    ] = None,
    file: Annotated[
        Path, typer.Option("--file", "-f", help="The job file to write, which must not exist yet.")
    ] = Path("job.yaml"),
    endpoint: Annotated[str | None, typer.Option(help="The URL of an S3 store other than AWS.")] = None,
) -> None:
    """Write a commented job file to start from.

    If this machine can reach the model and the dataset, the command looks at some clips and chooses sets,
    shapes, prompts and a number of steps. With --from, it names every setting of the other trainer that it
    does not carry over.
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
