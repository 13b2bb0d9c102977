"""`vft list` over many long runs, against a store with latency."""

import json
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime, timedelta

from benchmarks.bucket import LATENCY, serve_bucket
from benchmarks.rows import Row
from tests.harness.jobs import Job
from vft.protocol.stages import Evaluation
from vft.runs import history, paths, record_files
from vft.runs.history import BANDS, Attempt, Measure, Seconds, StepMetrics
from vft.runs.results import Result
from vft.runs.run_record import load_run
from vft_trainer.commands.toy.clips import moving_shapes, write_dataset
from vft_trainer.commands.toy.model import toy_pipeline

RUNS, STEPS, ATTEMPTS = 1000, 2000, 3
_START = datetime(2026, 1, 1, tzinfo=UTC)
_HELD_OUT = Evaluation(loss=0.25, clips="heldOut")
_MEASURE = Measure(examples="harbour", noise="0.1, 0.3, 0.5, 0.7, 0.9")
_VFT_THAT_PRINTS_ITS_PEAK = (
    "import atexit, sys; from benchmarks.peak import peak_bytes; from vft.cli import main;"
    " atexit.register(lambda: print(peak_bytes(), file=sys.stderr)); main()"
)


def scanned_run(folder):
    """The run.json of a real scan."""
    toy_pipeline().save_pretrained(folder / "model")
    write_dataset(folder / "clips", moving_shapes())
    settings = {
        "model": {"source": str(folder / "model")},
        "data": {"source": str(folder / "clips")},
        "train": {"steps": STEPS},
        "compute": {"gpusPerNode": 0},
        "storage": {"output": str(folder / "output")},
    }
    return load_run(Job(folder, settings, None).prepare().output)


def metrics():
    figures = ("loss", "gradient_norm", "learning_rate", "samples_per_second", "mfu", "data_wait_seconds")
    line = StepMetrics(step=0, time=_START, **dict.fromkeys(figures, 1 / 3)).but(
        loss_by_band=dict.fromkeys(BANDS, 1 / 3), peak_memory_bytes=10**10
    )
    return history.to_lines(
        line.but(step=step, held_out=None if step % 250 else _HELD_OUT) for step in range(STEPS + 1)
    )


def attempts(*, with_totals):
    """The releases' attempts have no totals."""
    written = []
    for number in range(ATTEMPTS):
        attempt = Attempt(
            started_at=_START + timedelta(hours=number),
            updated_at=_START + timedelta(hours=number + 1),
            ranks=8,
            device="H100",
            first_step=STEPS * number // ATTEMPTS,
            last_step=STEPS * (number + 1) // ATTEMPTS,
            total_steps=STEPS,
            seconds=Seconds(training=3600),
            ending="stopped on request",
        )
        totals = {"earlier_attempts": number, "earlier_rank_seconds": history.total_rank_seconds(written)}
        written.append(
            attempt.but(held_out=_HELD_OUT, held_out_measure=_MEASURE, **totals) if with_totals else attempt
        )
    return written


def fill(bucket, run, *, with_totals):
    """Every other run is finished, and each has a learning rate of its own."""
    # The bucket's files all have one time, so the newest attempt gets the name that is listed first.
    names = sorted((uuid.uuid4().hex for _ in range(ATTEMPTS)), reverse=True)
    shared = {paths.METRICS: metrics()} | {
        f"{paths.ATTEMPTS}/{name}.json": record_files.to_json(attempt)
        for name, attempt in zip(names, attempts(with_totals=with_totals), strict=True)
    }
    result = record_files.to_json(Result(latents_encoded=0, texts_encoded=0, step=STEPS, held_out=_HELD_OUT))
    for number in range(RUNS):
        spec = run.spec.but(train=run.spec.train.but(learning_rate=1e-6 * (number + 1)))
        files = shared | {paths.RUN: record_files.to_json(run.but(spec=spec))}
        files |= {paths.RESULT: result} if number % 2 else {}
        bucket.objects.update({f"runs/{number:04d}/{key}": content for key, content in files.items()})


def measured_list(run, *, with_totals):
    """The peak memory in MB, the requests for each run, and the seconds."""
    with serve_bucket() as bucket:
        fill(bucket, run, with_totals=with_totals)
        arguments = ["list", "s3://bench/runs", "--json", "--endpoint", bucket.endpoint]
        bucket.latency, start = LATENCY, time.monotonic()
        done = subprocess.run(
            [sys.executable, "-c", _VFT_THAT_PRINTS_ITS_PEAK, *arguments], capture_output=True, check=True
        )
        seconds = time.monotonic() - start
    figures = [(listed["heldOutLoss"], listed["gpuHours"]) for listed in json.loads(done.stdout)["runs"]]
    assert figures == [(_HELD_OUT.loss, 8 * ATTEMPTS)] * RUNS
    return int(done.stderr) / 1e6, bucket.requests / RUNS, seconds


def measure(folder):
    run = scanned_run(folder)
    megabytes, requests, seconds = measured_list(run, with_totals=True)
    subject = f"List of {RUNS:,} runs of {STEPS:,} steps, peak memory"
    yield Row(subject, megabytes, "MB", f"{seconds:.0f} s", at_most=200)
    yield Row("  requests a run", requests, at_most=5)
    megabytes, requests, seconds = measured_list(run, with_totals=False)
    detail = f"{seconds:.0f} s, {requests:.1f} requests a run"
    yield Row("  peak memory for runs of the releases", megabytes, "MB", detail, at_most=200)
