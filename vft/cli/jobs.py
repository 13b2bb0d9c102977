"""The commands that check and run a job file."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from vft import client
from vft.cli.options import AsJson, Endpoint, JobFile, Overrides
from vft.common.errors import UserError
from vft.common.formatting import counted, printable
from vft.launch.locate import starting_at
from vft.runs import summary


def check(
    job: JobFile,
    overrides: Overrides = None,
    sheet: Annotated[
        Path,
        typer.Option(
            help="The file for the contact sheet, a picture of some clips as the model will see them."
        ),
    ] = Path("contact-sheet.png"),
    endpoint: Endpoint = None,
    measured: Annotated[
        str | None,
        typer.Option(
            metavar="SPEEDS",
            help="Estimate the hours from these speeds, as `vft doctor` printed them on a node.",
        ),
    ] = None,
    price: Annotated[
        float | None,
        typer.Option(
            metavar="NUMBER",
            help="The price of one GPU-hour. Default: the price of the job's pool in --values.",
        ),
    ] = None,
    values: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A file with the output of `helm get values --all`. The job then gets its pool's GPUs,"
            " storage and price.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a job's clips, and estimate its memory and hours.

    The command needs only a CPU, and none of the model's weights. It draws some clips as the model will see
    them, and keeps its findings in the cache, so that the run's own scan is quick. For a sweep, it also lists
    the trials. It exits with 0 only if the run would pass its scan.
    """
    loaded = client.load_job(job, overrides or ())
    result = client.check(
        loaded, sheet=sheet, endpoint=endpoint, measured=measured, price=price, values=values
    )
    words = "\n".join(
        map(printable, [*result.report.lines(), *(result.sweep.lines() if result.sweep else ())])
    )
    found = result.report.model_dump(mode="json") | (
        result.sweep.model_dump(mode="json") if result.sweep else {}
    )
    typer.echo(json.dumps(found, indent=2, ensure_ascii=False) if as_json else words)
    if result.sheet:
        typer.echo(f"\nThe contact sheet is {result.sheet}", err=as_json)
    if result.refusal:
        raise UserError(result.refusal)


def prepare(
    job: JobFile,
    file: Annotated[Path, typer.Argument(help="The CSV file to write, which must not exist yet.")] = Path(
        "prepared.csv"
    ),
    overrides: Overrides = None,
    endpoint: Endpoint = None,
) -> None:
    """Write a job's clips and captions as a table to edit.

    The table has a row for each window, the stretch of a video that one example covers, and can be used as
    data.source. The command first finds any shots and writes any captions that the cache lacks, on a GPU if
    this machine has one.
    """
    prepared = client.prepare(client.load_job(job, overrides or ()), file, endpoint=endpoint)
    found = prepared.dataset
    typer.echo(
        f"{counted(found.used, 'window')}; {found.left_out:,} left out and {found.rejected:,} rejected"
    )
    typer.echo(printable(f"To watch and edit them, run: vft ui {shlex.quote(str(prepared.footage))}"))
    for table in prepared.tables:
        if not table.rows:
            typer.echo(printable(f"{table.settings['source']} is empty, since its set has no usable window"))
            continue
        settings = " and ".join(f"{name}: {value}" for name, value in table.settings.items())
        outdated = f", and remove {', '.join(table.outdated)}" if table.outdated else ""
        typer.echo(
            printable(f"Wrote {counted(table.rows, 'row')}. To train on them, set {settings}{outdated}")
        )


def run(job: JobFile, overrides: Overrides = None) -> None:
    """Run a job or a sweep on this machine, with no cluster.

    Relative paths in the job start at the job file. Ctrl-C saves a checkpoint and stops the run, and the same
    command continues it. The command exits with 0 only when the run is complete.
    """
    loaded = client.load_job(job, overrides or ())
    shown = starting_at(loaded.spec.storage, job.parent).output.rstrip("/")
    typer.echo("\n".join(summary.closing_lines(client.run_here(loaded).output, shown)))


def manifest(job: JobFile, overrides: Overrides = None) -> None:
    """Print a job with its --set changes, for kubectl.

    Pipe the result into `kubectl apply -f -`.
    """
    typer.echo(client.load_job(job, overrides or ()).as_yaml(), nl=False)
