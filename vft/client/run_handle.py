"""One run, by its resource or by its output: reading it, waiting for it, fetching, forking and deleting."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from vft.client.arguments import local_path, location_text, step_number
from vft.client.job import Job, JobLike, as_job
from vft.common.errors import ExplainedError, Unavailable, UserError
from vft.common.formatting import duration
from vft.launch.cluster import Resource
from vft.launch.locate import locate, open_output, starting_at
from vft.protocol.stages import Stage
from vft.protocol.status import CHANGES_UNUSED, ENDED, Phase, Status
from vft.report.page import Reporter
from vft.report.page_file import write_linked_page
from vft.runs import history, paths, record_files, summary
from vft.runs.delete import Deletion
from vft.runs.delete_sweep import SweepDeletion
from vft.runs.export_names import short_name, step_name
from vft.runs.fetch import choose_export, download, run_or_best_trial
from vft.runs.history import StepMetrics
from vft.runs.kept_logs import read_lines
from vft.runs.log_choice import LogChoice
from vft.runs.run_record import load_run
from vft.runs.shipment import shipment_of
from vft.runs.sweep_record import SweepRecord, find_sweep, load_sweep, refuse_a_sweep
from vft.runs.sweep_summary import SweepSummary
from vft.spec import Storage
from vft.store import Store, absolute

log = logging.getLogger(__name__)

_POLL_SECONDS = 2.0
_AT_REST = {*ENDED, Phase.SUSPENDED}
_MOST_LINK_HOURS = 168
"""S3 honours a signature for a week at most."""


class RunFailedError(ExplainedError):
    """The run that was waited for has failed. Its status says why."""


class WaitTimeoutError(ExplainedError):
    """The run has not ended within the time that was given. It goes on."""


@dataclass(frozen=True)
class FetchedExport:
    step: int
    held_out_loss: float | None
    files: list[Path]


@dataclass(frozen=True)
class DeletionPlan:
    files: list[str]
    """The run's own files, by their paths in the output."""
    bytes: int
    kept: list[str]
    """Other files in the output, which are never deleted."""
    description: str
    """The plan in words, for a person who is asked to confirm it."""


def _log_outage(error: Unavailable) -> None:
    log.warning("No news, since %s", error)


