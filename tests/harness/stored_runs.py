"""A run's files as training leaves them, written without training."""

import uuid
from datetime import UTC, datetime, timedelta

from typer.testing import CliRunner

from tests.harness.specs import spec_with
from vft.cli import app
from vft.common.errors import ExplainedError
from vft.protocol.stages import Evaluation
from vft.runs import history, paths, record_files
from vft.runs.cache_scheme import CacheScheme
from vft.runs.history import Attempt, Measure, Seconds, StepMetrics
from vft.runs.manifests import CheckpointManifest, ExportManifest, Recipe, StoredFile
from vft.runs.pinned_model import PinnedModel
from vft.runs.results import Result
from vft.runs.run_record import Ancestor, Run
from vft.spec import Spec
from vft.spec.resolved import resolve, with_plain_defaults

MEASURE = Measure(examples="harbour", noise="0.1, 0.3, 0.5, 0.7, 0.9")
_START = datetime(2026, 1, 1, tzinfo=UTC)
_OF_THE_FAMILY = {
    "data": {
        "buckets": [{"frames": 9, "height": 32, "width": 32}],
        "fps": 8,
        "textTokens": 8,
        "vaePrecision": "fp32",
    },
    "train": {
        "lora": {"alpha": 64, "targets": ["to_q"]},
        "learningRate": 1e-4,
        "zero": {"stage": 2},
        "globalBatchSize": 1,
    },
    "compute": {"gpusPerNode": 0},
    "storage": {"cache": "cache"},
}


def command(*arguments):
    """What a `vft` command that needs no trainer prints, or its error. It runs in this process."""
    done = CliRunner().invoke(app, list(map(str, arguments)))
    if isinstance(done.exception, ExplainedError):
        return f"error: {done.exception}"
    assert done.exit_code == 0, done.exception or done.output
    return done.stdout


def contents(folder):
    """Every file below a folder, without following links."""
    files = (file for file in folder.rglob("*") if file.is_file() and not file.is_symlink())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


class StoredRun:
    def __init__(self, output, **settings):
        self.output, self.steps = output, []
        defaults = with_plain_defaults(_OF_THE_FAMILY)
        spec = Spec.model_validate(spec_with(storage={"output": output.url()}, **settings))
        model = PinnedModel(
            fingerprint="", files=[], family="Wan", task="textToVideo", denoiser="transformer", configs={}
        )
        self.write_run(
            Run(
                id=uuid.uuid4().hex,
                spec=resolve(spec, defaults),
                defaults=defaults,
                model=model,
                versions={"videofinetune": "0"},
                cache_scheme=CacheScheme(latents="", texts="", still_buckets=[], tiled_buckets=[]),
                location=output.url(),
            )
        )

    def write_run(self, run):
        self.run = run
        self.output.write(paths.RUN, record_files.to_json(run))

    def scanned_at(self, output):
        """Becomes the copy that is in `output`, as its first scan leaves it."""
        original = Ancestor(id=self.run.id, output=self.output.url(), step=len(self.steps), relation="copy")
        self.output = output
        self.write_run(self.run.but(id=uuid.uuid4().hex, location=output.url(), lineage=[original]))

    def train(self, *losses, clips="heldOut", measure=MEASURE, files=(paths.LORA_WEIGHTS,)):
        """Takes a step for each held-out loss, and saves and exports it."""
        for loss in losses:
            step = len(self.steps) + 1
            held_out = Evaluation(loss=loss, clips=clips)
            self.steps.append(
                StepMetrics(step=step, time=_START, loss=1, held_out=held_out, held_out_measure=measure)
            )
            self._export(paths.export(step), files)
            self._save(step, loss)
        self.output.write(paths.METRICS, history.to_lines(self.steps))
        return self

    def end_attempt(self, **details):
        """Each attempt holds two ranks for an hour."""
        start = _START + timedelta(hours=len(list(self.output.list(paths.ATTEMPTS))))
        attempt = Attempt(
            started_at=start,
            updated_at=start + timedelta(hours=1),
            ranks=2,
            device="cpu",
            first_step=0,
            last_step=len(self.steps),
            total_steps=self.run.spec.train.steps,
            seconds=Seconds(training=3000),
        )
        key = f"{paths.ATTEMPTS}/{uuid.uuid4().hex}.json"
        self.output.write(key, record_files.to_json(attempt.but(**details)))
        return self

    def finish(self, *, stopped_early=False, **details):
        last = self.steps[-1]
        self._export(paths.FINAL_EXPORT, [paths.LORA_WEIGHTS])
        self.end_attempt(total_steps=last.step, stopped_early=stopped_early, **details)
        result = Result(latents_encoded=0, texts_encoded=0, step=last.step, held_out=last.held_out)
        self.output.write(paths.RESULT, record_files.to_json(result))
        return self

    def _export(self, folder, names):
        last = self.steps[-1]
        files = [self._put(folder, name, f"{name} of step {last.step}".encode()) for name in names]
        recipe = Recipe.of(self.run)
        self._commit(
            folder,
            ExportManifest(step=last.step, files=files, recipe=recipe, held_out_loss=last.held_out.loss),
        )

    def _save(self, step, loss):
        folder, writer = paths.checkpoint(step), "0" * 32
        manifest = CheckpointManifest(
            step=step,
            files=[self._put(folder, f"{writer}/part-00000.safetensors", b"state")],
            metrics=self._put(folder, f"{writer}/{paths.METRICS}", history.to_lines(self.steps)),
            updates=step,
            recent_losses=[],
            held_out_loss=loss,
            scheduled=True,
        )
        self._commit(folder, manifest)

    def _put(self, folder, path, content):
        self.output.write(f"{folder}/{path}", content)
        return StoredFile.of_content(content, path)

    def _commit(self, folder, manifest):
        self.output.write(
            f"{folder}/{paths.MANIFEST}", record_files.to_json(manifest.but(run_id=self.run.id))
        )
