"""`model.denoiser` and `train.lora.initial`, on files as other programs save them."""

import re

import diffusers
import peft
import pytest
import safetensors.torch
import torch
from diffusers.loaders import single_file_utils

from tests.harness.commands import vft
from tests.harness.reference import as_the_card_says, parts_of, untrained
from tests.harness.released import released_family
from tests.harness.tiers import quick_only
from vft.common.errors import UserError
from vft.runs import paths
from vft.store import open_store
from vft_trainer.models.lora_reader import read_lora
from vft_trainer.models.single_file import stock_shapes

pytestmark = pytest.mark.slow

STILL = {"steps": 1, "learningRate": 1e-30}
WAN = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"
WITH_COMFYUI = [
    "CogVideoX 1.5 I2V",
    "LTX",
    "LTX-2",
    "Wan VACE",
    "HunyuanVideo 1.5",
    "Qwen-Image",
    "LongCat-Image",
]


def renamed(tensors, naming):
    counterparts = naming.counterparts(tensors).items()
    return {name: each.reordered(torch.cat([tensors[n] for n in each.names])) for name, each in counterparts}


def other_weights(job):
    """Of the job's denoiser, by diffusers' names and by ComfyUI's."""
    family = parts_of(job.prepare()).family
    ours = {name: 0.05 * torch.randn(shape) for name, shape in stock_shapes(family).items()}
    return ours, renamed(ours, family.export.comfyui)


def starts_with(job):
    weights = untrained(parts_of(job.prepare())).module.state_dict()
    return {name.replace(".base_layer", ""): each for name, each in weights.items() if "lora_" not in name}


def with_file(job, tensors, name="other"):
    safetensors.torch.save_file(tensors, file := job.folder / f"{name}.safetensors")
    return job.elsewhere(name).but(model={"denoiser": str(file)})


@pytest.mark.parametrize(
    ("source", "to_diffusers", "some"),
    [
        (
            "Wan-AI/Wan2.1-VACE-14B-diffusers",
            single_file_utils.convert_wan_transformer_to_diffusers,
            ["vace_blocks.0.before_proj.weight", "vace_blocks.1.norm3.bias", "head.modulation"],
        ),
        (
            "Wan-AI/Wan2.1-I2V-14B-720P-Diffusers",
            single_file_utils.convert_wan_transformer_to_diffusers,
            ["img_emb.proj.0.bias", "blocks.0.cross_attn.norm_k_img.weight"],
        ),
        (
            "Lightricks/LTX-2",
            single_file_utils.convert_ltx2_transformer_to_diffusers,
            ["audio_adaln_single.linear.bias", "transformer_blocks.0.scale_shift_table_a2v_ca_video"],
        ),
    ],
    ids=["VACE", "Wan I2V", "LTX-2"],
)
def test_diffusers_reads_our_comfyui_names_as_the_same_tensors(source, to_diffusers, some):
    family = released_family(source)
    ours = {name: torch.tensor([number]) for number, name in enumerate(stock_shapes(family))}
    theirs = renamed(ours, family.export.comfyui)
    assert theirs.keys() >= set(some)
    assert to_diffusers({f"model.diffusion_model.{name}": each for name, each in theirs.items()}) == ours


def test_longcats_fused_layers_are_those_of_flux():
    family = released_family("meituan-longcat/LongCat-Image-Dev", num_layers=2, num_single_layers=2)
    ours = {name: torch.randn(shape[0]) for name, shape in stock_shapes(family).items()}
    only_in_flux = {f"vector_in.{n}_layer.{kind}": None for n in ("in", "out") for kind in ("weight", "bias")}
    theirs = {
        re.sub(r"_norm\.weight", "_norm.scale", name): each
        for name, each in renamed(ours, family.export.comfyui).items()
    }
    found = single_file_utils.convert_flux_transformer_checkpoint_to_diffusers(theirs | only_in_flux)
    found = {name.replace("time_text_", "time_"): each for name, each in found.items() if each is not None}
    torch.testing.assert_close(found, ours)