class RunHandle:
    """A run or a sweep, on a cluster or in a store. Each call reads what is there now.

    A sweep's weights, metrics, report and checkpoints are those of its best trial so far.
    """

    def __init__(self, place: Resource | Storage, *, endpoint: str | None = None) -> None:
        # The working directory may change, and a relative path would then name another run.
        self._place = place if isinstance(place, Resource) else place.but(output=absolute(place.output))
        self._endpoint = endpoint
        self._last_storage: Storage | None = None
        self._store: Store | None = None

    def __getstate__(self) -> dict[str, object]:
        """A store holds connections, so a pickled handle opens its own."""
        return vars(self) | {"_store": None}

    def __repr__(self) -> str:
        return f"<RunHandle {self.name}>"

    @property
    def name(self) -> str:
        """The resource's name, or else the output's location."""
        return self._place.name if isinstance(self._place, Resource) else self._place.output

    @property
    def output(self) -> Store:
        """The run's files. Once a resource is gone or out of reach, they are where they were last found."""
        storage = self._storage()
        if self._store is None or storage != self._last_storage:
            self._store, self._last_storage = open_output(storage, endpoint=self._endpoint), storage
        return self._store

    def _storage(self) -> Storage:
        """A resource is asked each time: it gets its pool's endpoint late, and its name may be used again."""
        if not isinstance(self._place, Resource):
            return self._place
        try:
            return self._place.storage()
        except ExplainedError:
            if self._last_storage is None:
                raise
            return self._last_storage

    def status(self) -> Status:
        """The resource's status, or else what the run's files say. Files cannot tell that a run has died."""
        return self._place.status() if isinstance(self._place, Resource) else summary.status_of(self.output)

    def sweep(self) -> SweepRecord | None:
        """The trials and the winner, if this is a sweep."""
        status = self.status()
        return status.sweep if isinstance(status, SweepSummary) else None

    def trial(self, name: str) -> "RunHandle":
        """One of a sweep's trials, by its files."""
        storage = self._storage()
        if name not in (trial.name for trial in load_sweep(self.output).trials):
            raise UserError(f"{self.name} has no trial {name}")
        return RunHandle(storage.but(output=f"{storage.output.rstrip('/')}/{name}"), endpoint=self._endpoint)

    def _own_output(self) -> Store:
        output = self.output
        if isinstance(self._place, Resource):
            self._place.refuse_anothers_files(output)
        return output

    def _run_files(self) -> tuple[Store, str, str | None]:
        """The files and the name of the run or a sweep's best trial, and the export that is its result."""
        output, trial, step = run_or_best_trial(self._own_output())
        return output, trial or self.name, step

    def watch(
        self, *, timeout: float | None = None, on_outage: Callable[[Unavailable], None] = _log_outage
    ) -> Iterator[Status]:
        """Yields the status, and then each change of it, until the run has succeeded or failed.

        Once there has been an answer, it waits out an outage of the cluster or the store. It tells
        `on_outage` once, and yields the status again when the outage is over.
        """
        if timeout is not None and math.isnan(timeout):
            raise UserError("the timeout is nan, and must be seconds, or None for no limit")
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        last: Status | None = None
        outage: str | None = None
        while True:
            try:
                status = self.status()
            except Unavailable as error:
                if last is None:
                    raise
                if str(error) != outage:
                    on_outage(error)
                outage = str(error)
            else:
                if outage or status != last:
                    yield status
                if status.phase in ENDED:
                    return
                last, outage = status, None
            if (seconds_left := deadline - time.monotonic()) <= 0:
                raise WaitTimeoutError(
                    f"{self.name} has not ended within {duration(max(timeout or 0, 0))}"
                    f" ({last.phase}: {last.message})"
                )
            time.sleep(min(_POLL_SECONDS, seconds_left))

    def wait(self, *, timeout: float | None = None) -> Status:
        """Returns the status once the run has succeeded. A suspended run has not ended, and is waited for."""
        for status in self.watch(timeout=timeout):
            if status.phase is Phase.FAILED:
                raise RunFailedError(f"{self.name} has failed: {status.message}")
        for condition in status.conditions:
            if condition.type == CHANGES_UNUSED and condition.status == "True":
                log.warning("Warning: %s", condition.message)
        return status

    def retry(self) -> None:
        """Has the operator continue a run that has failed, or a sweep's trials that have."""
        if not isinstance(self._place, Resource):
            raise UserError(f"{self.name} is an output and not a resource; run its job again to continue it")
        status = self.status()
        if status.phase is not Phase.FAILED and not (
            isinstance(status, SweepSummary) and status.has_failed_trials
        ):
            raise UserError(f"{self.name} has not failed ({status.phase}), so it was not retried")
        self._place.retry()

    def metrics(self) -> list[StepMetrics]:
        """A record for each line of metrics.jsonl. A run that has not begun to train has none."""
        output, _, _ = self._run_files()
        if not isinstance(self._place, Resource):
            load_run(output)  # A mistyped location must not pass for a run without steps.
        return history.load_metrics(output)

    def log(
        self, *, failed: bool = False, stage: Stage | str | None = None, pod: int | None = None
    ) -> list[str]:
        """The lines of a log that a pod has kept in the output. It is chosen as `vft logs` chooses it."""
        if stage not in (None, *Stage):
            raise UserError(f"the stage is {stage!r}, and must be one of {', '.join(Stage)}")
        output, _, _ = run_or_best_trial(self.output)  # A scan that has failed may have left its log.
        kept = LogChoice(output).choose(failed=failed, stage=Stage(stage) if stage else None, index=pod)
        return list(read_lines(output, kept, follow=False))

    def report(self, file: Path | str, *, full_size: bool = True) -> Path:
        """Writes the page of the run's curves, samples, clips and time, over nothing but an earlier page.

        With `full_size`, the samples link to their full files, and those in S3 are copied beside the page.
        """
        file = local_path(file)
        output, _, _ = self._run_files()
        write_linked_page(file, lambda linker: Reporter(output, linker).page(), full_size=full_size)
        return file

    def report_link(self, *, hours: int = 24) -> str:
        """A link to the page that the run keeps up to date. Anyone who has it can open it."""
        if not 1 <= hours <= _MOST_LINK_HOURS:
            raise UserError(f"hours is {hours}, and must be from 1 to {_MOST_LINK_HOURS}")
        output, _, _ = self._run_files()
        return output.link(output.stat(paths.REPORT).key, int(3600 * hours))

    def fetch(
        self,
        folder: Path | str,
        *,
        step: int | str | None = None,
        named: bool = False,
        name: str | None = None,
        show_progress: bool = False,
    ) -> FetchedExport:
        """Downloads an export and verifies it. The same call continues a download that broke off.

        `step` is a number, "final", "best" or "recommended". The default is the run's result. If `named`, a
        LoRA's files are called after the run and the step, and with a `name` by that.
        """
        folder = local_path(folder)
        output, run_name, result = self._run_files()
        export, manifest = choose_export(output, result if step is None else str(step))
        if named and name is None:
            name = step_name(short_name(run_name), manifest.step)
        shipment = shipment_of(output, export, manifest, name)
        files = download(
            output, export, shipment.manifest, folder, shipment.made, show_progress=show_progress
        )
        return FetchedExport(manifest.step, manifest.held_out_loss, files)

    def fork(self, job: JobLike, *, name: str, output: Path | str, step: int | str | None = None) -> Job:
        """A copy of the job that goes on from one of this run's checkpoints. It starts nothing.

        `step` is a number, or "best" by held-out loss. The default is the newest when the fork is scanned.
        """
        if (job := as_job(job)).sweep:
            raise UserError(f"a fork is a run, and {job.name} is a sweep; give a run's job")
        parent, _, _ = self._run_files()
        saved = record_files.committed(parent, paths.CHECKPOINTS)
        if not saved:
            raise UserError(f"{parent.url()} has no checkpoint to fork yet")
        if step == "best":
            step = choose_export(parent, "best")[1].step
        elif step is not None:
            step = step_number(step, choices='a whole number or "best"')
        if step is not None and step not in saved:
            raise UserError(
                f"{parent.url()} has no checkpoint of step {step}; it has those of"
                f" {', '.join(map(str, saved))}"
            )
        origin = {"run": parent.url()} | ({"step": step} if step else {})
        fork = job.with_settings({"metadata.name": name, "storage.output": output, "train.from": origin})
        if absolute(starting_at(fork.spec.storage, fork.folder).output) == absolute(parent.url()):
            raise UserError(f"{output} is the parent's own output; give the fork another")
        return fork

    def plan_deletion(self, *, step: int | None = None) -> DeletionPlan:
        """What `delete` would remove now. It raises wherever that would."""
        return _plan_of(self._deletion_unless_live(step))

    def delete(self, *, step: int | None = None) -> DeletionPlan:
        """Deletes the run's own files with its weights, or only one step's checkpoint, and says what went.

        Of a sweep it deletes all trials. It refuses a run that may be live. The cache, other files and the
        resource itself stay.
        """
        deletion = self._deletion_unless_live(step)
        deletion.carry_out()
        return _plan_of(deletion)

    def _deletion_unless_live(self, step: int | None) -> Deletion | SweepDeletion:
        if step is not None:
            refuse_a_sweep(output := self._own_output())
            return Deletion.of_checkpoint(output, step_number(step))
        if isinstance(self._place, Resource) and (phase := self.status().phase) not in _AT_REST:
            raise UserError(f"{self.name} is live ({phase}), so nothing was deleted; suspend it first")
        output = self._own_output()
        if not output.present([paths.RUN]) and (sweep := find_sweep(output)):
            return SweepDeletion.of(output, sweep)
        return Deletion.of(output)


def open_run(location: JobLike, *, namespace: str | None = None, endpoint: str | None = None) -> RunHandle:
    """Opens a run or a sweep by its resource's name, its job or job file, or its output's URL or path.

    Text without a slash is a resource's name, and a `Path` never is. `endpoint` is the store's URL as seen
    from here. Neither the cluster nor the store is asked anything yet.
    """
    if isinstance(location, Job):
        return RunHandle(starting_at(location.spec.storage, location.folder), endpoint=endpoint)
    return RunHandle(locate(location_text(location), namespace), endpoint=endpoint)


def _plan_of(deletion: Deletion | SweepDeletion) -> DeletionPlan:
    return DeletionPlan(
        files=sorted(entry.key for entry in deletion.own),
        bytes=sum(entry.size for entry in deletion.own),
        kept=deletion.others,
        description="\n".join(deletion.lines()),
    )
