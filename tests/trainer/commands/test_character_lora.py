"""From `vft init` to a character's LoRA, as a user goes."""

import json
import shutil

import pytest
from PIL import Image
from ruamel.yaml import YAML

from tests.harness.commands import vft
from tests.harness.footage import plain, write_clip
from tests.harness.tools import ROOT
from vft.protocol.job_file import load_manifest
from vft.runs import paths

pytestmark = pytest.mark.slow


@pytest.fixture
def footage(tmp_path, clips):
    shutil.rmtree(clips)
    (tmp_path / "stills").mkdir()
    for number in range(6):
        Image.new("RGB", (48, 96), (40 * number, 0, 0)).save(tmp_path / f"stills/{number}.png")
        (tmp_path / f"stills/{number}.txt").write_text("[trigger] smiles")
    Image.new("L", (48, 96), 255).save(tmp_path / "stills/0-masklabel.png")
    for number, (frames, width) in enumerate([(5, 64), (9, 64), (12, 32), (9, 32)]):
        write_clip(tmp_path / f"clips/{number}.mp4", plain((0, 40 * number, 0), frames=frames, width=width))
    for number in range(2):
        write_clip(tmp_path / f"takes/{number}.mp4", plain((0, 0, 90 * number), frames=40, width=64))
    return tmp_path


@pytest.mark.release
def test_the_example_is_explained_and_trained(job_for, footage):
    example = YAML(typ="safe").load(ROOT / "examples/wan-2.1-14b-character-lora.yaml")["spec"]
    sets = [
        each | {"source": each["source"].removeprefix("s3://footage/zqx/")}
        for each in example["data"]["sets"]
    ]
    toy_sizes = {"source": None, "buckets": None, "sets": sets, "resolutions": [45], "frames": [5, 9]}
    job = job_for("Wan 2.1").but(
        data=example["data"] | toy_sizes, train={"steps": None, "epochs": 1}, validation=example["validation"]
    )
    check = vft("check", job.file(), cwd=footage)
    assert check.returncode == 0, check.stderr
    for words in [
        "Set       stills: stills/ (sidecars)",
        "4 trained on and 2 held out; 16 draws an epoch (70%); 1 with a loss mask",
        "Bucket  1x64x32: 6",
        "Bucket  5x32x64: 1",
        "s of 10.0 s used",
    ]:
        assert words in check.stdout
    before = json.loads(vft("check", job.file(), "--json", cwd=footage).stdout)["dataset"]

    assert vft("run", job.file()).returncode == 0
    assert job.json(paths.RESULT)["step"] == 6
    assert job.json(paths.DATASET_REPORT) == before

    write_clip(footage / "clips/late.mp4", plain((9, 9, 9)))
    after = json.loads(vft("check", job.file(), "--json", cwd=footage).stdout)
    assert (after["isSealed"], after["dataset"]["used"]) == (True, before["used"])
    assert "1 clip added, such as clips: late.mp4" in after["dataset"]["warnings"][-1]


@pytest.mark.release
def test_init_writes_a_resolution_and_lengths_that_suit_the_footage(toy_folder, footage):
    assert vft("init", toy_folder("Wan 2.1"), "clips", cwd=footage).returncode == 0
    data = load_manifest(footage / "job.yaml").spec.data
    assert (data.resolutions, data.frames) == ([32], [9, 17, 21])
    assert sorted(path.name for path in footage.iterdir() if not path.is_dir()) == ["job.yaml"]
    assert "4 used, 0 missing, 0 rejected" in vft("check", "job.yaml", cwd=footage).stdout


def test_init_still_writes_a_job_for_data_that_is_not_there(toy_model, tmp_path):
    answer = vft("init", toy_model(), "not-yet", "--endpoint", "http://127.0.0.1:1", cwd=tmp_path)
    assert (answer.returncode, "The clips were not looked at" in answer.stderr) == (0, True)
    spec = load_manifest(tmp_path / "job.yaml").spec
    assert (spec.data.frames, spec.storage.endpoint) == (None, "http://127.0.0.1:1")
