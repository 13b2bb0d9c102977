"""Runs are made, killed, edited, forked, copied, fetched and deleted in any order, among a user's files."""

import hashlib
import itertools
import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from typer.testing import CliRunner

from tests.harness.deaths import attempt_until_killed
from tests.harness.jobs import Job
from vft.cli import app
from vft.common.errors import UserError
from vft.protocol.stages import Verdict
from vft.runs import paths

pytestmark = pytest.mark.slow

FINAL_WEIGHTS = f"{paths.FINAL_EXPORT}/{paths.LORA_WEIGHTS}"
A_RUN = st.integers(0, 5)
BESIDE_A_RUN = [
    "notes.txt",
    "exports/final/mine.safetensors",
    "checkpoints/step-00000001/notes.txt",
    "samples/a.mp4",
]
OF_ANOTHER_TRAINER = [FINAL_WEIGHTS, paths.METRICS, f"{paths.FINAL_EXPORT}/{paths.MODEL_CARD}"]
ELSEWHERE = [
    *("vft-cache/v1/captions/a.txt", "vft-cache/v1/models/mine.bin", "vft-cache/v1/latents/a/b.safetensors"),
    *(f"fetched/{paths.LORA_WEIGHTS}", "fetched/README.md", "fetched/notes.txt"),
]
EDITS = [
    {"train": {"learningRate": 0.5}},
    {"checkpoints": {"keepEvery": 1}},
    {"checkpoints": {"keepEvery": 5}},
    {"exports": {"keepLast": 1}},
    {"data": {"triggerWord": "zqx"}},
]


@dataclass
class Run:
    job: Job
    finished_weights: bytes | None = None
    """What its final export must hold, until the user asks for more steps or deletes it."""

    @property
    def folder(self):
        return Path(self.job.output.url())