@pytest.mark.parametrize("name", quick_only(WITH_COMFYUI, ["HunyuanVideo 1.5"]))
def test_a_run_starts_from_a_single_file(job_for, name):
    job = job_for(name)
    ours, theirs = other_weights(job)
    whole = {f"model.diffusion_model.{key}": each for key, each in theirs.items()} | {
        "vae.conv": torch.ones(1)
    }
    torch.testing.assert_close(starts_with(with_file(job, whole)), ours)
    torch.testing.assert_close(starts_with(with_file(job, ours, "diffusers")), ours)


@pytest.mark.release
def test_a_lora_on_a_scaled_fp8_file_is_sampled_and_merged_with_that_file(job_for, tmp_path):
    job = job_for("Wan 2.1")
    ours, theirs = other_weights(job)
    layer = "blocks.0.self_attn.q"
    theirs[f"{layer}.weight"] = (theirs[f"{layer}.weight"] * 1000).to(torch.float8_e4m3fn)
    theirs |= {f"{layer}.scale_weight": torch.tensor(1e-3), "scaled_fp8": torch.zeros(2)}
    validation = {"rendering": {"steps": 2}, "prompts": [{"text": "a"}]}
    plain = job.but(train=STILL, validation=validation).run()
    job = with_file(plain, theirs).but(train={"zero": {"stage": 3}}, compute={"nodes": 2}).run()
    assert job.json(paths.RESULT)["latentsEncoded"] == 0
    assert len({each.output.read(f"{paths.samples(0)}/000.mp4") for each in (plain, job)}) == 2
    assert (
        done := vft("merge", ".", "merged", cwd=job.output.local_path(paths.FINAL_EXPORT))
    ).returncode == 0, done.stderr
    torch.testing.assert_close(as_the_card_says(job)[0].transformer.state_dict(), ours, atol=1e-4, rtol=0.07)

    with_file(plain, ours)
    assert "single_file.safetensors has changed" in job.refusal()


@pytest.mark.release
def test_a_run_starts_from_an_earlier_full_export(job):
    first = job.but(train={"mode": "full", "lora": None, "steps": 1}).run()
    trained = as_the_card_says(first)[0].transformer.state_dict()
    for number, folder in enumerate(["", "/transformer"]):
        model = {"denoiser": first.output.url(paths.FINAL_EXPORT) + folder}
        torch.testing.assert_close(starts_with(job.elsewhere(str(number)).but(model=model)), trained)


def test_a_file_that_does_not_fit_is_refused_with_its_keys(job_for, clips):
    job = job_for("Wan 2.1")
    _, theirs = other_weights(job)
    key = "blocks.0.ffn.0.weight"
    for tensors, words in [
        (theirs | {key: theirs[key][1:].clone()}, f"{key} have another shape"),
        (theirs | {key: theirs[key].to(torch.int8)}, "are quantized in another way"),
        (theirs | {"control_adapter.weight": torch.ones(1)}, "control_adapter.weight are not the model's"),
        ({name: each for name, each in theirs.items() if name != key}, "net.0.proj.weight are missing"),
    ]:
        assert words in with_file(job, tensors).refusal()
    assert (
        "a LoRA goes in train.lora.initial"
        in job.elsewhere("x").but(model={"denoiser": str(clips)}).refusal()
    )


@pytest.mark.parametrize(
    ("layer", "down", "up"),
    [
        ("lora_unet_blocks_3_self_attn_q", "lora_down.weight", "lora_up.weight"),
        ("blocks.3.self_attn.q", "lora_A.default.weight", "lora_B.default.weight"),
        ("pipe.dit.blocks.3.self_attn.q", "lora_A.default.weight", "lora_B.default.weight"),
        ("diffusion_model.blocks.3.self_attn.q", "lora_A.weight", "lora_B.weight"),
        ("transformer.blocks.3.attn1.to_q", "lora.down.weight", "lora.up.weight"),
    ],
    ids=["musubi and kohya", "DiffSynth", "DiffSynth with its prefix", "diffusion-pipe", "old diffusers"],
)
def test_a_lora_is_read_at_its_own_strength_in_each_trainers_names(tmp_path, layer, down, up):
    a, b = torch.randn(4, 1536).half(), torch.randn(1536, 4).half()
    tensors = {f"{layer}.{down}": a, f"{layer}.{up}": b, f"{layer}.alpha": torch.tensor(1.0)}
    safetensors.torch.save_file(tensors, file := tmp_path / "a.safetensors")
    ((name, adapter),) = read_lora(
        str(file), released_family(WAN), open_store, with_text_encoder=False
    ).items()
    assert name == "blocks.3.attn1.to_q"
    torch.testing.assert_close(adapter.up @ adapter.down, b.float() @ a.float() / 4)


