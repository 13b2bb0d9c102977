"""docs/guides/character-lora.md"""

import json

import pytest

from tests.guides.conftest import WAN_14B
from tests.harness.character_footage import write_stills, write_videos
from tests.harness.footage import frames_of
from tests.harness.guides import Guide

pytestmark = [pytest.mark.slow, pytest.mark.release]

GUIDE = "character-lora.md"
INSTALLED = "the tests run in such an environment, and tests/packaging installs the package"
BRIEFLY = (
    "--set compute.gpusPerNode=0 --set train.steps=2"
    " --set validation.everySteps=1 --set validation.rendering.steps=1"
)
FOR_THE_TOY = {
    "vft run job.yaml": f"vft run job.yaml {BRIEFLY}",
    '"[trigger] waves from a ferry"': '"[trigger] waves from a ferry" --steps 1',
    '"cuda"': '"cpu"',
    "num_frames=81, height=480, width=832": "num_frames=9, height=32, width=32, num_inference_steps=1",
}


def write_footage(folder, *, clip_frames, take_frames, **size):
    write_stills(folder / "stills", 18, **size)
    write_videos(folder / "clips", range(8), frames=clip_frames, **size)
    write_videos(folder / "takes", range(4), frames=take_frames, **size)


def test_the_counts_and_estimates_are_those_of_the_released_model(models, here):
    models.serve_released_configuration()
    write_footage(here / "footage", clip_frames=81, take_frames=240, height=480, width=832)
    guide = Guide(GUIDE, here)
    guide.skip("pip install", because=INSTALLED)
    guide.follow(until="vft run")


def test_from_a_folder_of_footage_to_a_lora_in_diffusers(models, toy_folder, here):
    models.serve_toy()
    write_footage(here / "footage", clip_frames=9, take_frames=170)
    replacements = FOR_THE_TOY | {f'base = "{WAN_14B}"': f'base = "{toy_folder("Wan 2.1")}"'}
    with Guide(GUIDE, here, replacements=replacements) as guide:
        guide.skip("pip install", because=INSTALLED)
        guide.follow(until="vft check")
        for words in ("vft check", "RTX-4090"):
            guide.skip(words, because="the other test follows it, with the released configuration")
        guide.follow(any_numbers=True)

    assert [len(frames_of(here / name)) for name in ("sample.mp4", "ferry.mp4")] == [9, 9]
    *_, last_step = (here / "runs/zqx-preserved/metrics.jsonl").read_text().splitlines()
    assert "drift" in json.loads(last_step)["figures"]
    assert "Loading checkpoint shards" not in guide.printed("vft run")
