"""A small job, and ways to run it."""

import json
import tempfile
from functools import partial
from pathlib import Path

import safetensors.torch

from tests.harness.specs import manifest
from vft.protocol.stage_table import stage_after
from vft.protocol.stages import Stage, StageRequest, Verdict
from vft.runs import paths
from vft.spec import Spec
from vft.spec.resolved import overlay
from vft.store import open_store
from vft_trainer.methods import method_of
from vft_trainer.planning.resolve import resolve_run
from vft_trainer.scanning.dataset_scan import scan_dataset
from vft_trainer.scanning.survey import defaults_from_footage
from vft_trainer.stages.pod import Pod
from vft_trainer.stages.worker import run_stage


class Job:
    """Scans and encodes in the test's own process, and trains on `Ranks`."""

    def __init__(self, folder, settings, ranks, method_of=method_of):
        self.folder, self.settings, self._ranks, self.method_of = folder, settings, ranks, method_of

    def but(self, **changes):
        return Job(self.folder, overlay(self.settings, changes), self._ranks, self.method_of)

    def by(self, method):
        """The same job, whose ranks train by a method of `tests.harness.methods`."""
        return Job(self.folder, self.settings, self._ranks, method)

    def elsewhere(self, name):
        """The same job with an output of its own, beside this one's."""
        return self.but(storage={"output": f"{self.settings['storage']['output']}-{name}"})

    @property
    def spec(self):
        return Spec.model_validate(self.settings)

    @property
    def output(self):
        return open_store(self.spec.storage.output, self.spec.storage)

    @property
    def cache(self):
        return open_store(self.json(paths.RUN)["spec"]["storage"]["cache"], self.spec.storage)

    def json(self, key):
        return json.loads(self.output.read(key))

    def examples(self):
        return Pod(self.request(Stage.TRAIN), 0).examples(paths.EXAMPLE_LIST)

    def scan_dataset(self):
        """The examples and the report, whatever the limits."""
        pod = Pod(self.request(Stage.SCAN), 0)
        derive = partial(defaults_from_footage, workspace=pod.workspace)
        run, _ = resolve_run(self.spec, None, pod.store, pod.scratch, derive)
        return scan_dataset(run, pod.workspace)[:2]

    def weights(self):
        return safetensors.torch.load(self.output.read(f"{paths.FINAL_EXPORT}/{paths.LORA_WEIGHTS}"))

    def file(self):
        path = self.folder / "job.yaml"
        path.write_text(json.dumps(manifest(self.settings)))
        return path

    def request(self, stage, **details):
        return StageRequest(
            stage=stage, spec=self.spec, scratch=Path(tempfile.mkdtemp(dir=self.folder)), **details
        )

    def stage(self, stage, *, index=0, **details):
        if stage is Stage.TRAIN:
            compute = self.spec.compute
            request = self.request(stage, pods=compute.nodes, **details)
            return self._ranks(compute.ranks).train(request, self.method_of)
        return run_stage(Pod(self.request(stage, **details), index))

    def send(self, signal):
        """To the last rank of its gang."""
        self._ranks(self.spec.compute.ranks).processes[-1].send_signal(signal)

    def attempt(self, *, until=None):
        """The outcome of the first stage that fails, or else of the last that was run."""
        stage, plan = Stage.SCAN, None
        while True:
            outcome = self.stage(stage)
            plan = outcome.plan or plan
            if outcome.verdict is not Verdict.COMPLETE or (stage := stage_after(stage, plan)) in {
                None,
                until,
            }:
                return outcome

    def run(self, *, until=None):
        outcome = self.attempt(until=until)
        assert outcome.verdict is Verdict.COMPLETE, outcome.message
        return self

    def prepare(self):
        return self.run(until=Stage.TRAIN)

    def refusal(self, stage=Stage.SCAN):
        outcome = self.stage(stage)
        assert outcome.verdict is Verdict.REFUSED, outcome
        return outcome.message
