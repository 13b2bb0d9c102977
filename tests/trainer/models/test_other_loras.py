"""Other people's pairs of LoRAs for two experts, and their adapters that are no LoRA."""

import functools
import json
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch

from tests.harness.released import released_family
from vft.common.errors import UserError
from vft.protocol.stages import Stage
from vft.runs import paths
from vft.store import open_store
from vft_trainer.commands import merge
from vft_trainer.models.lora_reader import read_lora

LAYER = "diffusion_model.blocks.0.self_attn.q"
HIGH, LOW = 1.0, 2.0


@functools.cache
def wan(expert):
    source = "Wan-AI/Wan2.2-T2V-A14B-Diffusers" if expert else "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"
    return released_family(source, expert=expert, num_layers=1, num_attention_heads=1, attention_head_dim=12)


def lora(value, layer=LAYER, *, rank=1, width=12):
    """It adds `value` to each weight of its layer."""
    up = torch.full((width, rank), value / rank)
    return {f"{layer}.lora_A.weight": torch.ones(rank, width), f"{layer}.lora_B.weight": up}


def save(folder, name, tensors, metadata=None):
    (file := folder / f"{name}.safetensors").parent.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(tensors, file, metadata)
    return file


def loaded(location, expert="both"):
    """What each trained expert gets added to its weights."""
    found = (
        read_lora(str(location), one, open_store, with_text_encoder=False) for one in wan(expert).experts
    )
    return [(adapter.up @ adapter.down).mean().item() for adapters in found for adapter in adapters.values()]


@pytest.mark.parametrize(
    ("high", "low"),
    [
        ("high_noise_model", "low_noise_model"),
        ("wan2.2_t2v_lightx2v_4steps_lora_v1.1_high_noise", "wan2.2_t2v_lightx2v_4steps_lora_v1.1_low_noise"),
        ("Wan2.2-Lightning_I2V-A14B-4steps-lora_HIGH_fp16", "Wan2.2-Lightning_I2V-A14B-4steps-lora_LOW_fp16"),
        ("zqx_000002000_high_noise", "zqx_000002000_low_noise"),
        ("zqx-high-000012", "zqx-low-000016"),
        ("high/20250801_10-00-00/epoch40/adapter_model", "low/20250802_11-30-00/step900/adapter_model"),
        ("SlowOrbitHighNoise_v2", "orbit (low noise) final"),
        ("low_poly_HIGH_v1", "low_poly_LOW_v1"),
        ("high_heels_high_noise", "high_heels_low_noise"),
        ("Orbit-H-e8", "Orbit-L-e9"),
        ("orbit_HN", "orbit_LN"),
        ("orbitI2VHIGHv1", "orbitI2VLOWv1"),
        ("环绕高噪", "环绕低噪"),
    ],
)
def test_each_file_of_a_pair_goes_to_its_expert(tmp_path, high, low):
    save(tmp_path, high, lora(HIGH))
    save(tmp_path, low, lora(LOW))
    (tmp_path / "._high_noise.safetensors").write_text("what macOS leaves")
    assert (loaded(tmp_path), loaded(tmp_path, "lowNoise")) == ([HIGH, LOW], [LOW])


def test_musubis_files_are_told_by_the_timesteps_in_their_headers(tmp_path):
    save(tmp_path, "a", lora(LOW), {"modelspec.timestep_range": "0,875"})
    high = save(tmp_path, "b", lora(HIGH), {"modelspec.timestep_range": "875,1000"})
    assert loaded(tmp_path) == [HIGH, LOW]
    high.rename(tmp_path / "b_low.safetensors")
    with pytest.raises(
        UserError, match="name says low noise, but whose header says that it was trained on high"
    ):
        loaded(tmp_path)


def test_one_file_may_have_both_experts_each_with_its_alpha(tmp_path):
    high, low = (LAYER.replace(".", f".transformer_{number}.", 1) for number in "12")
    file = save(tmp_path, "ai-toolkit", lora(HIGH, high) | lora(LOW, low))
    assert (loaded(file), loaded(tmp_path), loaded(file, "lowNoise")) == ([HIGH, LOW], [HIGH, LOW], [LOW])
    tensors = lora(HIGH, "transformer.blocks.0.attn1.to_q") | lora(LOW, "transformer_2.blocks.0.attn1.to_q")
    alphas = json.dumps({"transformer.lora_alpha": 3, "transformer_2.lora_alpha": 5})
    assert loaded(save(tmp_path, "diffusers", tensors, {"lora_adapter_metadata": alphas})) == [3, 10]


