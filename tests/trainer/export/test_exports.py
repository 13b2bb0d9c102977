"""Exports in other programs' hands, and other programs' LoRAs in ours."""

import json
import re

import diffusers
import pytest
import safetensors.torch
import torch
from diffusers.loaders import single_file_utils

from tests.harness.commands import vft
from tests.harness.reference import as_the_card_says
from vft.protocol.stages import Stage
from vft.runs import paths

pytestmark = pytest.mark.slow

STILL = {"steps": 1, "learningRate": 1e-30}


def comfyui_file(job):
    return job.output.local_path(f"{paths.FINAL_EXPORT}/{paths.COMFYUI_LORA}")


# The linear layers of the makers' own models, with N for a block's number.
ATTENTION = [f"{kind}_attn.{part}" for kind in ("self", "cross") for part in "qkvo"]
WAN_LAYERS = {
    *(f"blocks.N.{name}" for name in (*ATTENTION, "cross_attn.k_img", "cross_attn.v_img", "ffn.0", "ffn.2")),
    *(f"{kind}_embedding.{place}" for kind in ("time", "text") for place in (0, 2)),
    *("time_projection.1", "img_emb.proj.1", "img_emb.proj.3", "head.head"),
}
LTX_LAYERS = {
    *(f"transformer_blocks.N.attn{n}.to_{part}" for n in (1, 2) for part in ("q", "k", "v", "out.0")),
    *(f"transformer_blocks.N.ff.net.{part}" for part in ("0.proj", "2")),
    *(
        f"{part}.linear_{n}"
        for part in ("adaln_single.emb.timestep_embedder", "caption_projection")
        for n in (1, 2)
    ),
    *("adaln_single.linear", "patchify_proj", "proj_out"),
}


@pytest.mark.parametrize(
    ("name", "to_diffusers", "layers"),
    [
        ("Wan 2.1 I2V", single_file_utils.convert_wan_transformer_to_diffusers, WAN_LAYERS),
        ("LTX", single_file_utils.convert_ltx_transformer_checkpoint_to_diffusers, LTX_LAYERS),
    ],
    ids=["Wan", "LTX"],
)
def test_the_comfyui_file_names_each_layer_as_the_original_model_does(job_for, name, to_diffusers, layers):
    """ComfyUI runs the original models. diffusers' table from their names would also let its own through."""
    job = job_for(name).but(train={"steps": 1, "lora": {"targets": ["*"], "alpha": 6}}).run()
    theirs = safetensors.torch.load_file(comfyui_file(job))
    named = {re.fullmatch(r"diffusion_model\.(.*)\.lora_[AB]\.weight", key)[1] for key in theirs}
    assert {re.sub(r"blocks\.\d+", "blocks.N", layer) for layer in named} == layers
    converted = to_diffusers({f"model.{key}": tensor for key, tensor in theirs.items()})
    torch.testing.assert_close(
        {f"transformer.{key}": tensor for key, tensor in converted.items()}, job.weights()
    )


@pytest.mark.release
def test_a_run_starts_from_a_lora_in_any_usual_form(job_for, tmp_path):
    first = job_for("Wan 2.1").but(train={"steps": 2, "lora": {"alpha": 6}}).run()
    halved = {key: tensor / (2 if "lora_B" in key else 1) for key, tensor in first.weights().items()}
    metadata = {"lora_adapter_metadata": json.dumps({"transformer.r": 3, "transformer.lora_alpha": 6})}
    safetensors.torch.save_file(halved, tmp_path / "metadata.safetensors", metadata)
    kohya = {
        key.replace("lora_A", "lora_down").replace("lora_B", "lora_up"): each for key, each in halved.items()
    }
    kohya |= {key.replace("lora_A.weight", "alpha"): torch.tensor(6) for key in halved if "lora_A" in key}
    safetensors.torch.save_file(kohya, tmp_path / "alpha.safetensors")
    forms = [first.output.url(paths.FINAL_EXPORT), comfyui_file(first), *tmp_path.glob("*.safetensors")]
    for stage, initial in enumerate(forms):
        train = STILL | {"lora": {"initial": str(initial), "alpha": 1}, "zero": {"stage": stage}, "seed": 1}
        second = first.elsewhere(str(stage)).but(train=train, compute={"nodes": 2}).run()
        torch.testing.assert_close(second.weights(), first.weights())

    (tmp_path / "text.safetensors").write_text("<html>")
    for lora, words in [
        ({"rank": 4}, "has rank 3"),
        ({"targets": ["to_q"]}, "which train.lora.targets does not select"),
        ({"initial": str(tmp_path / "text.safetensors")}, "is damaged or not a safetensors file"),
        ({"initial": str(tmp_path)}, "pytorch_lora_weights.safetensors does not exist"),
    ]:
        assert words in first.elsewhere("refused").but(train={"lora": {"initial": forms[0]} | lora}).refusal()


def test_a_merged_lora_equals_the_loaded_one(job_for, tmp_path):
    job = job_for("Wan A14B I2V low").but(train={"steps": 2, "lora": {"alpha": 6}}).run()
    command = ["merge", job.output.url(paths.FINAL_EXPORT), tmp_path / "merged", "--strength", 0.5]
    assert (done := vft(*command)).returncode == 0, done.stderr
    merged = diffusers.WanTransformer3DModel.from_pretrained(tmp_path / "merged/transformer_2")
    expected = as_the_card_says(job)[0].transformer_2
    expected.fuse_lora(lora_scale=0.5)
    expected.unload_lora()
    torch.testing.assert_close(merged.state_dict(), expected.state_dict())


@pytest.mark.parametrize("train", [{}, {"mode": "full", "lora": None}], ids=["lora", "full"])
def test_a_run_does_not_succeed_with_an_export_that_reads_back_wrong(s3_job, proxy, train):
    job = s3_job.but(train=train | {"steps": 1}).prepare()

    def spoil(request):
        if request.command == "GET" and "/exports/final/" in request.path and "manifest" not in request.path:
            job.output.write(request.path.partition("/output/")[2], b"spoiled")

    proxy.rule = spoil
    assert "read back different" in job.but(storage={"endpoint": proxy.endpoint}).stage(Stage.TRAIN).message
    assert not job.output.present([paths.RESULT, f"{paths.FINAL_EXPORT}/{paths.MANIFEST}"])


def test_old_full_exports_are_pruned(job):
    job.but(
        train={"mode": "full", "lora": None}, checkpoints={"everySteps": 2}, exports={"keepLast": 1}
    ).run()
    assert {entry.key.split("/")[1] for entry in job.output.list(paths.EXPORTS)} == {
        "step-00000006",
        "final",
    }


def test_users_text_stays_text_in_the_model_card(job, toy_model, tmp_path):
    (odd := tmp_path / 'a "model"\n```\nraise SystemExit').symlink_to(toy_model())
    job = job.but(model={"source": str(odd)}, data={"triggerWord": "```\n# x"}, train={"steps": 1}).run()
    assert as_the_card_says(job)[0].get_active_adapters()
    card = job.output.read(f"{paths.FINAL_EXPORT}/{paths.MODEL_CARD}").decode()
    assert sum(line.startswith("```") for line in card.splitlines()) == 4
