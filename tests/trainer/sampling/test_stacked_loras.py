"""`rendering.adapters`: other LoRAs that are applied while rendering."""

import os
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers

from tests.harness.commands import in_new_process
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.samplers import ToyModel, rendered, saved
from tests.harness.tiers import quick_only
from tests.harness.toys import ONE_OF_EACH
from vft.common.errors import Stale, UserError
from vft.runs import paths
from vft.store import open_store
from vft_trainer.models.lora_pins import read_pinned_loras
from vft_trainer.models.rounding import with_change
from vft_trainer.runtime.devices import claim_gpu

pytestmark = pytest.mark.slow

QUERY = "diffusion_model.blocks.0.self_attn.q"


def weights_of(sampler, component="transformer"):
    return getattr(sampler.pipeline, component).state_dict()


def as_lightx2v_extracts(model):
    """A LoRA for every parameter, with the changes that it stands for under the makers' names."""
    ours = weights_of(model.sampler())
    generator, tensors, changes = torch.Generator().manual_seed(0), {}, {}
    for name, counterpart in model.family.export.comfyui.counterparts(ours).items():
        shape = ours[counterpart.names[0]].shape
        layer, _, kind = f"diffusion_model.{name}".rpartition(".")
        if len(shape) == 2:
            up, down = (torch.randn(size, generator=generator) for size in ((shape[0], 2), (2, shape[1])))
            tensors |= {f"{layer}.lora_up.weight": up, f"{layer}.lora_down.weight": down}
            changes[name] = up @ down
        else:
            key = {"weight": "diff", "bias": "diff_b", "modulation": "diff_m"}[kind]
            changes[name] = tensors[f"{layer}.{key}"] = torch.randn(shape, generator=generator)
    return tensors, changes


def test_every_key_of_a_speed_lora_changes_its_parameter(toy, tmp_path):
    model = toy("Wan 2.1 I2V")
    tensors, changes = as_lightx2v_extracts(model)
    known = ["blocks.0.diff_m", "head.diff_m", "patch_embedding.diff", "blocks.0.cross_attn.norm_k_img.diff"]
    known += ["blocks.0.norm3.diff_b", "img_emb.proj.0.diff", "head.head.lora_down.weight"]
    assert {f"diffusion_model.{key}" for key in known} <= tensors.keys()
    base, changes = weights_of(model.sampler()), convert_wan_transformer_to_diffusers(changes)
    expected = {name: weight + 0.75 * changes[name] for name, weight in base.items()}
    for_comfyui = {key.replace(".diff_m", ".modulation.diff"): tensor for key, tensor in tensors.items()}
    one, other = saved(tmp_path / "a.safetensors", tensors), saved(tmp_path / "b.safetensors", for_comfyui)
    torch.testing.assert_close(weights_of(model.sampler(one | {"strength": -0.25}, other)), expected)


def test_a_convolutions_halves_and_an_alpha_are_applied(toy, tmp_path):
    model = toy("Wan 2.1")
    base = weights_of(model.sampler())["patch_embedding.weight"]
    halves = {
        "lora_down.weight": torch.ones(2, *base.shape[1:]),
        "lora_up.weight": torch.ones(len(base), 2, 1, 1, 1),
    }
    tensors = {
        f"lora_unet_patch_embedding.{key}": tensor
        for key, tensor in (halves | {"alpha": torch.tensor(3)}).items()
    }
    sampler = model.sampler(saved(tmp_path / "a.safetensors", tensors))
    torch.testing.assert_close(weights_of(sampler)["patch_embedding.weight"], base + 3)