class Studio(RuleBasedStateMachine):
    def __init__(self, job):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=job.folder))
        self.template = job.but(
            train={"steps": 2, "globalBatchSize": 1},
            checkpoints={"everySteps": 1, "keepLast": 1},
            storage={"cache": str(self.root / "vft-cache")},
        )
        self.names = (str(self.root / f"run-{number}") for number in itertools.count())
        self.runs = []
        self.foreign = {}

    def chosen(self, number):
        return self.runs[-1 - number % len(self.runs)]

    def add(self, job, **details):
        self.runs.append(run := Run(job.but(storage={"output": next(self.names)}), **details))
        return run

    def plant(self, file):
        """Where a folder is a link, the file is known by where it really is."""
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content := f"a user's {len(self.foreign)}".encode())
        self.foreign[file.resolve()] = content

    def command(self, *arguments):
        """Whether it succeeded. It may refuse, but not crash."""
        result = CliRunner().invoke(app, list(map(str, arguments)))
        if result.exception and not isinstance(result.exception, UserError):
            raise result.exception
        return not result.exception

    def let_a_year_pass(self):
        for folder, _, names in os.walk(self.root):
            for name in names:
                os.utime(Path(folder, name), (1e9, 1e9), follow_symlinks=False)

    @initialize(is_linked=st.booleans())
    def first_run(self, is_linked):
        self.new_run(None, is_linked)

    @rule(taken=st.sampled_from([None, *OF_ANOTHER_TRAINER]), is_linked=st.booleans())
    def new_run(self, taken, is_linked):
        run = self.add(self.template)
        run.folder.mkdir()
        for name in (paths.EXPORTS, paths.CHECKPOINTS) if is_linked else ():
            (disk := self.root / "big-disk" / run.folder.name / name).mkdir(parents=True)
            (run.folder / name).symlink_to(disk)
        if taken:
            self.plant(run.folder / taken)
        assert self.attempt(run) == (not taken)

    def attempt(self, run):
        outcome = run.job.attempt()
        assert outcome.verdict in {Verdict.COMPLETE, Verdict.REFUSED}, outcome.message
        if outcome.verdict is Verdict.COMPLETE:
            assert run.job.json(f"{paths.FINAL_EXPORT}/{paths.MANIFEST}")["step"] == run.job.spec.train.steps
            run.finished_weights = run.finished_weights or run.job.output.read(FINAL_WEIGHTS)
        return outcome.verdict is Verdict.COMPLETE

    def lengthen(self, run):
        run.job = run.job.but(train={"steps": run.job.spec.train.steps + 2})
        run.finished_weights = None

    @rule(number=A_RUN, is_longer=st.booleans())
    def run(self, number, is_longer):
        if is_longer:
            self.lengthen(self.chosen(number))
        self.attempt(self.chosen(number))

    @rule(
        number=A_RUN,
        under=st.sampled_from([paths.FINAL_EXPORT, paths.CHECKPOINTS, ""]),
        writes=st.integers(1, 6),
    )
    def kill(self, number, under, writes):
        self.lengthen(run := self.chosen(number))
        attempt_until_killed(run.job, under=run.job.output.url(under), writes=writes)

    @rule(number=A_RUN, edit=st.sampled_from(EDITS))
    def edit(self, number, edit):
        run = self.chosen(number)
        self.attempt(edited := Run(run.job.but(**edit), run.finished_weights))
        run.finished_weights = edited.finished_weights

    @rule(number=A_RUN)
    def fork(self, number):
        parent = self.chosen(number)
        self.lengthen(fork := self.add(parent.job.but(train={"from": {"run": parent.job.output.url()}})))
        self.attempt(fork)

    @rule(number=A_RUN)
    def copy(self, number):
        original = self.chosen(number)
        if (original.folder / paths.RUN).exists():
            copy = self.add(original.job)
            shutil.copytree(original.folder, copy.folder, symlinks=True)  # As `cp -r` does.
            copied = (file for file in self.foreign if file.is_relative_to(original.folder))
            self.foreign |= {
                copy.folder / file.relative_to(original.folder): self.foreign[file] for file in copied
            }

    @rule(number=A_RUN, name=st.sampled_from(BESIDE_A_RUN), other=st.sampled_from(ELSEWHERE))
    def keep_files_of_ones_own(self, number, name, other):
        self.plant(self.chosen(number).folder / name)
        self.plant(self.root / other)

    @rule(number=A_RUN, step=st.sampled_from(["final", "2"]))
    def fetch(self, number, step):
        run, folder = self.chosen(number), self.root / "fetched"
        if self.command("fetch", run.folder, folder, "--step", step):
            assert_it_is_what_its_manifest_says(folder)
            if step == "final" and run.finished_weights:
                assert (folder / paths.LORA_WEIGHTS).read_bytes() == run.finished_weights

    @rule(number=A_RUN, options=st.sampled_from([[], ["--step", 1]]))
    def delete(self, number, options):
        self.let_a_year_pass()
        run = self.chosen(number)
        if self.command("delete", run.folder, "--yes", *options) and not options:
            run.finished_weights = None

    @rule()
    def collect(self):
        self.let_a_year_pass()
        self.command("cache", self.root / "vft-cache", "--collect")

    @invariant()
    def no_foreign_byte_changes(self):
        assert {file: file.read_bytes() for file in self.foreign} == self.foreign

    @invariant()
    def no_finished_export_is_lost_unasked(self):
        for run in (run for run in self.runs if run.finished_weights):
            assert (run.folder / FINAL_WEIGHTS).read_bytes() == run.finished_weights
            assert (run.folder / paths.FINAL_EXPORT / paths.MANIFEST).exists()

    @invariant()
    def every_export_is_what_its_manifest_says(self):
        for run in self.runs:
            for manifest in (run.folder / paths.EXPORTS).glob(f"*/{paths.MANIFEST}"):
                assert_it_is_what_its_manifest_says(manifest.parent)


def assert_it_is_what_its_manifest_says(export):
    for file in json.loads((export / paths.MANIFEST).read_text())["files"]:
        assert hashlib.sha256((export / file["path"]).read_bytes()).hexdigest() == file["sha256"], export


@pytest.mark.parametrize(("stories", "length"), [(2, 10), pytest.param(12, 16, marks=pytest.mark.release)])
def test_no_story_hurts_a_file(job, stories, length):
    limits = settings(
        max_examples=stories,
        stateful_step_count=length,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # Shrinking would train for hours.
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(0)(lambda: Studio(job)), settings=limits)
