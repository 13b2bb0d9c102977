"""The lines of a model card load the very LoRAs with which the samples were rendered."""

import pytest
import torch
from peft.tuners.lora import LoraLayer

from tests.harness.reference import CPU, as_the_card_says, parts_of
from tests.harness.tiers import quick_only
from vft.runs import paths
from vft.runs.manifests import ExportManifest
from vft_trainer.sampling.sampler import Sampler

pytestmark = pytest.mark.slow

CASES = {
    "two experts": ("Wan A14B I2V low", {"model": {"expert": "both"}}),
    "the second expert alone": ("Wan A14B I2V low", {}),
    "a UNet and a text encoder": ("ModelScope", {"train": {"textEncoder": {}}}),
    "a pipeline that loads LoRAs": ("CogVideoX 2B", {}),
    "a pipeline that loads none": ("HunyuanVideo 1.5", {}),
}


def adapters_of(pipeline):
    """What each layer's active adapters add to its weight, by component and layer."""
    return {
        (component, name): sum(map(layer.get_delta_weight, set(layer.active_adapters) & set(layer.lora_A)))
        for component, model in pipeline.components.items()
        if isinstance(model, torch.nn.Module)
        for name, layer in model.named_modules()
        if isinstance(layer, LoraLayer)
    }


@pytest.mark.parametrize("case", quick_only(CASES, ["two experts", "a UNet and a text encoder"]))
def test_the_cards_lines_and_the_sampler_load_the_same_adapters(job_for, case):
    name, settings = CASES[case]
    job = job_for(name).but(**settings).but(train={"steps": 1, "globalBatchSize": 1}).run()
    recipe = ExportManifest.model_validate(job.json(f"{paths.FINAL_EXPORT}/{paths.MANIFEST}")).recipe
    run = parts_of(job)
    sampler = Sampler(
        run.family, run.pod.model.folder, recipe, job.output.local_path(paths.FINAL_EXPORT), CPU
    )

    ours, cards = adapters_of(sampler.pipeline), adapters_of(as_the_card_says(job)[0])
    torch.testing.assert_close(ours, cards, rtol=0, atol=0)
    changed = {component for (component, _), change in ours.items() if change.any()}
    assert changed == set(run.family.trained_components(recipe))
