from unittest import mock

import pytest

from tests.harness.jobs import Job
from tests.harness.ranks import Ranks
from tests.harness.toys import TOYS, with_small_pictures
from vft_trainer.planning import memory_fit


@pytest.fixture(scope="session", autouse=True)
def _trace_each_model_once():
    """Hundreds of scans would each spend most of their time on tracing the same toy."""
    trace_memory, known = memory_fit.trace_memory, {}

    def described(plan):
        settings = {"mode", "modules", "lora", "text_encoder", "precision", "base_precision", "fp8_matmul"}
        settings.add("guided_target")  # Preservation is of one type, with or without it.
        task = plan.family.task
        roles = [role.name for role in task.roles]
        return plan.kind, plan.family.config, task.name, roles, plan.train.model_dump(include=settings)

    def remembered(method, spec, bucket, *, degree):
        data = spec.data.model_dump(include={"text_tokens", "references", "fps"})
        plans = list(map(described, method.models().values()))
        key = repr((type(method), plans, spec.train.distillation, data, bucket, degree))
        if key not in known:
            known[key] = trace_memory(method, spec, bucket, degree=degree)
        return known[key]

    with mock.patch.object(memory_fit, "trace_memory", remembered):
        yield


@pytest.fixture(scope="session")
def ranks():
    started = {}

    def of_size(size):
        if size not in started:
            started[size] = Ranks(size)
        return started[size]

    yield of_size
    for gang in started.values():
        gang.close()


@pytest.fixture
def job(tmp_path, toy_model, clips, ranks):
    settings = {
        "model": {"source": str(toy_model())},
        "data": {"source": str(clips), "vaePrecision": "fp32", "textPrecision": "fp32"},
        "train": {
            "steps": 6,
            "lora": {"rank": 3},
            "globalBatchSize": 4,
            "learningRate": 1e-2,
            "precision": "fp32",
            "zero": {"stage": 2},
        },
        "compute": {"gpusPerNode": 0},
        "storage": {"output": str(tmp_path / "output")},
    }
    return Job(tmp_path, settings, ranks)


@pytest.fixture
def job_for(job, toy_folder, clips, monkeypatch):
    """The job with the toy of that name, and with what that needs besides the clips."""

    def changed(name, *, small_pictures=True):
        toy = TOYS[name]
        toy.add_to_clips(clips)
        if small_pictures and "Edit" in name:
            with_small_pictures(monkeypatch)
        bucket = dict(zip(("frames", "height", "width"), toy.bucket, strict=True))
        return job.but(
            model={"source": str(toy_folder(name))} | toy.model,
            data={"buckets": [bucket], "fps": 8} | toy.data,
        )

    return changed


@pytest.fixture
def s3_job(job, s3, toy_model, clips):
    bucket = s3.new_bucket()
    return job.but(
        model={"source": s3.put_folder(toy_model(), f"{bucket}/model")},
        data={"source": s3.put_folder(clips, f"{bucket}/clips")},
        storage={"output": f"{bucket}/output", "endpoint": s3.endpoint},
    )
