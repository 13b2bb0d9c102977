"""`vft list`: the runs under a prefix, and how they differ."""

import collections
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vft import cache, history, paths, runfiles, summary
from vft.errors import UserError
from vft.formatting import redacted, safe_to_show
from vft.history import StepMetrics
from vft.prefetch import prefetched
from vft.records import Record
from vft.runfiles import Run
from vft.spec.differences import UNSET, differing
from vft.status import Phase, Status
from vft.store import OpenStore, Store

log = logging.getLogger(__name__)

_MOST_LEVELS = 3
_AT_ONCE = 16


@dataclass(frozen=True)
class StoredRun:
    """What its files say of a run."""

    output: Store
    run: Run
    steps: list[StepMetrics]
    status: Status
    gpu_hours: float

    @classmethod
    def load(cls, output: Store) -> "StoredRun":
        run = runfiles.load_run(output)
        steps = history.load_metrics(output)
        attempts = history.load_attempts(output)
        hours = sum(history.rank_seconds(attempts).values()) / 3600
        return cls(output, run, steps, summary.status_from(output, steps, attempts), hours)


class ListedRun(Record):
    name: str
    output: str
    phase: Phase
    step: int | None
    held_out_loss: float | None
    held_out: str | None
    gpu_hours: float
    settings: dict[str, str]
    """Those that are not the same in all the runs."""


def differing_settings(runs: Sequence[StoredRun]) -> dict[str, list[str]]:
    found = differing([each.run.spec for each in runs])
    return {path: list(map(redacted, values)) for path, values in found.items() if path != "storage.output"}


def list_runs(prefix: str, open_store: OpenStore) -> list[ListedRun]:
    root = open_store(prefix)

    def load(folder: str) -> StoredRun | None:
        try:
            return StoredRun.load(open_store(root.url(folder)))
        except UserError as error:
            log.warning("Warning: %s", error)
            return None

    folders = sorted(_run_folders(root))
    found = {
        name: run for name, run in zip(folders, prefetched(load, folders, ahead=_AT_ONCE), strict=True) if run
    }
    if not found:
        raise UserError(f"there is no run in {root.url()}, or up to {_MOST_LEVELS} folders below it")
    settings = differing_settings(list(found.values()))
    return [
        ListedRun(
            name=name or ".",
            output=each.output.url(),
            phase=each.status.phase,
            step=each.status.step,
            held_out_loss=each.status.held_out_loss,
            held_out=each.status.held_out,
            gpu_hours=round(each.gpu_hours, 4),
            settings={path: values[place] for path, values in settings.items()},
        )
        for place, (name, each) in enumerate(found.items())
    ]


def lines(runs: Sequence[ListedRun]) -> Iterator[str]:
    """A value that most runs share is given once, below the table."""
    counts = collections.Counter(setting for each in runs for setting in each.settings.items())
    usual = [setting for setting, count in counts.items() if count > len(runs) / 2]
    rows = [["NAME", "STATE", "STEP", "HELD-OUT", "GPU-HOURS", "SETTINGS"]]
    for each in runs:
        own = " ".join("=".join(setting) for setting in each.settings.items() if setting not in usual)
        cells = [
            each.name,
            each.phase,
            f"{each.step or 0}",
            each.held_out or "-",
            f"{each.gpu_hours:.2f}",
            own,
        ]
        rows.append(list(map(safe_to_show, cells)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    if shared := " ".join(f"{path}={value}" for path, value in usual if value != UNSET):
        yield safe_to_show(f"Unless shown: {shared}")


def _run_folders(root: Store) -> Iterator[str]:
    """It goes level by level, since listing all files would take in a cache's millions."""

    def look(folder: str) -> list[str] | None:
        return None if root.present([f"{folder}/{paths.RUN}".lstrip("/")]) else list(root.folders(folder))

    level = [""]
    for _ in range(_MOST_LEVELS + 1):
        below = list(prefetched(look, level, ahead=_AT_ONCE))
        yield from (folder for folder, inner in zip(level, below, strict=True) if inner is None)
        level = [folder for inner in below for folder in inner or () if not folder.endswith(cache.KINDS)]
