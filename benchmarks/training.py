"""One rank's training step, streaming from a store with latency, beside the baseline's.

On a CPU the two take turns; a GPU has no room for that. Each side's fastest step counts, since whatever else
the machine does can only slow one down.
"""

import gc
import itertools
import statistics
from unittest import mock

import torch

from benchmarks import baseline
from benchmarks.bucket import LATENCY
from benchmarks.rows import Row
from benchmarks.subjects import FOR_TRAINING, job_on_a_bucket
from tests.harness.reference import parts_of
from vft.protocol.stages import Stage, Verdict
from vft.runs import history, paths
from vft_trainer.planning.memory_fit import MemoryFit
from vft_trainer.runtime.hardware import peak_operations
from vft_trainer.tracking.recorder import Recorder

_TURNS = {"cpu": 14, "cuda": 2}
"""The steps of the baseline. A GPU takes the same time for each but the first."""
_SETTINGS = {
    # On a CPU nothing would be recomputed by default.
    "cpu": {"steps": 18, "precision": "fp32", "lora": {"rank": 16}, "recompute": "exceptAttention"},
    # `auto` would come to the same, after timing four more passes.
    "cuda": {"steps": 4, "compile": "always", "lora": {"rank": 128}},
}


def measure(folder, name):
    subject = FOR_TRAINING[name]
    device, on_gpu = torch.device(subject.device), subject.device == "cuda"
    with job_on_a_bucket(folder, subject, clips=1) as (job, bucket):
        job = job.but(train=_SETTINGS[device.type], compute={"diskCacheGigabytes": 0})
        job.but(train={"compile": "never"}).prepare()
        run = parts_of(job.prepare())
        turns, theirs = itertools.islice(baseline.step_seconds(job, device), _TURNS[device.type]), []
        if on_gpu:
            theirs, their_peak, turns = list(turns), torch.cuda.max_memory_allocated(), ()
            gc.collect()
            torch.cuda.empty_cache()

        def record_and_yield(recorder, *arguments, record=Recorder.record):
            metrics = record(recorder, *arguments)
            with recorder.pause("validating"):
                theirs.extend(itertools.islice(turns, 1))
            return metrics

        bucket.latency = LATENCY
        with mock.patch.object(Recorder, "record", record_and_yield):
            outcome = job.stage(Stage.TRAIN)
        assert outcome.verdict is Verdict.COMPLETE, outcome.message
        steps = history.load_metrics(job.output)[2:]  # The first step reads nothing ahead.
        chosen = job.json(paths.RUN)["fastPaths"]

    in_turns, alone = (steps, steps) if on_gpu else (steps[: len(theirs) - 1], steps[len(theirs) :])
    theirs, ours = min(theirs), min(1 / step.samples_per_second for step in in_turns)
    fit = MemoryFit(run.family, run.spec)
    model = fit.model
    attention = model.attention_operations / (model.attention_operations + model.other_operations)
    detail = f"{theirs:.2f} s a sample against {ours:.2f} s; attention is {attention:.0%} of the operations"
    goal = subject.goal or 1.15
    yield Row(f"Training {subject.name}, over the baseline", theirs / ours, "x", detail, at_least=goal)
    # Only steps with no turn of the baseline's to read ahead in can show a wait.
    waited = 100 * statistics.fmean(step.data_wait_seconds * step.samples_per_second for step in alone)
    yield Row("  waiting for data", waited, "%", at_most=2)
    if not on_gpu:
        return
    memory = fit.memory(run.spec.train.but(recompute=chosen["recompute"]))
    estimate = memory.total - memory.runtime
    detail = f"baseline {their_peak / 1e9:.1f}, estimate {estimate / 1e9:.1f}; {chosen}"
    yield Row("  peak memory", max(step.peak_memory_bytes for step in steps) / 1e9, "GB", detail)
    if peak := peak_operations(torch.cuda.get_device_name()):
        at_the_peak = 100 * model.training_operations / peak
        yield Row("  MFU", at_the_peak / ours, "%", f"baseline {at_the_peak / theirs:.1f}")
