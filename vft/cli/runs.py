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
        bool, typer.Option("--watch", "-w", help="Print each change of the status until the run ends.")
    ] = False,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Show the progress of a run or a sweep.

    The status says how far the run is, how fast it goes, and why it waits. With --watch, the command exits
    with 0 when the run succeeds, and with 1 when it fails.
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
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing new lines until the pod ends.")
    ] = False,
    failed: Annotated[
        bool,
        typer.Option(
            "--failed", help="Print the log of the pod that caused the last failure, even if the run went on."
        ),
    ] = False,
    stage: Annotated[
        Stage | None,
        typer.Option(help="Print the log of this stage's last attempt. Default: the newest stage."),
    ] = None,
    pod: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="INDEX",
            help="Print the log of the pod with this index. Default: the pod that failed first, or else the"
            " first pod.",
        ),
    ] = None,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Print the log of one of a run's pods.

    By default the log is that of the newest stage's first pod, or of the pod that failed first. Pods keep
    their logs in the run's output, so the command also works after they have gone, and after `vft run`.
    """
    place = locate(name, namespace)
    raise typer.Exit(LogRequest(place, endpoint, follow=follow, failed=failed, stage=stage, index=pod).show())


def report(
    name: Run,
    file: Annotated[Path, typer.Argument(help="The HTML file to write.")] = Path(paths.REPORT),
    link: Annotated[
        bool,
        typer.Option("--link", help="Write no file, and print a link to the report in the run's output."),
    ] = False,
    hours: Annotated[
        int, typer.Option(min=1, max=168, help="How many hours the link from --link works.")
    ] = 24,
    full_size: FullSize = True,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Write a run's curves and samples as one web page.

    The page also shows the run's clips and where its time went. The run keeps the same page up to date in its
    output, and anyone who has the address from --link can open that copy.
    """
    run = client.open_run(name, namespace=namespace, endpoint=endpoint)
    typer.echo(
        run.report_link(hours=hours) if link else run.report(file, full_size=full_size).absolute().as_uri()
    )


def list_runs(
    prefix: Annotated[str, typer.Argument(help="The s3:// prefix or folder to search for runs.")] = ".",
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """List the runs and sweeps under a prefix or folder.

    The table also shows the settings in which the runs differ.
    """
    listing = client.list_all(prefix, endpoint=endpoint)
    for problem in listing.problems:
        typer.echo(printable(f"Warning: {problem.message}"), err=True)
    if not (listing.runs or listing.sweeps):
        raise run_list.no_run_in(prefix)
    typer.echo(listing.model_dump_json(indent=2) if as_json else "\n".join(list_table.lines(listing)))


def compare(
    names: Annotated[
        list[str], typer.Argument(help="The runs or sweeps to compare, each by its name, job file or output.")
    ],
    file: Annotated[Path, typer.Option("--file", "-f", help="The HTML file to write.")] = Path(
        "compare.html"
    ),
    full_size: FullSize = True,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Compare several runs in one web page.

    The page has the runs' held-out losses, the settings in which they differ, and their samples.
    """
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
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Delete without asking for confirmation.")] = False,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Delete the files of a run or a sweep, weights included.

    The command lists the files and asks first. It refuses a run that may be live. The cache, any files of
    your own and the Kubernetes resource stay.
    """
    run = client.open_run(name, namespace=namespace, endpoint=endpoint)
    typer.echo(run.plan_deletion(step=step).description)
    if not yes:
        typer.confirm("Delete them for good?", abort=True)
    typer.echo(f"Deleted {counted(len(run.delete(step=step).files), 'file')}.")


def cache(
    name: Annotated[
        str, typer.Argument(help="The cache's URL or path, or the name or job file of a run that uses it.")
    ],
    days: Annotated[
        float,
        typer.Option(min=1, help="A cache entry is unused once no run has needed it for this many days."),
    ] = 30,
    collect: Annotated[bool, typer.Option("--collect", help="Delete the unused entries.")] = False,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Show what a cache holds, and free its unused entries.

    Nothing is deleted without --collect.
    """
    usage = client.cache_usage(name, days=days, collect=collect, namespace=namespace, endpoint=endpoint)
    typer.echo(usage.model_dump_json(indent=2) if as_json else "\n".join(usage.lines()))
