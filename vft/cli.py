"""The `vft` command."""

import importlib.metadata
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from vft import layout
from vft.errors import ExplainedError
from vft.fetch import fetch_final, locate, seen_from_here
from vft.local import require_trainer, run_locally
from vft.logs import log_to_stderr
from vft.spec.manifest import load_manifest
from vft.store import open_store

app = typer.Typer(
    help="Fine-tune video diffusion models, on a cluster or on this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def run(job: Annotated[Path, typer.Argument(help="The file that `kubectl apply` would take.")]) -> None:
    """Run a job on this machine, with no cluster.

    Relative paths start at the job file. Ctrl-C saves a checkpoint and stops; the same command continues.
    Exits 0 only when the run is complete.
    """
    spec = load_manifest(job).spec
    run_locally(spec, folder=job.parent)
    typer.echo(f"The weights are in {layout.final_export_of(seen_from_here(spec.storage, job).output)}")


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(help="A VideoFinetune's name, its job file, or its output.")],
    folder: Annotated[Path, typer.Argument(help="Where to put the weights.")],
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Default: kubectl's.")] = None,
    endpoint: Annotated[str | None, typer.Option(help="The store's URL as seen from here.")] = None,
) -> None:
    """Download a finished run's weights and verify them.

    S3 credentials are this machine's own: the AWS_* variables or ~/.aws.
    """
    storage = locate(name, namespace=namespace)
    storage = storage.but(endpoint=endpoint or storage.endpoint)
    for path in fetch_final(open_store(storage.output, storage, patient=False), folder):
        typer.echo(path)


@app.command()
def demo(folder: Annotated[Path, typer.Argument(help="Where to work.")] = Path("vft-demo")) -> None:
    """Fine-tune a toy CogVideoX on two CPU ranks, and draw what it learned.

    Needs no GPU, cluster or download.
    """
    require_trainer()
    command = [sys.executable, "-P", "-m", "vft_trainer.demo", str(folder)]
    os.execve(sys.executable, command, os.environ | {"DS_ACCELERATOR": "cpu"})


@app.command()
def version() -> None:
    """Print the installed version."""
    typer.echo(importlib.metadata.version("videofinetune"))


def main() -> None:
    log_to_stderr()
    try:
        app(prog_name="vft")
    except ExplainedError as error:
        sys.exit(f"error: {error}")
