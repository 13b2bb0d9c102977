import json
import shutil

import pytest

from tests.harness.released import RELEASED
from tests.harness.scoring import save_toy_feature_model, save_toy_prompt_model

WAN_14B = "Wan-AI/Wan2.1-T2V-14B-Diffusers"
WAN_SMALL = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"


@pytest.fixture
def here(tmp_path):
    """The reader's folder."""
    (folder := tmp_path / "here").mkdir()
    return folder


class ModelsOnTheHub:
    """Serves tiny models under the names that the guides use."""

    def __init__(self, hub, toy, scratch):
        self._hub, self._toy, self._scratch = hub, toy, scratch

    def serve_toy(self):
        for name in (WAN_14B, WAN_SMALL):
            self._hub.push(name, self._toy)

    def serve_released_configuration(self):
        """With the toy's weights, which `vft init` and `vft check` never load."""
        folder = shutil.copytree(self._toy, self._scratch / "released")
        configs = RELEASED[WAN_14B].configs()
        for component, name in {"denoiser": "transformer", "vae": "vae"}.items():
            (folder / name / "config.json").write_text(json.dumps(configs[component]))
        self._hub.push(WAN_14B, folder)

    def serve_toy_scorers(self):
        self._hub.push("facebook/dinov2-small", save_toy_feature_model(self._scratch / "features"))
        self._hub.push("google/siglip-base-patch16-224", save_toy_prompt_model(self._scratch / "prompts"))


@pytest.fixture
def models(hub, toy_folder, tmp_path):
    return ModelsOnTheHub(hub, toy_folder("Wan 2.1"), tmp_path)
