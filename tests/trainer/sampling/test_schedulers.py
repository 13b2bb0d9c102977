"""The noise levels and the steps that a rendering's shift, sigmas and sampler give."""

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

from tests.harness.released import released_family
from tests.harness.samplers import rendered
from tests.harness.tiers import quick_only
from tests.harness.toys import TOYS, with_small_pictures
from vft.common.errors import UserError
from vft.spec.rendering import Prompt, Rendering
from vft.store import open_store
from vft_trainer.sampling.prompts import prompt_conditions
from vft_trainer.sampling.schedulers import FlowScheduler, check_schedule, scheduler_for

pytestmark = pytest.mark.slow

QUARTERS_AT_SHIFT_5 = [1, 0.9375, 0.8333, 0.625]
"""lightx2v's and FastGen's four levels, which ComfyUI's `simple` schedule gives too."""
FLOW_TOYS = [name for name in TOYS if not name.startswith(("CogVideoX", "ModelScope"))]
WAN, COGVIDEOX = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers", "zai-org/CogVideoX-2b"


def conditions_for(model, tmp_path):
    Image.new("RGB", (64, 32), "red").save(picture := tmp_path / "red.png")
    task, fields = model.family.task.name, {}
    if task in {"imageToVideo", "firstLastFrameToVideo", "imageEdit"}:
        fields["image"] = str(picture)
    if task == "firstLastFrameToVideo":
        fields["lastImage"] = str(picture)
    if task == "controlToVideo":
        frames = [Image.new("RGB", (64, 32), (20 * n, 0, 0)) for n in range(9)]
        return {"video": frames, "mask": [Image.new("RGB", (64, 32), "white")] * 9}
    prompt = Prompt.model_validate({"text": "a"} | fields)
    return prompt_conditions(prompt, model.family.task, model.recipe.bucket, 8, open_store)


def levels_seen(sampler, model):
    """A list that gains the noise level of each of the denoisers' passes."""
    seen = []

    def note(module, args, keywords):
        seen.append(keywords["timestep"].max().item())

    for name in model.family.pipeline.denoisers:
        getattr(sampler.pipeline, name).register_forward_pre_hook(note, with_kwargs=True)
    return seen


@pytest.mark.parametrize("name", quick_only(FLOW_TOYS, ["Wan 2.1", "LTX 0.9.5 I2V"]))
def test_the_denoiser_sees_the_levels_that_were_asked_for(toy, name, tmp_path, monkeypatch):
    if "Edit" in name:
        with_small_pictures(monkeypatch)
    model = toy(name)
    sampler, conditions = model.sampler(), conditions_for(model, tmp_path)
    seen, samples = levels_seen(sampler, model), []
    for rendering, expected in [
        ({"steps": 4, "shift": 5, "sampler": "euler"}, QUARTERS_AT_SHIFT_5),
        ({"steps": 4, "shift": 5, "sampler": "unipc"}, QUARTERS_AT_SHIFT_5),
        ({"steps": 4, "shift": 5, "sampler": "lcm"}, QUARTERS_AT_SHIFT_5),
        ({"sigmas": [1, 0.3, 0]}, [1, 0.3]),
    ]:
        seen.clear()
        samples.append(rendered(sampler, conditions, **rendering).tobytes())
        scale = 1 if TOYS[name].bucket[0] == 1 else 1000  # The picture models take the level itself.
        error = 1.1e-3 if rendering.get("sampler") == "unipc" else 1e-4
        assert [level / scale for level in seen] == pytest.approx(expected, abs=error)
    assert len(set(samples)) == 4


@pytest.mark.parametrize("name", quick_only(FLOW_TOYS, ["Wan 2.1", "LTX 0.9.5 I2V"]))
def test_given_the_stock_levels_it_renders_what_the_stock_scheduler_does(toy, name, tmp_path, monkeypatch):
    if "Edit" in name:
        with_small_pictures(monkeypatch)
    model = toy(name)
    sampler, conditions = model.sampler(), conditions_for(model, tmp_path)
    stock = rendered(sampler, conditions, steps=3)
    scheduler = sampler.pipeline.scheduler
    own = "unipc" if isinstance(scheduler, diffusers.UniPCMultistepScheduler) else "euler"
    ours = rendered(sampler, conditions, sigmas=scheduler.sigmas[:-1].tolist(), sampler=own)
    assert np.abs(ours.astype(int) - stock).max() <= 1


