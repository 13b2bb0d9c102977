"""What concerns several runs: listing them, comparing them, and the cache that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vft.client.arguments import local_path, location_text
from vft.client.run_handle import RunHandle, open_run
from vft.common.errors import UserError
from vft.launch.locate import open_cache
from vft.report.comparison import MOST_RUNS, Comparison, wrong_number_of_runs
from vft.report.page_file import write_linked_page
from vft.runs import run_list
from vft.runs.cache import CacheUsage, measure_usage
from vft.runs.run_list import ListedRun, Listing
from vft.spec import Storage
from vft.store import Store, open_store


@dataclass(frozen=True)
class ComparisonPage:
    file: Path
    warnings: list[str]
    """Why some of the runs' held-out losses cannot be compared."""


def list_runs(prefix: Path | str, *, endpoint: str | None = None) -> list[ListedRun]:
    """The runs up to three folders below an s3:// prefix or a folder. It raises if there are none."""
    return run_list.list_runs(_open_prefix(prefix, endpoint))


def list_all(prefix: Path | str, *, endpoint: str | None = None) -> Listing:
    """The runs of `list_runs`, the sweeps, and a message for each that cannot be read. All may be empty."""
    return run_list.list_all(_open_prefix(prefix, endpoint))


def _open_prefix(prefix: Path | str, endpoint: str | None) -> Store:
    return open_store(location_text(prefix), Storage(output="-").but(endpoint=endpoint), patient=False)


def compare(
    runs: Sequence[RunHandle | Path | str], file: Path | str, *, full_size: bool = True
) -> ComparisonPage:
    """Writes one page of the runs' held-out curves, differing settings and samples.

    Each run is a handle, or a location as `open_run` takes it. A sweep stands for its best trials.
    With `full_size`, the samples link to their full files, and those in S3 are copied beside the page.
    """
    if isinstance(runs, str):
        raise UserError(f"name a list of runs, and not only {runs}")
    if len(runs) > MOST_RUNS:
        raise wrong_number_of_runs(len(runs))
    file = local_path(file)
    comparison = Comparison([(open_run(run) if isinstance(run, Path | str) else run).output for run in runs])
    write_linked_page(file, comparison.page, full_size=full_size)
    return ComparisonPage(file, list(comparison.warnings()))


def cache_usage(
    location: Path | str,
    *,
    days: float = 30,
    collect: bool = False,
    namespace: str | None = None,
    endpoint: str | None = None,
) -> CacheUsage:
    """Counts what a cache holds, and what no run has needed for so many days. `collect` deletes the latter.

    The location is the cache's own URL or path, or the name or job file of a run that uses it.
    """
    if not days >= 1:
        raise UserError(f"days is {days:g}, and must be at least 1, or running jobs would lose their entries")
    cache = open_cache(location_text(location), namespace=namespace, endpoint=endpoint)
    return measure_usage(cache, days=days, collect=collect)
