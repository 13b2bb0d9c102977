"""What a stage gets from the pod that it runs in. A stage hands on only the parts that each callee uses."""

import functools
from datetime import UTC, datetime

from vft.common.errors import UserError
from vft.protocol.stages import Stage, StageRequest
from vft.runs import paths, record_files
from vft.runs.run_record import Run
from vft.store import Store, open_store
from vft_trainer.data.example import Example
from vft_trainer.models.local import LocalModel
from vft_trainer.outputs.example_list import load_examples
from vft_trainer.runtime.progress import ProgressDisplay, ProgressReporter
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.supervisor.mailbox import Mailbox


class Pod:
    def __init__(self, request: StageRequest, index: int, *, worker: int = 0) -> None:
        self.request = request
        self.index = index
        self.worker = worker
        self.started_at = datetime.now(UTC)
        self.mailbox = Mailbox.of(request, index)
        self.shared_scratch = request.scratch / f"pod-{index}"
        self.scratch = self.shared_scratch / f"worker-{worker}"
        self.scratch.mkdir(exist_ok=True)
        # A pod's workers, and a gang's pods, would all say the same.
        is_shown = worker == 0 and (index == 0 or request.stage is not Stage.TRAIN)
        self.progress = ProgressReporter(
            self.mailbox.beat,
            self.mailbox.post_progress if worker == 0 else None,
            ProgressDisplay(may_draw=index == 0) if is_shown else None,
        )
        self.workspace = Workspace(self.store, self.scratch, self.progress)
        self.shared_workspace = Workspace(self.store, self.shared_scratch, self.progress, request.model_cache)
        """For fetching models, which all of the pod's workers use."""

    def store(self, location: str, *, patient: bool = True) -> Store:
        """Opens a store whose requests count as heartbeats, so that an outage is not taken for a hang."""
        return open_store(location, self.request.spec.storage, patient=patient, on_request=self.mailbox.beat)

    @functools.cached_property
    def output(self) -> Store:
        return self.store(self.request.spec.storage.output)

    @functools.cached_property
    def run(self) -> Run:
        """The run as the scan left it."""
        if run := record_files.find(self.output, paths.RUN, Run):
            return run
        raise UserError(
            f"{self.output.url(paths.RUN)}, which the scan wrote, is not there;"
            " a folder must be on a volume that every pod mounts"
        )

    @functools.cached_property
    def cache(self) -> Store:
        return self.store(self.run.spec.storage.cache)

    @functools.cached_property
    def model(self) -> LocalModel:
        pinned = self.run.model
        store = self.cache if pinned.commit else self.store(self.run.spec.model.source)
        return LocalModel(pinned, store, self.shared_workspace)

    def examples(self, key: str) -> list[Example]:
        return load_examples(self.output, key, self.run)
