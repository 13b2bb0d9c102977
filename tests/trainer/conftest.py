import os

import pytest

from tests.harness.hub import serve_hub
from tests.harness.jobs import Job
from tests.harness.ranks import Ranks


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
        "data": {"source": str(clips), "encoderPrecision": "fp32"},
        "train": {
            "steps": 6,
            "lora": {"rank": 3},
            "globalBatchSize": 4,
            "learningRate": 1e-2,
            "precision": "fp32",
        },
        "compute": {"gpusPerNode": 0},
        "storage": {"output": str(tmp_path / "output")},
    }
    return Job(tmp_path, settings, ranks)


@pytest.fixture
def s3_job(job, s3, toy_model, clips):
    bucket = s3.new_bucket()
    return job.but(
        model={"source": s3.put_folder(toy_model(), f"{bucket}/model")},
        data={"source": s3.put_folder(clips, f"{bucket}/clips")},
        storage={"output": f"{bucket}/output", "endpoint": s3.endpoint},
    )


@pytest.fixture
def hub():
    with serve_hub("127.0.0.1", int(os.environ["HF_ENDPOINT"].rpartition(":")[2])) as server:
        yield server
