"""A model is refused if its denoiser has a switch that is not implemented, and not for its sizes."""

import json
import shutil

import pytest

from tests.harness.released import RELEASED, released_family
from vft.protocol.stages import Stage
from vft_trainer.families import FAMILIES
from vft_trainer.families.switches import unimplemented_switches
from vft_trainer.planning import resolve

WAN, QWEN = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers", "Qwen/Qwen-Image"
ONE_OF_EACH = {model.family: source for source, model in RELEASED.items()}


def found(source, **settings):
    expert = "both" if "A14B" in source else None
    return unimplemented_switches(released_family(source, expert=expert, **settings).denoiser)


@pytest.mark.parametrize("source", RELEASED)
def test_no_released_model_is_refused(source):
    assert found(source) == []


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
    file = model / "transformer/config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"is_causal": True}))
    job = job.but(model={"source": str(model)})
    assert "its denoiser has is_causal: true, which is not implemented for" in job.refusal()
    with monkeypatch.context() as before_the_check:
        before_the_check.setattr(resolve, "unimplemented_switches", lambda _: [])
        job.run(until=Stage.ENCODE)
    job.run(until=Stage.ENCODE)
