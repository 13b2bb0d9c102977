import os
import tempfile

import pytest

from tests.harness.proxy import proxy_to
from tests.harness.s3 import CREDENTIALS, minio
from vft.machine import free_port

# Set before any library reads them. No test reaches the real Hub, a metadata service or a user's account.
for name in [name for name in os.environ if name.startswith(("AWS_", "HF_"))]:
    del os.environ[name]
HUB_HOME = tempfile.TemporaryDirectory()
os.environ |= CREDENTIALS | {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "CUDA_VISIBLE_DEVICES": "",
    "DO_NOT_TRACK": "1",
    "DS_ACCELERATOR": "cpu",
    "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
    "HF_HOME": HUB_HOME.name,
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",
}


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio"), os.environ.get("VFT_TEST_HOST", "127.0.0.1")) as server:
        yield server


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    """Gives the folder of a toy CogVideoX whose denoiser has the given settings."""
    from vft_trainer.demo.toy import toy_pipeline

    made = {}

    def folder(**settings):
        key = repr(settings)
        if key not in made:
            made[key] = tmp_path_factory.mktemp("model")
            toy_pipeline(**settings).save_pretrained(made[key])
        return made[key]

    return folder


@pytest.fixture
def clips(tmp_path):
    from vft_trainer.demo.clips import moving_shapes, write_dataset

    write_dataset(tmp_path / "clips", moving_shapes())
    return tmp_path / "clips"


@pytest.fixture
def proxy(s3):
    with proxy_to(s3.endpoint) as server:
        yield server
