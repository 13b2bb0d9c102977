"""How long a checkpoint holds training up on a slow store. Every other one is made to block."""

import statistics
import time
from unittest import mock

from benchmarks.bucket import LATENCY
from benchmarks.rows import Row
from benchmarks.subjects import Subject, job_on_a_bucket, small
from vft.protocol.stages import Stage, Verdict
from vft_trainer.checkpoints.writer import CheckpointWriter

_BYTES_A_SECOND = 10e6


def measure(folder):
    save, seconds = CheckpointWriter.save, []

    def timed_save(writer, **details):
        start = time.monotonic()
        save(writer, **details)
        if len(seconds) % 2:
            writer.wait()
        seconds.append(time.monotonic() - start)

    subject = Subject("small", small, (25, 256, 256), 8, "cpu")
    with job_on_a_bucket(folder, subject, clips=1) as (job, bucket):
        job = job.but(train={"steps": 60, "precision": "fp32"}, checkpoints={"everySteps": 10}).prepare()
        bucket.latency, bucket.bytes_a_second = LATENCY, _BYTES_A_SECOND
        with mock.patch.object(CheckpointWriter, "save", timed_save):
            outcome = job.stage(Stage.TRAIN)
    assert outcome.verdict is Verdict.COMPLETE, outcome.message
    paused, blocked = statistics.fmean(seconds[::2]), statistics.fmean(seconds[1::2])
    detail = f"{paused:.3f} s against {blocked:.2f} s"
    yield Row("A checkpoint's pause, of a blocking save", 100 * paused / blocked, "%", detail, at_most=10)
