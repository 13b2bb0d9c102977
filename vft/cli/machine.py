"""The commands that show whether this machine and this installation work."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from vft import __version__, client
from vft.cli import jobs
from vft.cli.options import AsJson, Endpoint
from vft.client.trainer import jobs as trainer

log = logging.getLogger(__name__)


def demo(folder: Annotated[Path, typer.Argument(help="Where to work.")] = Path("vft-demo")) -> None:
    """Fine-tune a toy CogVideoX, and report what it learned.

    It uses a GPU if there is one, and else two CPU ranks. It needs no cluster or download.
    """
    job = trainer.write_demo(folder)
    log.info("vft run %s", job)
    jobs.run(job)


def doctor(
    job: Annotated[Path | None, typer.Argument(help="A job file, whose store is then checked too.")] = None,
    gpus: Annotated[
        int | None, typer.Option(min=0, help="How many GPUs there must be. Default: as many as there are.")
    ] = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
    node: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="Check the fabric between nodes. Give it for each, this one too."),
    ] = None,
    node_rank: Annotated[int | None, typer.Option(help="This machine's place among them, from 0.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Where the first node listens. Default: 29500.")
    ] = None,
    wait: Annotated[
        int | None, typer.Option(min=0, metavar="SECONDS", help="For the other nodes. Default: 300.")
    ] = None,
    rdma: Annotated[bool | None, typer.Option("--rdma", help="Fail if the nodes talk over TCP.")] = None,
    min_gigabytes_per_second: Annotated[
        float | None, typer.Option(min=0, help="Fail if the all-reduce between the nodes is slower.")
    ] = None,
) -> None:
    """Check that this machine can train: its GPUs, the fast paths, and a short run with a resume.

    It needs no model, and no network but for a job's store. Without a GPU it checks what it can. With --node,
    start it on each node, and it checks their GPUs and the fabric between them. Exits 0 unless a check fails.
    """
    options: dict[str, object] = {
        "hosts": node,
        "rank": node_rank,
        "port": port,
        "waitSeconds": wait,
        "needsRdma": rdma,
    }
    options["minGigabytesPerSecond"] = min_gigabytes_per_second
    found = trainer.diagnose(
        client.load_job(job) if job else None,
        gpus=gpus,
        endpoint=endpoint,
        fabric={name: value for name, value in options.items() if value is not None},
        on_check=lambda check: typer.echo(check, err=as_json),
    )
    results = [check.result for check in found.checks]
    if as_json:
        checks = [check.model_dump(exclude={"speeds"}) for check in found.checks]
        typer.echo(json.dumps({"checks": checks, "measured": found.measured or None}, indent=2))
    else:
        counts = ", ".join(f"{results.count(result)} {result}" for result in ("passed", "failed", "skipped"))
        typer.echo(f"\n{counts}")
        if found.measured:
            typer.echo(f"To estimate from this node's speeds: vft check job.yaml --measured {found.measured}")
    raise typer.Exit("failed" in results)


def version() -> None:
    """Print the installed version."""
    typer.echo(__version__)


def _version_if(is_asked: bool) -> None:
    if is_asked:
        version()
        raise typer.Exit


def main_options(
    asks_version: Annotated[
        bool,
        typer.Option("--version", help="Print the installed version.", callback=_version_if, is_eager=True),
    ] = False,
) -> None:
    """The options that stand before any command."""
