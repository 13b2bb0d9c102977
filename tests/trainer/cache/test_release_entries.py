"""Release 0.1.0 kept a first frame in its latent's entry. Those entries serve old runs and new ones."""

import json
import tarfile

import pytest
import safetensors.torch
import torch
from PIL import Image

from tests.compatibility import release
from tests.harness.commands import vft
from tests.harness.jobs import Job
from tests.harness.tiers import quick_only
from vft import paths
from vft.stages import Stage

pytestmark = pytest.mark.slow


@pytest.fixture
def sealed(tmp_path, monkeypatch, ranks):
    """An image-to-video run that the release has encoded and sealed."""
    with tarfile.open(release.FIRST.fixtures) as tar:
        tar.extractall(tmp_path, filter="data")
    folder = tmp_path / "sealed/wan-image-to-video"
    monkeypatch.chdir(folder)
    return Job(folder, json.loads((folder / "job.yaml").read_text())["spec"], ranks)


def assert_it_ends_with_the_releases_weights(job):
    assert (done := vft("run", job.file())).returncode == 0, done.stderr
    expected = safetensors.torch.load_file(job.folder / "expected.safetensors")
    torch.testing.assert_close(job.weights(), expected, atol=1e-5, rtol=0)


def test_a_new_run_encodes_nothing(sealed):
    job = sealed.elsewhere("new")
    assert job.stage(Stage.SCAN).plan.encode_pods == 0
    anew = sealed.elsewhere("anew").but(storage={"cache": "own"})
    for each in (job, anew):
        assert (done := vft("run", each.file())).returncode == 0, done.stderr
    torch.testing.assert_close(job.weights(), anew.weights(), atol=1e-5, rtol=0)


def test_a_lost_entry_of_a_sealed_run_is_encoded_again_with_its_first_frame(sealed):
    files = sorted(sealed.folder.glob("vft-cache/v1/latents/*/*/*"))
    for file in files:
        file.unlink()
    assert_it_ends_with_the_releases_weights(sealed)
    assert sorted(sealed.folder.glob("vft-cache/v1/latents/*/*/*")) == files


@pytest.mark.skipif(not release.FIRST.is_in_history(), reason="a shallow clone lacks the release")
@pytest.mark.parametrize(
    "name", quick_only(["LTX I2V", "Wan 2.1 I2V", "CogVideoX 5B I2V"], ["CogVideoX 5B I2V"])
)
def test_a_listed_picture_gives_the_releases_weights_from_either_kind_of_entry(
    job_for, clips, tmp_path, name
):
    Image.new("RGB", (64, 32), "red").save(clips / "first.png")
    first, second = sorted(path.name for path in clips.glob("*.mp4"))
    (clips / "metadata.csv").write_text(
        f"video,image,caption\n{first},first.png,a disc\n{second},,a square\n"
    )
    job = job_for(name).but(train={"steps": 1, "microBatchSize": 4, "optimizer": {"epsilon": 1e-2}})
    job = job.but(train={"timesteps": {"shift": 3}})
    is_noised = "CogVideoX" in name  # A new run of it also has first frames with noise.
    done = vft("run", job.file(), env=release.FIRST.check_out(tmp_path / "release"))
    assert done.returncode == 0, done.stderr

    same_cache = job.elsewhere("same").run()
    own_cache = job.elsewhere("own").but(storage={"cache": str(tmp_path / "own")}).run()
    assert [len(each.examples()[0].latent_keys) for each in (same_cache, own_cache)] == [
        1 + is_noised,
        2 + is_noised,
    ]
    result = same_cache.json(paths.RESULT)
    assert (result["latentsEncoded"], result["conditionsEncoded"]) == (0, 2 * is_noised)
    for each in (own_cache,) if is_noised else (own_cache, job):
        torch.testing.assert_close(same_cache.weights(), each.weights(), atol=1e-6, rtol=0)
