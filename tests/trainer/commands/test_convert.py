"""`vft convert`, whose results are measured in the stock pipeline."""

import json
import shutil
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from peft.tuners.lora import LoraLayer

from tests.harness.reference import loaded_by_its_card
from tests.harness.shipping import header_of
from tests.harness.stored_runs import command, contents
from vft import client
from vft.protocol.stages import Stage
from vft.runs import paths
from vft.store import open_store
from vft_trainer.families import family_of
from vft_trainer.models.lora_reader import read_lora
from vft_trainer.stages.pod import Pod

pytestmark = pytest.mark.slow


def changes(export):
    """What the export adds to each layer's weight, once it is loaded as its card says."""
    pipeline, _ = loaded_by_its_card(export)
    models = {
        name: model for name, model in pipeline.components.items() if isinstance(model, torch.nn.Module)
    }
    return {
        f"{component}.{name}": sum(layer.get_delta_weight(adapter).detach() for adapter in layer.lora_A)
        for component, model in models.items()
        for name, layer in model.named_modules()
        if isinstance(layer, LoraLayer)
    }


def distance(found, expected):
    found, expected = (
        torch.cat([layers[name].flatten() for name in expected]) for layers in (found, expected)
    )
    return float((found - expected).norm() / expected.norm())


def exported(job):
    return job.run().output.local_path(paths.FINAL_EXPORT)


@pytest.mark.parametrize(
    ("toy", "settings"),
    [
        ("Wan 2.1", {"train": {"textEncoder": {}}}),
        pytest.param("Wan A14B high", {"model": {"expert": "both"}}, marks=pytest.mark.release),
        pytest.param("LongCat-Image", {}, marks=pytest.mark.release),
        pytest.param("ModelScope", {"train": {"textEncoder": {}}}, marks=pytest.mark.release),
    ],
    ids=["text encoder", "both experts", "fused layers", "ModelScope"],
)
def test_the_reported_error_is_that_of_what_diffusers_and_comfyui_load(job_for, tmp_path, toy, settings):
    job = job_for(toy).but(train={"steps": 3}).but(**settings)
    export, small = exported(job), tmp_path / "small"
    shown = json.loads(command("convert", export, small, "--rank", 1, "--precision", "bf16", "--json"))
    before, after = changes(export), changes(small)
    assert shown["error"] == pytest.approx(distance(after, before), rel=1e-3)
    assert shown["error"] > 0.01
    assert {part["component"] for part in shown["components"]} == {name.partition(".")[0] for name in before}
    assert contents(small).keys() == contents(export).keys()
    for file in small.rglob("*.safetensors"):
        assert {tensor.dtype for tensor in safetensors.torch.load_file(file).values()} == {torch.bfloat16}
        assert header_of(file)["ss_network_dim"] == "1"
    for expert in family_of(Pod(job.request(Stage.TRAIN), 0).run.model).experts:
        if expert.export.comfyui:
            file = small / expert.export.file_name(paths.COMFYUI_LORA)
            alone = replace(expert, trained=[expert.config.denoiser_folder], expert=0)
            for name, adapter in read_lora(str(file), alone, open_store, with_text_encoder=True).items():
                layer = name if name.startswith("text_") else f"{expert.config.denoiser_folder}.{name}"
                change = adapter.up @ adapter.down
                torch.testing.assert_close(change, after.get(layer, torch.zeros_like(change)))
    sample = tmp_path / ("sample.png" if "Image" in toy else "sample.mp4")
    client.sample(small, "a", rendering={"steps": 1}, file=sample)
    assert sample.stat().st_size


def test_an_export_and_someone_elses_file_are_joined_at_their_strengths(job_for, tmp_path):
    job = job_for("Wan 2.1").but(data={"triggerWord": "zqx"}, train={"steps": 1})
    export, theirs = exported(job), tmp_path / "their style.safetensors"
    expected = {name: 0.5 * change for name, change in changes(export).items()}
    width = len(expected["transformer.blocks.0.attn1.to_q"])
    down, up = torch.randn(2, width), torch.randn(width, 2)
    layer = "lora_unet_blocks_0_self_attn_q"
    tensors = {
        f"{layer}.lora_down.weight": down,
        f"{layer}.lora_up.weight": up,
        f"{layer}.alpha": torch.tensor(1),
    }
    safetensors.torch.save_file(
        tensors, theirs, {"modelspec.trigger_phrase": "ink", "ss_dataset_dirs": "/secret"}
    )

    both = tmp_path / "both"
    shown = command("convert", export, theirs, both, "--strength", 0.5, "--strength", -2, "--name", "mix")
    assert "Rank 5 in fp32, with a relative error of 0.00%" in shown
    expected["transformer.blocks.0.attn1.to_q"] -= up @ down
    torch.testing.assert_close(changes(both), expected)
    header = header_of(both / "mix_comfyui.safetensors")
    assert header["modelspec.trigger_phrase"] == "zqx, ink"
    assert "secret" not in str(header)

    alone = tmp_path / "alone"
    assert "give --base" in command("convert", theirs, alone)
    assert client.convert(theirs, alone, base=job.spec.model.source, rank=9).rank == 2
    prompt = {"text": "[trigger]", "frames": 5, "height": 32, "width": 32}
    client.sample(alone, prompt, rendering={"steps": 1}, file=tmp_path / "sample.mp4")

    safetensors.torch.save_file(
        tensors | {f"{layer}.alpha": torch.tensor(torch.nan)}, tmp_path / "nan.safetensors"
    )
    before, new = contents(tmp_path), tmp_path / "new"
    for arguments, words in [
        ([export, both], "is no empty folder"),
        ([export, theirs], "is a file's name"),
        ([export, tmp_path / "sample.mp4"], "is no empty folder"),
        ([export, theirs, new, "--strength", 1], "1 strength for 2 LoRAs"),
        ([export, new, "--rank", 0], "whole number from 1"),
        ([export, new, "--strength", 0], "add nothing"),
        ([export, tmp_path / "nan.safetensors", new], "not finite"),
        ([tmp_path / "absent", new], "does not exist"),
    ]:
        assert words in command("convert", *arguments)
    assert contents(tmp_path) == before


def test_one_experts_lora_is_never_joined_to_the_others(job_for, tmp_path):
    pair = exported(job_for("Wan A14B high").but(model={"expert": "both"}, train={"steps": 1}))
    high, low = (
        pair / paths.for_expert(paths.COMFYUI_LORA, name) for name in ("transformer", "transformer_2")
    )
    new = tmp_path / "new"
    assert "one expert's LoRAs at a time" in command("convert", high, low, new)
    assert "one expert's LoRAs at a time" in command("convert", high, new, "--expert", "lowNoise")
    copied = shutil.copy(high, tmp_path / "copied.safetensors")
    assert "seems to be for the high-noise expert" in command("convert", low, copied, new)
    assert [part.component for part in client.convert(low, new).components] == ["transformer_2"]
    assert client.convert([pair, new], tmp_path / "none", strengths=[1, -0.5], expert="lowNoise").rank == 6


@pytest.mark.release
def test_loras_of_two_families_are_not_joined(job_for, tmp_path):
    exports = [exported(job_for(toy).elsewhere(toy)) for toy in ("LTX", "Wan 2.1")]
    assert "is for wan, not for ltx" in command("convert", *exports, tmp_path / "both")
