import functools
import gc
import os

import numpy as np
import pytest

import tests.harness.environment  # noqa: F401
from tests.harness.footage import shot, write_clip
from tests.harness.hub import serve_hub
from tests.harness.kube import control_plane
from tests.harness.proxy import proxy_to
from tests.harness.s3 import minio
from tests.harness.tools import ROOT

# Tests run side by side, and threads that spin for a busy core are very slow.
os.environ |= {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1"}


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Runs the tests that need much memory first, before the ranks that are kept alive have grown."""
    items.sort(key=lambda item: item.get_closest_marker("much_memory") is None)


def pytest_collection_finish():
    gc.freeze()  # The stages collect garbage, and would go through all that has been imported each time.


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio"), os.environ.get("VFT_TEST_HOST", "127.0.0.1")) as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A control plane with the CRD and no nodes."""
    with control_plane(tmp_path_factory.mktemp("cluster")) as kube:
        kube("apply", "--server-side", "-f", ROOT / "crds")
        kube("wait", "--for=condition=Established", "-f", ROOT / "crds")
        yield kube


@pytest.fixture
def kube(cluster):
    return cluster.in_new_namespace()


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    """Gives the folder of a toy CogVideoX whose denoiser has the given settings."""
    from vft_trainer.commands.toy.model import toy_pipeline

    made = {}

    def folder(**settings):
        key = repr(settings)
        if key not in made:
            made[key] = tmp_path_factory.mktemp("model")
            toy_pipeline(**settings).save_pretrained(made[key])
        return made[key]

    return folder


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    """Gives the folder of the toy with that name in `TOYS`."""
    import torch

    from tests.harness.toys import TOYS

    @functools.cache
    def folder(name):
        torch.manual_seed(0)
        TOYS[name].build().save_pretrained(path := tmp_path_factory.mktemp("model"), max_shard_size="400KB")
        return path

    return folder


@pytest.fixture(scope="session")
def toy_captioner(tmp_path_factory):
    from tests.harness.captioners import save_toy_captioner

    return save_toy_captioner(tmp_path_factory.mktemp("captioner"))


@pytest.fixture
def films(tmp_path):
    """Two of three shots each, without captions. A shot fills the toy's bucket twice."""
    for number, name in enumerate("ab"):
        frames = np.concatenate([shot(3 * number + each) for each in range(3)])
        write_clip(tmp_path / f"films/{name}.mp4", frames).with_suffix(".txt").unlink()
    return tmp_path / "films"


@pytest.fixture
def clips(tmp_path):
    from vft_trainer.commands.toy.clips import moving_shapes, write_dataset

    write_dataset(tmp_path / "clips", moving_shapes())
    return tmp_path / "clips"


@pytest.fixture
def proxy(s3):
    with proxy_to(s3.endpoint) as server:
        yield server


@pytest.fixture
def hub():
    with serve_hub("127.0.0.1", int(os.environ["HF_ENDPOINT"].rpartition(":")[2])) as server:
        yield server
