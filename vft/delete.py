"""`vft delete`: removes a run's own files, and leaves the cache and all others."""

import collections
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from vft import history, paths, runfiles
from vft.errors import UserError
from vft.formatting import counted, duration, printable, size, some_of
from vft.own_files import OWN_FILES
from vft.store import Entry, Store

_SILENT_SECONDS = 180
"""A gang that trains writes every minute."""


@dataclass(frozen=True)
class Deletion:
    output: Store
    own: list[Entry]
    others: list[str]

    @classmethod
    def of(cls, output: Store) -> "Deletion":
        """Raises if there is no run, or if it may be live."""
        run = runfiles.load_run(output)
        entries = list(output.list())
        own = [entry for entry in entries if OWN_FILES.fullmatch(entry.key)]
        if wait := _seconds_until_surely_stopped(output, own, run.spec.compute.startup_timeout_seconds):
            raise UserError(
                f"{output.url()} seems to be live, so nothing was deleted; stop the run, or if it has died,"
                f" try again in {duration(wait)}"
            )
        return cls(output, own, sorted({entry.key for entry in entries} - {entry.key for entry in own}))

    def lines(self) -> Iterator[str]:
        yield printable(f"The run in {self.output.url()} has:")
        parts = collections.defaultdict(list)
        for entry in self.own:
            parts["".join(entry.key.partition("/")[:2])].append(entry.size)
        for name, sizes in sorted(parts.items()):
            yield f"  {name:16}{counted(len(sizes), 'file'):>12}{size(sum(sizes)):>10}"
        yield printable(
            "The cache stays" + (f", and so will {some_of(self.others)}." if self.others else ".")
        )

    def carry_out(self) -> None:
        """Manifests go first and run.json last, so that one which breaks off can be repeated."""
        keys = {entry.key for entry in self.own} - {paths.RUN}
        manifests = {key for key in keys if key.endswith(paths.MANIFEST)}
        with ThreadPoolExecutor(32) as pool:
            for batch in (manifests, keys - manifests):
                list(pool.map(self.output.delete, batch))
        self.output.discard_unfinished("", lambda key: bool(OWN_FILES.fullmatch(key)))
        self.output.delete(paths.RUN)


def _seconds_until_surely_stopped(output: Store, own: list[Entry], start_up_seconds: int) -> float:
    """Files cannot say that a run has died, only that it has ended or has long been silent."""
    written = {entry.key: entry.modified for entry in own}
    if paths.RESULT in written:
        return 0
    reported = max((at for key, at in written.items() if key.startswith(f"{paths.ATTEMPTS}/")), default=0)
    is_starting = written.get(paths.LEASE, 0) > reported  # A gang writes nothing while it loads its model.
    attempts = history.load_attempts(output)
    if attempts and attempts[-1].ending and not is_starting and written[paths.RUN] <= reported:
        return 0
    return max(
        max(written.values()) + (start_up_seconds if is_starting else _SILENT_SECONDS) - time.time(), 0
    )
