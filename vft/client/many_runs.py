"""What concerns several runs: listing them, comparing them, and the cache that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vft.client.run_handle import RunHandle
from vft.common.errors import UserError
from vft.launch.locate import open_cache
from vft.report.comparison import MOST_RUNS, Comparison
from vft.report.page_file import write_page
from vft.runs import run_list
from vft.runs.cache import CacheUsage, measure_usage
from vft.runs.run_list import ListedRun
from vft.spec import Storage
from vft.store import open_store


@dataclass(frozen=True)
class ComparisonPage:
    file: Path
    warnings: list[str]
    """Why some of the runs' held-out losses cannot be compared."""


def list_runs(prefix: Path | str, *, endpoint: str | None = None) -> list[ListedRun]:
    """The runs up to three folders below an s3:// prefix or a folder. It raises if there are none."""
    storage = Storage(output="-").but(endpoint=endpoint)
    return run_list.list_runs(open_store(str(prefix), storage, patient=False))


def compare(runs: Sequence[RunHandle], file: Path | str) -> ComparisonPage:
    """Writes one page of the runs' held-out curves, differing settings and samples."""
    if not 2 <= len(runs) <= MOST_RUNS:
        raise UserError(f"name from 2 to {MOST_RUNS} runs, not {len(runs)}; `vft list` takes any number")
    comparison = Comparison([run.output for run in runs])
    write_page(Path(file), comparison.page())
    return ComparisonPage(Path(file), list(comparison.warnings()))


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
    text = str(location.expanduser().absolute()) if isinstance(location, Path) else location
    return measure_usage(open_cache(text, namespace=namespace, endpoint=endpoint), days=days, collect=collect)