@pytest.mark.parametrize(
    ("names", "expert", "words"),
    [
        (["a_high_noise", "a_low_noise", "a_000000250_high_noise"], "both", "2 files for the high-noise exp"),
        (["a_high_noise", "b"], "both", "no file that says it is for the low-noise expert"),
        (["a_HIGH_fp16"], "lowNoise", "no file that says it is for the low-noise expert"),
        (["high_heels", "low_poly"], "both", "do not say which expert each is for"),
        (["a"], "both", "is one LoRA, and both experts need one"),
        (["a_high_noise", "a_low_noise"], None, "name the one that you mean"),
        ([], "both", "no folder that has one"),
    ],
)
def test_an_ambiguous_folder_is_refused_with_the_cause(tmp_path, names, expert, words):
    for name in names:
        save(tmp_path, name, lora(HIGH))
    with pytest.raises(UserError, match=words):
        loaded(tmp_path, expert)


def test_a_folders_only_lora_is_taken_with_settings_that_notepad_saved(tmp_path):
    save(tmp_path, "orbit", lora(HIGH))
    (tmp_path / paths.PEFT_CONFIG).write_text('{"lora_alpha": 3}', encoding="utf-8-sig")
    assert loaded(tmp_path, None) == loaded(tmp_path, "lowNoise") == [3]


def adapted_weight(folder):
    shards = map(safetensors.torch.load_file, folder.glob("*.safetensors"))
    return {name: weight for shard in shards for name, weight in shard.items()}["blocks.0.attn1.to_q.weight"]


def test_a_pair_of_two_ranks_starts_a_run_and_is_merged(job_for, tmp_path):
    job = job_for("Wan A14B high")
    config = json.loads(open_store(job.spec.model.source).read("transformer/config.json"))
    width = config["num_attention_heads"] * config["attention_head_dim"]
    save(tmp_path, "pair/a_high", lora(HIGH, rank=2, width=width))
    save(tmp_path, "pair/a_low", lora(LOW, rank=4, width=width))
    job = job.but(model={"expert": "both"}, train={"lora": {"rank": None, "initial": str(tmp_path / "pair")}})
    assert job.stage(Stage.SCAN).plan
    assert job.json(paths.RUN)["spec"]["train"]["lora"]["rank"] == 4
    base = job.spec.model.source
    merge.run(tmp_path / "pair", tmp_path / "merged", base, "both", strength=1, endpoint=None)
    for expert, added in (("transformer", HIGH), ("transformer_2", LOW)):
        difference = adapted_weight(tmp_path / "merged" / expert) - adapted_weight(Path(base, expert))
        assert difference.mean().item() == pytest.approx(added, abs=0.02)


@pytest.mark.parametrize(
    ("key", "words"),
    [
        (f"{LAYER}.lokr_w1", "is a LoKr"),
        ("lycoris_blocks_0_self_attn_q.lokr_w2_a", "is a LoKr"),
        (f"{LAYER}.hada_w1_a", "is a LoHa"),
        (f"{LAYER}.dora_scale", "is a DoRA"),
        (f"{LAYER}.oft_blocks", "is an OFT"),
        (f"{LAYER}.a1.weight", "is a GLoRA"),
        (f"{LAYER}.diff", "has full differences"),
        (f"{LAYER}.weight", "is no LoRA, .* go in model.denoiser"),
    ],
)
def test_another_kind_of_file_is_refused_by_its_name(tmp_path, key, words):
    with pytest.raises(UserError, match=words):
        loaded(save(tmp_path, "a", {key: torch.ones(1), f"{LAYER}.alpha": torch.ones(1)}), None)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (peft.LoKrConfig, "is a LoKr"),
        (peft.LoHaConfig, "is a LoHa"),
        (functools.partial(peft.OFTConfig, oft_block_size=4), "is an OFT"),
        (functools.partial(peft.LoraConfig, use_dora=True), "is a DoRA"),
        (functools.partial(peft.LoraConfig, lora_bias=True), "differences of weights or biases"),
        (functools.partial(peft.LoraConfig, init_lora_weights="pissa"), "init_lora_weights: pissa"),
    ],
)
def test_so_is_what_peft_saves(tmp_path, config, words):
    model = torch.nn.ModuleDict({"proj_out": torch.nn.Linear(12, 64)})
    peft.get_peft_model(model, config(target_modules=["proj_out"])).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=words):
        loaded(tmp_path, None)


def test_a_layer_under_two_names_is_refused(tmp_path):
    with pytest.raises(UserError, match="under two names"):
        loaded(save(tmp_path, "a", lora(HIGH) | lora(LOW, "transformer.blocks.0.attn1.to_q")), None)