def test_each_expert_gets_its_own_lora_whichever_is_trained(toy, tmp_path, caplog):
    model = toy("Wan A14B I2V low")
    base = model.sampler()

    def bias(value):
        return {f"{QUERY}.diff_b": torch.full_like(weights_of(base)["blocks.0.attn1.to_q.bias"], value)}

    def added(*adapters):
        sampler, name = model.sampler(*adapters), "blocks.0.attn1.to_q.bias"
        experts = model.family.pipeline.denoisers
        return [
            round((weights_of(sampler, one)[name] - weights_of(base, one)[name]).mean().item())
            for one in experts
        ]

    high = saved(tmp_path / "high_noise_model.safetensors", bias(1))
    of_wan_2_1 = {"diffusion_model.blocks.0.cross_attn.norm_k_img.diff": torch.ones(4)}
    saved(tmp_path / "low_noise_model.safetensors", bias(2) | of_wan_2_1)
    assert added({"source": str(tmp_path)}) == [1, 2]
    assert "norm_k_img.diff, for layers that only an earlier model has" in caplog.text
    assert added({"source": str(tmp_path), "expert": "lowNoise"}) == [0, 2]
    assert added(high | {"expert": "highNoise", "strength": 3}, high | {"expert": "lowNoise"}) == [3, 1]
    with pytest.raises(UserError, match="set its expert to highNoise or lowNoise"):
        model.pinned(high)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_change_too_small_for_16_bits_keeps_its_effect(dtype):
    generator = torch.Generator().manual_seed(0)
    weight = (0.02 * torch.randn(1200, 1000, generator=generator)).to(dtype)
    weight[0] = 0
    change = (
        torch.randn(1200, 1, generator=generator).sign() * weight.float().abs() * torch.finfo(dtype).eps / 8
    )
    assert torch.equal((weight.float() + change).to(dtype), weight)
    kept = with_change(weight, change).float() - weight.float()
    assert ((kept * change).sum() / change.square().sum()).item() == pytest.approx(1, abs=0.02)
    assert torch.equal(with_change(weight, torch.zeros_like(change)), weight)


def test_a_bf16_model_gets_all_of_a_faint_lora(toy, tmp_path):
    model = toy("Wan 2.1")
    lora = model.plain_lora(tmp_path / "a.safetensors")

    def change(precision, strength):
        before = weights_of(model.sampler(precision=precision))
        after = weights_of(model.sampler(lora | {"strength": strength}, precision=precision))
        return (
            torch.cat(
                [
                    (after[name].float() - before[name].float()).flatten()
                    for name in before
                    if "ffn" in name or "attn" in name
                ]
            )
            / strength
        )

    meant, faint = change("fp32", 1), change("bf16", 0.004)
    assert (faint @ meant / (meant @ meant)).item() == pytest.approx(1, abs=0.1)


@pytest.mark.release
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_stacked_lora_changes_each_familys_sample(toy, name, tmp_path):
    model = toy(name)
    lora = model.plain_lora(tmp_path / "a.safetensors")
    none, off, on = (
        rendered(model.sampler(*adapters, precision="bf16"), steps=2).tobytes()
        for adapters in ([], [lora | {"strength": 0}], [lora])
    )
    assert none == off != on


def on_a_gpu_and_on_the_cpu(name, folder, lora):
    model = ToyModel(name, folder)
    samplers = [model.sampler(lora, precision="bf16", **place) for place in ({"device": claim_gpu(0)}, {})]
    return [
        [rendered(sampler, steps=3, shift=5, sampler=rule) for rule in ("euler", "unipc", "lcm")]
        for sampler in samplers
    ]


@pytest.mark.release
@pytest.mark.parametrize("name", ["Wan 2.1", "LTX-2"])
def test_stacking_and_each_sampler_work_on_a_gpu(toy, name, tmp_path):
    lora = toy(name).plain_lora(tmp_path / "a.safetensors")
    on_gpu, on_cpu = in_new_process(
        on_a_gpu_and_on_the_cpu, name, toy(name).folder, lora, env=Machine().environment()
    )
    assert np.abs(np.array(on_gpu, float) - np.array(on_cpu)).mean() < 2