@pytest.mark.parametrize("per_token", [False, True])
@pytest.mark.parametrize("sampler", ["euler", "unipc", "lcm"])
def test_each_step_lands_on_the_next_level_and_the_last_on_the_clean_latent(sampler, per_token):
    scheduler = FlowScheduler(diffusers.FlowMatchEulerDiscreteScheduler(), sampler, [], 5, seed=0)
    scheduler.set_timesteps(4)
    first = latent = torch.randn(1, 100, 100, generator=torch.Generator().manual_seed(0))
    clean, noises = torch.full_like(latent, 3), []
    for timestep, level in zip(scheduler.timesteps, QUARTERS_AT_SHIFT_5, strict=True):
        noises.append(noise := (latent - (1 - level) * clean) / level)
        assert (noise.mean().item(), noise.std().item()) == pytest.approx((0, 1), abs=0.05)
        velocity = (latent - clean) / (timestep / 1000)
        options = {"per_token_timesteps": timestep.expand(1, 100)} if per_token else {}
        (latent,) = scheduler.step(-velocity if per_token else velocity, timestep, latent, **options)
    torch.testing.assert_close(latent, clean, atol=1e-4, rtol=0)
    likeness = [
        (earlier * later).mean().item()
        for earlier, later in zip([first, *noises[1:]], noises[1:], strict=False)
    ]
    assert likeness == pytest.approx([0 if sampler == "lcm" else 1] * 3, abs=0.05)


def test_one_step_starts_from_pure_noise_where_the_stock_scheduler_would_divide_by_zero():
    family = released_family("Lightricks/LTX-2")
    stock = diffusers.FlowMatchEulerDiscreteScheduler.from_config(dict(family.config.scheduler))
    scheduler = scheduler_for(stock, Rendering(steps=1), family, 0)
    scheduler.set_timesteps(sigmas=[1], mu=2)
    assert scheduler.sigmas.tolist() == [1, 0]


def test_a_speed_lora_never_gets_a_last_step_near_level_0():
    """The stock levels of Qwen-Image end at 0.02, and Lightning's makers use the shift 3."""
    family = released_family("Qwen/Qwen-Image")
    stock = diffusers.FlowMatchEulerDiscreteScheduler.from_config(dict(family.config.scheduler))
    stacked = Rendering.model_validate({"steps": 4, "adapters": [{"source": "a"}]})
    scheduler = scheduler_for(stock, stacked, family, 0)
    scheduler.set_timesteps(sigmas=[1, 0.75, 0.5, 0.25], mu=0.7)
    assert scheduler.sigmas.tolist() == pytest.approx([1, 0.9, 0.75, 0.5, 0])
    for unchanged in (Rendering(steps=4), stacked.but(steps=30)):
        assert scheduler_for(stock, unchanged, family, 0) is stock


@pytest.mark.parametrize(
    "name",
    quick_only(
        ["Wan 2.1", "LTX-2", "LTX 0.9.5", "HunyuanVideo 1.5", "Qwen-Image", "ModelScope"],
        ["HunyuanVideo 1.5"],
    ),
)
def test_a_sample_does_not_depend_on_those_before_it(toy, name):
    sampler = toy(name).sampler()
    plain = {"steps": 2, "guidanceScale": None}
    renderings = [plain, {"steps": 2, "sampler": "lcm"}, {"steps": 2, "sampler": "unipc", "guidanceScale": 2}]
    first = [rendered(sampler, **rendering).tobytes() for rendering in renderings]
    state = torch.get_rng_state()
    assert [rendered(sampler, **rendering).tobytes() for rendering in renderings] == first
    assert len(set(first)) == 3
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("source", "rendering", "words"),
    [
        (COGVIDEOX, {"shift": 3}, "shift is for flow models"),
        (COGVIDEOX, {"sigmas": [1]}, "sigmas is for flow models"),
        (COGVIDEOX, {"sampler": "euler"}, "only with its own scheduler"),
        *(
            (WAN, {"sigmas": wrong}, "start at 1 and fall")
            for wrong in ([0], [0.5, 1], [1, 1], [0.8], [1, 0, 0])
        ),
        (WAN, {"sigmas": [1, 0.5], "shift": 3}, "shift must be unset"),
        (WAN, {"sigmas": [1, 0.5, 0], "steps": 3}, "has the levels of 2"),
    ],
)
def test_a_schedule_that_means_nothing_is_refused(source, rendering, words):
    with pytest.raises(UserError, match=words):
        check_schedule(Rendering.model_validate(rendering), released_family(source))
