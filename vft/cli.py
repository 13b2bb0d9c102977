"""The `vft` command."""

import importlib.metadata
import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from vft import layout
from vft.cache import take_census
from vft.errors import ExplainedError
from vft.fetch import fetch_final, locate, locate_cache, seen_from_here
from vft.local import require_trainer, run_locally
from vft.logs import log_to_stderr
from vft.spec.manifest import load_manifest
from vft.spec.model import Expert
from vft.store import open_store

app = typer.Typer(
    help="Fine-tune video diffusion models, on a cluster or on this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


JobFile = Annotated[Path, typer.Argument(help="The file that `kubectl apply` would take.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Default: kubectl's.")]
Endpoint = Annotated[str | None, typer.Option(help="The store's URL as seen from here.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


@app.command()
def check(
    job: JobFile,
    sheet: Annotated[Path, typer.Option(help="Where to draw the contact sheet.")] = Path("contact-sheet.png"),
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Scan a job's dataset on this machine's CPU, and draw clips as the model will see them.

    Nothing is encoded or trained. What is found is remembered in the cache, so the run's own scan is quick.
    Exits 0 only if the run would pass its scan.
    """
    _become("check", job=job, sheet=sheet, endpoint=endpoint, as_json=as_json)


@app.command()
def run(job: JobFile) -> None:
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
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Download a finished run's weights and verify them.

    S3 credentials are this machine's own: the AWS_* variables or ~/.aws.
    """
    storage = locate(name, namespace=namespace)
    storage = storage.but(endpoint=endpoint or storage.endpoint)
    for path in fetch_final(open_store(storage.output, storage, patient=False), folder):
        typer.echo(path)


@app.command()
def merge(
    lora: Annotated[Path, typer.Argument(help="An export's folder, or a LoRA's safetensors file.")],
    folder: Annotated[Path, typer.Argument(help="Where to put the merged denoiser's folder.")],
    base: Annotated[str | None, typer.Option(help="A Hub id, URL or folder. Default: the export's.")] = None,
    expert: Annotated[Expert | None, typer.Option(help="For Wan 2.2 A14B. Default: the export's.")] = None,
    strength: Annotated[float, typer.Option(help="1 is the strength that it was trained at.")] = 1,
    endpoint: Endpoint = None,
) -> None:
    """Add a LoRA to the weights of its base model's denoiser."""
    _become("merge", lora=lora, folder=folder, base=base, expert=expert, strength=strength, endpoint=endpoint)


@app.command()
def cache(
    name: Annotated[str, typer.Argument(help="A cache's URL or path, or a run's name or job file.")],
    days: Annotated[float, typer.Option(min=1, help="How long a run holds on to its entries.")] = 30,
    collect: Annotated[bool, typer.Option("--collect", help="Delete what is unused.")] = False,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Show what a cache holds, and what no run has needed for some days.

    Nothing is deleted without --collect.
    """
    location, storage = locate_cache(name, namespace=namespace)
    store = open_store(location, storage.but(endpoint=endpoint or storage.endpoint), patient=False)
    census = take_census(store, days=days, collect=collect)
    typer.echo(census.model_dump_json(indent=2) if as_json else "\n".join(census.lines()))


@app.command()
def demo(folder: Annotated[Path, typer.Argument(help="Where to work.")] = Path("vft-demo")) -> None:
    """Fine-tune a toy CogVideoX on two CPU ranks, and draw what it learned.

    Needs no GPU, cluster or download.
    """
    _become("demo", folder=folder)


@app.command()
def version() -> None:
    """Print the installed version."""
    typer.echo(importlib.metadata.version("videofinetune"))


def _become(name: str, **arguments: object) -> None:
    require_trainer()
    command = [sys.executable, "-P", "-m", "vft_trainer.commands", name, json.dumps(arguments, default=str)]
    os.execve(sys.executable, command, os.environ | {"DS_ACCELERATOR": "cpu"})


def main() -> None:
    log_to_stderr()
    try:
        app(prog_name="vft")
    except ExplainedError as error:
        sys.exit(f"error: {error}")