@pytest.mark.parametrize(
    ("further", "words"),
    [
        ({"blocks.0.self_attn.q.dora_scale": torch.ones(1)}, "dora_scale are no part of a plain LoRA"),
        ({"blocks.0.norm3.diff_b": torch.ones(1)}, "diff_b are no part of a plain LoRA"),
        ({"blocks.30.ffn.0.lora_A.weight": torch.ones(1, 1)}, "blocks.30.ffn.0 are no linear layers"),
        ({"blocks.0.self_attn.q.lora_B.weight": torch.ones(5120, 2)}, "a model of another size"),
        ({"lora_te_x.lora_down.weight": torch.ones(1, 1)}, "need train.textEncoder"),
    ],
)
def test_a_lora_that_cannot_be_loaded_whole_is_refused(tmp_path, further, words):
    tensors = {
        "blocks.0.self_attn.q.lora_A.weight": torch.ones(2, 1536),
        "blocks.0.self_attn.q.lora_B.weight": torch.ones(1536, 2),
    }
    safetensors.torch.save_file(tensors | further, file := tmp_path / "a.safetensors")
    with pytest.raises(UserError, match=words):
        read_lora(str(file), released_family(WAN), open_store, with_text_encoder=False)


def test_pefts_own_folder_sets_the_rank_the_targets_and_the_strength(job, tmp_path):
    def base():
        return diffusers.CogVideoXTransformer3DModel.from_pretrained(
            job.spec.model.source, subfolder="transformer"
        )

    config = peft.LoraConfig(r=16, lora_alpha=4, target_modules=["to_q", "net.2"], init_lora_weights=False)
    config.rank_pattern, config.alpha_pattern = {"net.2": 2}, {"net.2": 8}
    theirs = peft.get_peft_model(base(), config)
    theirs.save_pretrained(tmp_path / "adapter")
    job = job.but(train=STILL | {"lora": {"rank": None, "initial": str(tmp_path / "adapter")}}).run()
    lora = job.json(paths.RUN)["spec"]["train"]["lora"]
    assert (lora["rank"], lora["targets"][-2:]) == (16, ["to_out.0", "transformer_blocks.*.ff.net.2"])
    ours = as_the_card_says(job)[0].transformer
    ours.fuse_lora()
    ours.unload_lora()
    torch.testing.assert_close(ours.state_dict(), theirs.merge_and_unload().state_dict())
    (tmp_path / "adapter/adapter_config.json").write_text("")
    assert "not a JSON object" in job.elsewhere("emptied").refusal()


@pytest.mark.parametrize("name", quick_only(WITH_COMFYUI, ["LongCat-Image"]))
def test_the_comfyui_file_changes_each_weight_as_the_lora_does(job_for, name):
    job = job_for(name).but(train={"steps": 1, "lora": {"targets": ["*"], "alpha": 6}}).run()

    def changes(file, prefix):
        tensors = safetensors.torch.load(job.output.read(f"{paths.FINAL_EXPORT}/{file}"))
        layers = [key.removesuffix(".lora_A.weight") for key in tensors if "lora_A" in key]
        return {
            each.removeprefix(prefix): tensors[f"{each}.lora_B.weight"] @ tensors[f"{each}.lora_A.weight"]
            for each in layers
        }

    expected = renamed(changes(paths.LORA_WEIGHTS, "transformer."), parts_of(job).family.export.comfyui)
    torch.testing.assert_close(changes(paths.COMFYUI_LORA, "diffusion_model."), expected)
