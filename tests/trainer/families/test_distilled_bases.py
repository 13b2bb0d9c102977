"""A distilled base is trained only in a way that keeps it so, and is sampled in its own way."""

import json
import shutil

import diffusers
import pytest
import torch
from diffusers.pipelines.ltx2.utils import DISTILLED_SIGMA_VALUES

from tests.harness.reference import as_the_card_says
from tests.harness.samplers import saved
from vft import client
from vft.protocol.stages import Stage
from vft.runs import paths
from vft.runs.distilled_base import DistilledBase
from vft.runs.run_record import load_run
from vft.spec.rendering import Rendering
from vft_trainer.export.base_model import usual_recipe
from vft_trainer.outputs.sample_grid import cells_of

GUIDED = {"guidedTarget": {}, "steps": 1}
SIGNS = {
    "LTX-2": ("scheduler/scheduler_config.json", {"use_dynamic_shifting": False, "shift_terminal": None}),
    "HunyuanVideo 1.5": ("guider/guider_config.json", {"guidance_scale": 1}),
}


@pytest.fixture
def with_settings(job_for, toy_folder, tmp_path):
    def changed(name, file, settings):
        model = shutil.copytree(toy_folder(name), tmp_path / "model")
        (model / file).write_text(json.dumps(json.loads((model / file).read_text()) | settings))
        return job_for(name).but(model={"source": str(model)})

    return changed


@pytest.fixture
def timesteps_of_passes():
    """The timestep of each example in each pass with which this process renders."""
    seen = []

    def note(module, args, kwargs, output):
        if isinstance(module, diffusers.ModelMixin) and "timestep" in kwargs and not module.training:
            seen.extend(timestep.max().item() for timestep in kwargs["timestep"])

    with torch.nn.modules.module.register_module_forward_hook(note, with_kwargs=True):
        yield seen


@pytest.mark.parametrize("name", SIGNS)
def test_plain_training_is_refused_with_the_way_forward(with_settings, name):
    refusal = with_settings(name, *SIGNS[name]).refusal()
    assert "is distilled, which plain training undoes" in refusal
    assert "set train.guidedTarget, or add an assistant adapter to model.adapters" in refusal


@pytest.mark.release
def test_an_assistant_adapter_lets_it_be_trained_and_no_other_adapter_does(with_settings, tmp_path):
    job = with_settings("LTX-2", *SIGNS["LTX-2"]).but(train={"steps": 1})
    layer = "transformer_blocks.0.attn1.to_q"
    width = (
        diffusers.LTX2VideoTransformer3DModel.from_pretrained(job.spec.model.source, subfolder="transformer")
        .get_submodule(layer)
        .in_features
    )
    tensors = {f"{layer}.lora_A.weight": torch.ones(1, width), f"{layer}.lora_B.weight": torch.ones(width, 1)}
    adapter = saved(tmp_path / "assistant.safetensors", tensors)
    for idle in (adapter, adapter | {"trainingOnly": True, "strength": 0}):
        assert "is distilled" in job.but(model={"adapters": [idle]}).refusal()
    job = job.but(model={"adapters": [adapter | {"trainingOnly": True, "strength": 0.01}]}).run()
    _, settings = as_the_card_says(job)
    assert (settings["guidance_scale"], settings["sigmas"]) == (1, DISTILLED_SIGMA_VALUES)
    run = load_run(job.output)
    assert usual_recipe(run.spec.model, run.model).distilled_base == run.distilled_base, (
        "for a LoRA of others"
    )


def test_other_weights_do_not_make_a_pipeline_without_guidance_a_full_model(with_settings):
    job = with_settings("HunyuanVideo 1.5", *SIGNS["HunyuanVideo 1.5"])
    job = job.but(model={"denoiser": f"{job.spec.model.source}/transformer"})
    assert "its guider has a guidance_scale of 1" in job.refusal()


@pytest.mark.parametrize(
    ("name", "setting", "cause"),
    [
        ("HunyuanVideo 1.5", "use_meanflow", "predicts the mean velocity between two noise levels"),
        ("Qwen-Image", "guidance_embeds", "take its guidance as an input"),
    ],
)
def test_a_model_that_needs_more_than_a_guided_target_stays_refused(with_settings, name, setting, cause):
    assert (
        cause in with_settings(name, "transformer/config.json", {setting: True}).but(train=GUIDED).refusal()
    )


@pytest.mark.release
@pytest.mark.parametrize("name", [*SIGNS, "Wan 2.1", "Qwen-Image"])
def test_validation_the_command_and_the_card_sample_it_in_its_own_way(
    with_settings, job_for, timesteps_of_passes, tmp_path, name
):
    """With guidance, each timestep would come twice or more."""
    job = with_settings(name, *SIGNS[name]) if name in SIGNS else job_for(name)
    has_own_steps = name == "LTX-2"
    rendering = {} if has_own_steps else {"steps": 3}
    job = job.but(train=GUIDED, validation={"prompts": [{"text": "a disc"}], "rendering": rendering})
    pipeline, settings = as_the_card_says(job.run())
    pipeline(prompt="a disc", **settings, **({} if has_own_steps else {"num_inference_steps": 3}))
    export = job.output.local_path(paths.FINAL_EXPORT)
    file = tmp_path / ("sample.png" if name == "Qwen-Image" else "sample.mp4")
    client.sample(export, "a disc", rendering=rendering, file=file)
    of_one = timesteps_of_passes[: 8 if has_own_steps else 3]
    assert len(set(of_one)) == len(of_one)
    assert timesteps_of_passes == pytest.approx(of_one * 4), "the base, the export, the card and the command"
    if has_own_steps:
        assert of_one == pytest.approx([1000 * level for level in DISTILLED_SIGMA_VALUES])


def test_its_samples_are_not_taken_for_those_of_the_same_model_with_guidance(job):
    plain = job.but(validation={"prompts": [{"text": "a disc"}]})
    guided = plain.elsewhere("guided").but(train=GUIDED)
    (one,), (other,) = (
        cells_of(load_run(own.run(until=Stage.ENCODE).output), None) for own in (plain, guided)
    )
    assert one.key != other.key


@pytest.mark.parametrize(
    ("asked", "guidance", "sigmas"),
    [
        ({}, 1, [1, 0.5]),
        ({"steps": 2, "guidanceScale": 1.5}, 1.5, [1, 0.5]),
        ({"steps": 3}, 1, None),
        ({"shift": 3}, 1, None),
        ({"sigmas": [1, 0.7]}, 1, [1, 0.7]),
    ],
    ids=str,
)
def test_what_a_rendering_asks_for_comes_first(asked, guidance, sigmas):
    rendering = DistilledBase(sigmas=[1, 0.5]).completed(Rendering.model_validate(asked))
    assert (rendering.guidance_scale, rendering.sigmas) == (guidance, sigmas)
