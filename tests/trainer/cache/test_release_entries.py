"""The first release kept a first frame in its latent's entry. Such combined entries serve any run."""

import json
import shutil

import pytest
import torch
from PIL import Image

from tests.compatibility import release
from tests.compatibility.checks import succeed
from tests.harness.commands import vft
from tests.harness.jobs import Job
from tests.harness.tiers import quick_only
from vft.protocol.stages import Stage
from vft.runs import paths

pytestmark = pytest.mark.slow


@pytest.fixture
def sealed(tmp_path, monkeypatch, ranks):
    """An image-to-video run that the release has encoded and sealed."""
    release.FIRST.unpack_fixtures(tmp_path)
    folder = tmp_path / "sealed/wan-image-to-video"
    monkeypatch.chdir(folder)
    return Job(folder, json.loads((folder / "job.yaml").read_text())["spec"], ranks)


def test_a_new_run_encodes_nothing(sealed):
    job = sealed.elsewhere("new")
    assert job.stage(Stage.SCAN).plan.encode_pods == 0
    anew = sealed.elsewhere("anew").but(storage={"cache": "own"})
    for each in (job, anew):
        assert (done := vft("run", each.file())).returncode == 0, done.stderr
    torch.testing.assert_close(job.weights(), anew.weights(), atol=1e-5, rtol=0)


@pytest.mark.release
def test_a_lost_entry_of_a_sealed_run_is_encoded_again_as_a_target_and_a_condition(sealed):
    intact = sealed.elsewhere("intact")
    shutil.copytree(sealed.output.url(), intact.output.url())
    succeed("run", intact.file())
    lost = min(sealed.folder.glob("vft-cache/v1/latents/*/*/*"))
    lost.unlink()
    succeed("run", sealed.file())
    result = sealed.json(paths.RESULT)
    assert (result["conditionsEncoded"], lost.exists()) == (1, False)
    assert sorted(len(example.latent_keys) for example in sealed.examples())[-2:] == [1, 2]
    torch.testing.assert_close(sealed.weights(), intact.weights(), atol=1e-5, rtol=0)


@pytest.mark.skipif(not release.FIRST.is_in_history(), reason="a shallow clone lacks the release")
@pytest.mark.parametrize(
    "name", quick_only(["LTX I2V", "Wan 2.1 I2V", "CogVideoX 5B I2V"], ["CogVideoX 5B I2V"])
)
def test_a_listed_picture_gives_the_same_weights_from_either_kind_of_entry(job_for, clips, tmp_path, name):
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
    torch.testing.assert_close(same_cache.weights(), own_cache.weights(), atol=1e-6, rtol=0)
