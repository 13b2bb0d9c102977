"""A model is refused if its denoiser has a switch that is not implemented, and not for its sizes."""

import json
import shutil

import pytest

from tests.harness.released import RELEASED, released_family
from vft.protocol.stages import Stage
from vft_trainer.families import FAMILIES
from vft_trainer.families.switches import differing_settings, unimplemented_switches, unknown_settings
from vft_trainer.planning import resolve

WAN, QWEN = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers", "Qwen/Qwen-Image"
ONE_OF_EACH = {model.family: source for source, model in RELEASED.items()}


def found(source, **settings):
    expert = "both" if "A14B" in source else None
    return unimplemented_switches(released_family(source, expert=expert, **settings))


@pytest.mark.parametrize("source", RELEASED)
def test_no_released_model_is_refused(source):
    family = released_family(source, expert="both" if "A14B" in source else None)
    assert (unimplemented_switches(family), unknown_settings(family)) == ([], {})
    assert differing_settings(family, RELEASED[source].denoiser) == []


@pytest.mark.parametrize("family", FAMILIES)
def test_a_switch_that_diffusers_would_pass_over_is_found(family):
    assert found(ONE_OF_EACH[family], is_causal=True, memory="recurrent") == [
        "is_causal: true",
        'memory: "recurrent"',
    ]


@pytest.mark.parametrize(
    ("source", "setting"),
    [(QWEN, "use_additional_t_cond"), (QWEN, "use_layer3d_rope"), (WAN, "patch_bias"), (WAN, "zero_cond_t")],
)
def test_a_switch_that_only_diffusers_or_another_family_implements_is_found(source, setting):
    assert found(source, **{setting: True}) == [f"{setting}: true"]


@pytest.mark.parametrize(
    "settings",
    [
        {"num_layers": 3, "pooled_projection_dim": 768, "axes": [1, 2]},
        {"guidance_embeds": False, "window": None},
        {"_name_or_path": "wan", "model_type": "t2v", "torch_dtype": "bfloat16"},
        {"cross_attn_norm": False},
    ],
)
def test_sizes_notes_layers_and_switches_that_are_off_are_accepted(settings):
    assert found(WAN, **settings) == []


def test_a_new_run_is_refused_and_one_that_has_started_goes_on(job, tmp_path, monkeypatch):
    model = shutil.copytree(job.spec.model.source, tmp_path / "model")
    with_settings(model / "transformer/config.json", is_causal=True)
    job = job.but(model={"source": str(model)})
    assert "its denoiser has is_causal: true, which is not implemented for" in job.refusal()
    with monkeypatch.context() as before_the_check:
        before_the_check.setattr(resolve, "unimplemented_switches", lambda _: [])
        job.run(until=Stage.ENCODE)
    job.run(until=Stage.ENCODE)


def with_settings(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def test_leftover_settings_are_named_and_not_refused(job, tmp_path, caplog):
    model = shutil.copytree(job.spec.model.source, tmp_path / "model")
    job = job.but(model={"source": str(model)})
    with_settings(model / "vae/config.json", mid_block_add_attention=True, clip_output=False)
    with_settings(model / "transformer/config.json", use_rope=False, window=8, pooled_projection_dim=768)
    job.scan_dataset()
    denoiser, vae = (message for message in caplog.messages if "diffusers does not know" in message)
    assert f"the denoiser of {model} has use_rope: false, window: 8, which" in denoiser
    assert f"the vae of {model} has mid_block_add_attention: true, which" in vae


@pytest.mark.parametrize("file", ["", "/diffusion_pytorch_model.safetensors"], ids=["folder", "file"])
def test_other_weights_whose_configuration_differs_are_refused(job, tmp_path, file):
    weights = shutil.copytree(f"{job.spec.model.source}/transformer", tmp_path / "weights")
    job = job.but(model={"denoiser": f"{weights}{file}"})
    with_settings(weights / "config.json", is_causal=True, norm_eps=0.5, _name_or_path="x", leftover=False)
    assert "config.json has norm_eps: 0.5, is_causal: true; set model.source" in job.refusal()


def test_the_denoiser_of_qwen_image_edit_2511_is_not_taken_for_an_earlier_one():
    earlier, later = "Qwen/Qwen-Image-Edit", "Qwen/Qwen-Image-Edit-2511"
    assert differing_settings(released_family(earlier), RELEASED[later].denoiser) == ["zero_cond_t: true"]
    assert differing_settings(released_family(later), RELEASED[earlier].denoiser) == ["zero_cond_t: false"]
