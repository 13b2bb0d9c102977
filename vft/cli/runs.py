"""The commands that show runs, and those that delete their files."""

import json
from pathlib import Path
from typing import Annotated

import typer

from vft import client
from vft.cli.options import AsJson, Endpoint, Namespace, Run
from vft.cli.show_logs import LogRequest
from vft.common.formatting import counted, printable
from vft.launch.locate import locate
from vft.protocol.stages import Stage
from vft.protocol.status import Phase
from vft.report import list_table
from vft.runs import paths, run_list, summary

FullSize = Annotated[
    bool, typer.Option(help="Link to the samples' full files, and copy those in S3 beside the page.")
]


def status(
    name: Run,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Print each change until the run ends.")
    ] = False,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Show how far a run or a sweep is, how fast it goes, and why it waits.

    With --watch it exits 0 when the run succeeds, and 1 when it fails.
    """
    run = client.open_run(name, namespace=namespace, endpoint=endpoint)
    shown = None

    def show(text: str, *, err: bool = False) -> None:
        nonlocal shown
        if text != shown:
            typer.echo(shown := text, err=err)

    changes = run.watch(on_outage=lambda error: show(f"No news, since {error}", err=True))
    for now in changes if watch else [run.status()]:
        words = summary.one_line(now) if watch else "\n".join(summary.lines(now))
        show(json.dumps(now.to_dict()) if as_json else words)
    raise typer.Exit(watch and now.phase is Phase.FAILED)


def logs(
    name: Run,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Stream until the pod ends.")] = False,
    failed: Annotated[
        bool, typer.Option("--failed", help="The last failure, though the run went on.")
    ] = False,
    stage: Annotated[Stage | None, typer.Option(help="This stage's last attempt.")] = None,
    pod: Annotated[int | None, typer.Option(min=0, metavar="INDEX", help="This pod of the attempt.")] = None,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Print the log of the current stage, or of the pod that failed first.

    Pods keep their logs in the run's output, so it also works after they have gone, and after `vft run`.
    """
    place = locate(name, namespace)
    raise typer.Exit(LogRequest(place, endpoint, follow=follow, failed=failed, stage=stage, index=pod).show())


def report(
    name: Run,
    file: Annotated[Path, typer.Argument(help="Where to put the page.")] = Path(paths.REPORT),
    link: Annotated[bool, typer.Option("--link", help="Print a link to the run's own page.")] = False,
    hours: Annotated[int, typer.Option(min=1, max=168, help="How long the link works.")] = 24,
    full_size: FullSize = True,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Make one page of a run's curves, samples, clips and time.

    The run keeps the same page up to date in its output. Anyone who has the --link can open it.
    """
    run = client.open_run(name, namespace=namespace, endpoint=endpoint)
    typer.echo(
        run.report_link(hours=hours) if link else run.report(file, full_size=full_size).absolute().as_uri()
    )


def list_runs(
    prefix: Annotated[str, typer.Argument(help="An s3:// prefix or a folder.")] = ".",
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Show the runs and sweeps under a prefix, and the settings in which they differ."""
    listing = client.list_all(prefix, endpoint=endpoint)
    for problem in listing.problems:
        typer.echo(printable(f"Warning: {problem.message}"), err=True)
    if not (listing.runs or listing.sweeps):
        raise run_list.no_run_in(prefix)
    typer.echo(listing.model_dump_json(indent=2) if as_json else "\n".join(list_table.lines(listing)))


def compare(
    names: Annotated[list[str], typer.Argument(help="Runs, each by its name, job file or output.")],
    file: Annotated[Path, typer.Option("--file", "-f", help="Where to put the page.")] = Path("compare.html"),
    full_size: FullSize = True,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Make one page of several runs' held-out curves, differing settings and samples."""
    page = client.compare(
        [client.open_run(name, namespace=namespace, endpoint=endpoint) for name in names],
        file,
        full_size=full_size,
    )
    for warning in page.warnings:
        typer.echo(printable(f"Warning: {warning}"), err=True)
    typer.echo(page.file.absolute().as_uri())


def delete(
    name: Run,
    step: Annotated[int | None, typer.Option(min=1, help="Delete only this step's checkpoint.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Show the own files of a run or a sweep, and delete them: its weights too.

    It refuses a live run. The cache, any files of your own and the VideoFinetune itself stay.
    """
    run = client.open_run(name, namespace=namespace, endpoint=endpoint)
    typer.echo(run.plan_deletion(step=step).description)
    if not yes:
        typer.confirm("Delete them for good?", abort=True)
    typer.echo(f"Deleted {counted(len(run.delete(step=step).files), 'file')}.")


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
    usage = client.cache_usage(name, days=days, collect=collect, namespace=namespace, endpoint=endpoint)
    typer.echo(usage.model_dump_json(indent=2) if as_json else "\n".join(usage.lines()))
