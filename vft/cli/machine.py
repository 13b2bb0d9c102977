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


def demo(
    folder: Annotated[Path, typer.Argument(help="The folder for the demo's model, clips and run.")] = Path(
        "vft-demo"
    ),
) -> None:
    """Fine-tune a toy model, and report what it learned.

    The demo trains a tiny CogVideoX on a GPU if there is one, and otherwise on two CPU ranks. It needs no
    cluster and downloads nothing.
    """
    job = trainer.write_demo(folder)
    log.info("vft run %s", job)
    jobs.run(job)


def doctor(
    job: Annotated[Path | None, typer.Argument(help="A job file whose store is checked too.")] = None,
    gpus: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="How many GPUs this machine must have. With 0, only the CPU is checked. Default: as many"
            " as it has.",
        ),
    ] = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
    node: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST",
            help="A node's address, to check the network between nodes. Give it once for each node, this"
            " one included.",
        ),
    ] = None,
    node_rank: Annotated[
        int | None,
        typer.Option(help="This machine's position in the list of --node addresses, counted from 0."),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="The port on which the first --node listens. Default: 29500."),
    ] = None,
    wait: Annotated[
        int | None,
        typer.Option(min=0, metavar="SECONDS", help="How long to wait for the other nodes. Default: 300."),
    ] = None,
    rdma: Annotated[bool | None, typer.Option("--rdma", help="Fail if the nodes talk over TCP.")] = None,
    min_gigabytes_per_second: Annotated[
        float | None,
        typer.Option(min=0, help="Fail if an all-reduce between the nodes is slower than this many GB/s."),
    ] = None,
) -> None:
    """Check that this machine can train.

    The command tests the GPUs, the fast kernels, and a short run with a resume. Without a GPU it checks what
    it can. It needs no model, and uses the network only for a job's store. To check the network between
    nodes, start it on each of them with --node. It exits with 0 unless a check fails.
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
