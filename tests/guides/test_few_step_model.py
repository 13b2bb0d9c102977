"""docs/guides/few-step-model.md"""

import json

import pytest

from tests.guides.conftest import WAN_14B
from tests.harness.character_footage import write_videos
from tests.harness.commands import vft
from tests.harness.guides import Guide
from tests.harness.specs import manifest

pytestmark = [pytest.mark.slow, pytest.mark.release]

FOR_THE_TOY = {
    "frames: 81, height: 480, width: 832": "frames: 9, height: 32, width: 32",
    "steps: 1000": "steps: 2",
    "everySteps: 50": "everySteps: 1",
    "vft run fast.yaml": "vft run fast.yaml --set compute.gpusPerNode=0 --set train.globalBatchSize=1"
    " --set validation.rendering.steps=4",
}


@pytest.fixture
def fine_tune(models, here):
    """The fetched LoRA that the guide starts from."""
    models.serve_toy()
    write_videos(here / "clips", range(1), frames=9)
    spec = {
        "model": {"source": WAN_14B},
        "data": {"source": "clips", "triggerWord": "zqx", "resolutions": [32], "frames": [9]},
        "train": {"steps": 1},
        "compute": {"gpusPerNode": 0},
        "storage": {"output": "runs/zqx"},
    }
    (here / "job.yaml").write_text(json.dumps(manifest(spec)))
    for command in (["run", "job.yaml"], ["fetch", "job.yaml", "lora"]):
        assert (answer := vft(*command, cwd=here)).returncode == 0, answer.stderr


@pytest.mark.usefixtures("fine_tune")
def test_from_a_fine_tune_to_a_student_of_four_steps(here):
    with Guide("few-step-model.md", here, replacements=FOR_THE_TOY) as guide:
        guide.follow(until="vft run")
        guide.follow(until="grep", any_numbers=True)
        guide.follow()
    recipe = json.loads((here / "fast/manifest.json").read_text())["recipe"]
    assert [adapter["triggerWords"] for adapter in recipe["joinedAdapters"]] == [["zqx"]]
    assert (here / "sample.mp4").stat().st_size
    assert "The cache lacks 1 latent and" in guide.printed("vft run")
