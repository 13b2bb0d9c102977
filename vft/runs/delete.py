"""`vft delete`: removes a run's own files, and leaves the cache and all others."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from vft.common.errors import UserError
from vft.common.formatting import counted, duration, printable, size, some_of
from vft.common.grouping import grouped
from vft.runs import history, paths, record_files
from vft.runs.kept_logs import LOG_FILES, files_by_log, load_state
from vft.runs.own_files import OWN_FILES
from vft.runs.ownership import Ownership, refuse_alias
from vft.runs.run_record import Run, load_run
from vft.store import Entry, Store
from vft.store.links import LinkedFolders

_SILENT_SECONDS = 180
"""A gang that trains writes every minute."""


@dataclass(frozen=True)
class Deletion:
    output: Store
    owns: Callable[[str], bool]
    own: list[Entry]
    others: list[str]
    links: list[str]
    """The linked folders in which files stay although they have a run's names."""
    step: int | None = None
    """Set if only that step's checkpoint is deleted."""

    @classmethod
    def of(cls, output: Store) -> "Deletion":
        """Raises if there is no run, or if it may be live."""
        if not output.present([paths.RUN]) and (deletion := cls._of_first_scans(output)).own:
            return deletion
        run = load_run(output)
        deletion = cls._of_folder(output, run, "")
        if wait := _seconds_until_surely_stopped(output, run.spec.compute.startup_timeout_seconds):
            raise UserError(
                f"{output.url()} seems to be live, so nothing was deleted; stop the run, or if it has died,"
                f" try again in {duration(wait)}"
            )
        return deletion

    @classmethod
    def of_checkpoint(cls, output: Store, step: int) -> "Deletion":
        """The run may be live, since it needs only its newest checkpoint."""
        run = load_run(output)
        deletion = cls._of_folder(output, run, paths.checkpoint(step))
        steps = record_files.committed(output, paths.CHECKPOINTS)
        if deletion.links:
            raise UserError(
                f"{output.url(deletion.links[0])} is a link, and the checkpoint behind it may not be this"
                " run's alone, so nothing was deleted; remove it by hand if it is"
            )
        if not deletion.own:
            has = f"it has those of {', '.join(map(str, steps))}" if steps else "it has none"
            raise UserError(f"{output.url()} has no checkpoint of step {step}; {has}")
        if step >= max(steps, default=0) and not output.present([paths.RESULT]):
            raise UserError(
                f"{output.url()} is unfinished and goes on from its newest checkpoint, so nothing was"
                " deleted; name an earlier step"
            )
        return replace(deletion, step=step)

    @classmethod
    def _of_first_scans(cls, output: Store) -> "Deletion":
        """The logs of scans that failed before any had claimed the output."""
        links = LinkedFolders(output)

        def owns(key: str) -> bool:
            return bool(LOG_FILES.fullmatch(key)) and not links.above(key) and not output.is_link("")

        newest = max(files_by_log(output), default=None)
        if newest and (state := load_state(output, newest)) and not (state.outcome or state.is_lost):
            raise UserError(f"{output.url()} seems to be live, so nothing was deleted; stop its scan first")
        entries = list(output.list()) if newest else []
        own = [entry for entry in entries if owns(entry.key)]
        return cls(output, owns, own, sorted(entry.key for entry in entries if not owns(entry.key)), [])

    @classmethod
    def _of_folder(cls, output: Store, run: Run, folder: str) -> "Deletion":
        refuse_alias(output, run)
        ownership = Ownership(output, run)
        entries = list(output.list(folder))
        own = [entry for entry in entries if ownership.owns(entry.key)]
        staying = {entry.key for entry in entries} - {entry.key for entry in own}
        links = {key: ownership.links.above(key) for key in staying if OWN_FILES.fullmatch(key)}
        others = [key for key in staying if not links.get(key)]
        linked_folders = {above[-1] for above in links.values() if above}
        return cls(output, ownership.owns, own, sorted(others), sorted(linked_folders))

    def lines(self) -> Iterator[str]:
        subject = "The run" if self.step is None else f"The checkpoint of step {self.step}"
        yield printable(f"{subject} in {self.output.url()} has:")
        parts = grouped(self.own, lambda entry: "".join(entry.key.partition("/")[:2]))
        for name, files in sorted(parts.items()):
            yield f"  {name:16}{counted(len(files), 'file'):>12}{size(sum(file.size for file in files)):>10}"
        stays = "The cache stays" if self.step is None else "The rest of the run stays, with all its exports"
        yield printable(stays + (f", and so will {some_of(self.others)}." if self.others else "."))
        if self.links:
            yield printable(f"Files that may not be its own stay behind the links {some_of(self.links)}.")

    def carry_out(self) -> None:
        """Manifests go first and run.json last, so that one which breaks off can be repeated."""
        keys = {entry.key for entry in self.own} - {paths.RUN}
        manifests = {key for key in keys if key.endswith(paths.MANIFEST)}
        with ThreadPoolExecutor(32) as pool:
            for batch in (manifests, keys - manifests):
                list(pool.map(self.output.delete, batch))
        self.output.discard_unfinished("" if self.step is None else paths.checkpoint(self.step), self.owns)
        if self.step is None and self.owns(paths.RUN):
            self.output.delete(paths.RUN)


def _seconds_until_surely_stopped(output: Store, start_up_seconds: int) -> float:
    """Files cannot say that a run has died, only that it has ended or has long been silent."""
    if output.present([paths.RESULT]):
        return 0
    written = {entry.key: entry.modified for entry in output.list() if OWN_FILES.fullmatch(entry.key)}
    reported = max((at for key, at in written.items() if key.startswith(f"{paths.ATTEMPTS}/")), default=0)
    is_starting = written.get(paths.LEASE, 0) > reported  # A gang writes nothing while it loads its model.
    attempts = history.load_attempts(output)
    if attempts and attempts[-1].ending and not is_starting and written[paths.RUN] <= reported:
        return 0
    return max(
        max(written.values()) + (start_up_seconds if is_starting else _SILENT_SECONDS) - time.time(), 0
    )
