"""A step with each setting that saves memory, beside the plain one. Each trains in a process of its own."""

import json
import sys

from benchmarks.ranks import run_ranks
from benchmarks.rows import Row
from benchmarks.subjects import FOR_TRAINING, job_on_a_bucket, train_here
from vft.protocol.stages import Stage, StageRequest, Verdict
from vft.runs import history

_PLAIN = {"steps": 5, "lora": {"rank": 32}, "recompute": "exceptAttention", "zero": {"stage": 0}}
_OPTIONS = {
    "plain": {},
    "basePrecision: int8": {"basePrecision": "int8"},
    "basePrecision: fp8": {"basePrecision": "fp8"},
    "fp8Matmul": {"basePrecision": "fp8", "fp8Matmul": True},
    "adamw8bit": {"optimizer": {"name": "adamw8bit"}},
    "prodigy": {"optimizer": {"name": "prodigy"}},
    "ZeRO-3": {"zero": {"stage": 3}},
    "ZeRO-3, offload: all": {"zero": {"stage": 3, "offload": "all"}},
}


def measure(folder, name):
    subject = FOR_TRAINING[name]
    on_gpu, plain = subject.device == "cuda", None
    with job_on_a_bucket(folder, subject, clips=1) as (job, _):
        job = job.but(train=_PLAIN | {"precision": "bf16" if on_gpu else "fp32"})
        job.but(train={"compile": "never"}).prepare()
        for number, (option, train) in enumerate(_OPTIONS.items()):
            if option == "fp8Matmul" and not on_gpu:  # A CPU only emulates it.
                continue
            changed = job.elsewhere(number).but(train=train).prepare()
            (problem,) = run_ranks(__name__, 1, changed.request(Stage.TRAIN).model_dump_json())
            assert not problem, problem
            step = max(history.load_metrics(changed.output)[2:], key=lambda each: each.samples_per_second)
            plain = plain or step
            detail = f"{1 / step.samples_per_second:.2f} s a step"
            if on_gpu:
                detail += f", {step.peak_memory_bytes / 1e9:.1f} GB" + (
                    f", MFU {step.mfu:.0%}" if step.mfu else ""
                )
            yield Row(
                f"{subject.name}, {option}", step.samples_per_second / plain.samples_per_second, "x", detail
            )


if __name__ == "__main__":
    outcome = train_here(StageRequest.model_validate_json(sys.argv[1]))
    print(json.dumps(None if outcome.verdict is Verdict.COMPLETE else outcome.message))