@pytest.mark.parametrize(
    ("key", "tensor", "words"),
    [
        ("diffusion_model.blocks.99.diff_m", torch.ones(1), "are for no parameter of this model"),
        ("diffusion_model.blocks.0.cross_attn.k_img.diff_b", torch.ones(1), "are for no parameter of this"),
        (f"{QUERY}.diff_b", torch.ones(1), "are for a model of another size"),
        (f"{QUERY}.dora_scale", torch.ones(1), "is a DoRA"),
        ("blocks.0.attn1.to_q.alpha", torch.tensor(torch.nan), "that are not finite"),
    ],
)
def test_a_lora_that_does_not_load_whole_is_refused(toy, tmp_path, key, tensor, words):
    model, file = toy("Wan 2.1"), tmp_path / "a.safetensors"
    model.plain_lora(file)
    with pytest.raises(UserError, match=rf"rendering.adapters\[0\] .*a.safetensors .*{words}"):
        model.pinned(saved(file, safetensors.torch.load(file.read_bytes()) | {key: tensor}))


def test_a_pin_follows_content_and_never_reads_another(toy, tmp_path):
    model, file = toy("Wan 2.1"), tmp_path / "lora/a.safetensors"
    lora = model.plain_lora(file)
    (pinned,) = model.pinned(lora)
    copy, weaker = model.pinned(
        {"source": str(shutil.copy(file, tmp_path / "b.safetensors"))}, lora | {"strength": 0.5}
    )
    assert copy.fingerprint == pinned.fingerprint != weaker.fingerprint
    os.utime(file, (0, 0))
    (file.parent / paths.PEFT_CONFIG).write_text('{"lora_alpha": 4}')
    (with_alpha,) = model.pinned(lora, earlier=[pinned])
    assert with_alpha.fingerprint != pinned.fingerprint
    once, twice = (
        read.components["transformer"].adapters["proj_out"].up
        for read in read_pinned_loras([pinned, with_alpha], model.family, open_store)
    )
    torch.testing.assert_close(2 * once, twice)
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    with pytest.raises(Stale, match="has changed since"):
        read_pinned_loras([pinned], model.family, open_store)
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(UserError, match="is damaged"):
        model.pinned(lora, earlier=[pinned])
    file.unlink()
    with pytest.raises(Stale, match="has gone since"):
        read_pinned_loras([pinned], model.family, open_store)
    with pytest.raises(UserError, match="expert applies only to a model with two"):
        model.pinned(lora | {"expert": "lowNoise"})


def sample(job, step, number=0):
    file = job.json(f"{paths.samples(step)}/{paths.MANIFEST}")["samples"][number]["file"]
    return job.output.read(f"{paths.samples(step)}/{file['path']}")


@pytest.mark.parametrize("mode", quick_only(["lora", "full"], ["lora"]))
def test_a_run_stacks_it_at_its_own_strength_on_the_base_and_on_each_export(
    job_for, toy, tmp_path, mode, caplog
):
    prompts = [{"text": "a"}, {"text": "a", "strength": 0}][: 2 if mode == "lora" else 1]
    train = {"steps": 1} | ({"mode": "full", "lora": None} if mode == "full" else {})
    job = (
        job_for("Wan 2.1").but(train=train, validation={"prompts": prompts, "rendering": {"steps": 1}}).run()
    )
    plain = {sample(job, 0), sample(job, 1)}
    lora = toy("Wan 2.1").plain_lora(file := tmp_path / "speed.safetensors")
    job = job.but(validation={"rendering": {"adapters": [lora]}}).run()
    assert len(plain | {sample(job, 0), sample(job, 1)}) == 4
    if mode == "lora":
        assert sample(job, 1, 1) == sample(job, 0)
    else:
        assert "only a LoRA has" in job.but(validation={"rendering": {"strengths": [1, 2]}}).refusal()
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    job.run()
    assert "speed.safetensors has changed since the last scan" in caplog.text
    file.write_text("version https://git-lfs.github.com/spec/v1")
    assert "is damaged or not a safetensors file" in job.refusal()
