"""docs/guides/choosing-and-shipping.md"""

import json

import pytest
import urllib3

from tests.guides.conftest import WAN_14B
from tests.harness.character_footage import write_videos
from tests.harness.guides import Guide
from tests.harness.hub import Hub
from tests.harness.specs import manifest

pytestmark = [pytest.mark.slow, pytest.mark.release]

FOR_THE_TOY = {
    "seeds: [0, 1, 2, 3]": "seeds: [0, 1]",
    '[trigger] waves from a ferry"': '[trigger] waves from a ferry" --steps 1',
    # Which of the verdict's reasons applies depends on the scores.
    "it follows the prompts better than step 750 at strength 0.7, and is as like the footage.": "...",
}


def test_from_samples_and_scores_to_a_published_lora(models, hub, here):
    models.serve_toy()
    models.serve_toy_scorers()
    write_videos(here / "clips", range(4), frames=9)
    spec = {
        "model": {"source": WAN_14B},
        "data": {"source": "clips", "triggerWord": "zqx", "resolutions": [32], "frames": [9]},
        "train": {"steps": 2, "lora": {"rank": 32}},
        "validation": {"everySteps": 1, "holdoutClips": 1, "rendering": {"steps": 1}},
        "compute": {"gpusPerNode": 0},
        "storage": {"output": f"{here}/runs/zqx"},
    }
    (here / "job.yaml").write_text(json.dumps(manifest(spec)))
    logged_in = {"HF_TOKEN": Hub.WRITE_TOKEN}

    with Guide("choosing-and-shipping.md", here, replacements=FOR_THE_TOY, env=logged_in) as guide:
        guide.follow(until="vft ui", any_numbers=True)
        with guide.running("vft ui") as printed:
            assert urllib3.request("GET", printed.split()[0], redirect=False).status < 400
        guide.follow(any_numbers=True)

    verdict = json.loads((here / "runs/zqx/verdict.json").read_text())
    assert len(verdict["candidates"]) == 4
    assert all({"likeness", "adherence"} <= candidate["scores"].keys() for candidate in verdict["candidates"])
    fetched, small = (
        here / f"lora/zqx-step-{verdict['recommended']}.safetensors",
        here / "small/zqx.safetensors",
    )
    assert small.stat().st_size == pytest.approx(fetched.stat().st_size / 4, rel=0.1)
    assert hub.files("studio/zqx")["zqx.safetensors"] == small.read_bytes()
    assert "studio/zqx" in hub.private
