"""docs/guides/other-trainers.md"""

import pytest

from tests.harness.character_footage import write_stills, write_videos
from tests.harness.guides import Guide

pytestmark = [pytest.mark.slow, pytest.mark.release]

BRIEFLY = "--set train.steps=2 --set compute.gpusPerNode=0 --set validation.rendering.steps=1"
FOR_THE_TOY = {"[960, 544]": "[32, 32]", "vft run job.yaml": f"vft run job.yaml {BRIEFLY}"}


def test_from_a_dataset_of_musubi_tuner_to_a_lora(models, here):
    models.serve_toy()
    write_stills(here / "stills", 12)
    write_videos(here / "clips", range(5), frames=25)
    with Guide("other-trainers.md", here, replacements=FOR_THE_TOY) as guide:
        guide.follow()
    assert (here / "contact-sheet.png").stat().st_size
    assert (here / "lora/comfyui_lora.safetensors").stat().st_size
