"""MiniMax-H3 against what other programs gave for the same weights and inputs, and at its released size.

The latents are from the makers' VAEs (MiniMax-AI/MiniMax-H3, commit 8d8824e). They publish no denoiser's
code, so its predictions are from ai-toolkit's training pass (commit 27a03a91).
"""

from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from tests.harness import minimax_h3
from tests.harness.blank_pipelines import blank
from tests.harness.blank_steps import peak_of, take_steps
from tests.harness.commands import in_new_process
from tests.harness.minimax_h3 import drawn, wave
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.released import H3, RELEASED, released_family, resolved
from tests.harness.specs import spec_with
from tests.harness.tools import ROOT
from vft.protocol.job_file import load_manifest
from vft.runs.manifests import Recipe
from vft.spec import Bucket, Spec
from vft.spec.resolved import with_gpus
from vft_trainer.data.example import Caption
from vft_trainer.encoding import encoders
from vft_trainer.engine.fast_paths.selector import FastPathSelector
from vft_trainer.families.switches import unimplemented_switches
from vft_trainer.families.tasks.base import Inputs
from vft_trainer.runtime.devices import claim_gpu
from vft_trainer.runtime.hardware import GPUS, allocator_bytes
from vft_trainer.sampling import sampler
from vft_trainer.supervisor.environment import with_library_defaults

MODEL = RELEASED[H3]
STATISTICS = {"latents_mean": [0.1, -0.2, 0.05, 0], "latents_std": [0.3, 0.5, 0.2, 0.4]}
EIGHT_HEADS = minimax_h3.AUDIO_VAE | STATISTICS | {"num_attention_heads": 8, "latent_dim": 32}
"""The makers' code has no setting for the heads."""


def some_of(tensor):
    """Six values from all over it."""
    return tensor.flatten()[torch.linspace(1, tensor.numel() - 2, 6).long()].tolist()


def tiny_family(task=None):
    audio_vae = MODEL.others["audio_vae"][0], EIGHT_HEADS
    model = MODEL.but(denoiser=minimax_h3.DENOISER, vae=minimax_h3.VAE, others={"audio_vae": audio_vae})
    return model.family(model.configs(), task, ["transformer"])


def test_a_clip_wider_than_a_tile_has_the_makers_latent():
    vae = drawn(MODEL.build("vae", **minimax_h3.VAE, **STATISTICS))
    (entry,) = tiny_family().vae.encode(vae, wave(1, 3, 22, 16, 288))
    assert entry["mean"].shape == (4, 7, 2, 36)
    assert some_of(entry["mean"]) == pytest.approx(
        [1.4474, 2.1693, -0.5498, -1.9116, 1.632, 1.9229], abs=1e-3
    )


def test_a_sound_has_the_makers_latent():
    pipeline = SimpleNamespace(audio_vae=drawn(MODEL.build("audio_vae", **EIGHT_HEADS)))
    entry = tiny_family().task.roles[0].encoder.encode(pipeline, {"audio": wave(1, 2, 4000)}, None)
    assert some_of(entry["clean"]) == pytest.approx(
        [2.8895, 6.5903, 8.2311, 5.5437, -10.1956, -6.2752], abs=1e-3
    )


PREDICTIONS = {
    "textToVideo": [
        *(-2.0558, 0.2391, -1.8665, -0.8227, -2.1718, -0.74),
        *(1.6844, -0.996, 0.9719, -1.2027, -1.4749, -0.9739),
    ],
    "imageToVideo": [
        *(-2.0672, 0.2184, -1.8595, -0.8174, -2.1913, -0.7627),
        *(1.7076, -0.9762, 0.9799, -1.206, -1.4535, -0.9878),
    ],
}


@pytest.mark.parametrize("task", PREDICTIONS)
def test_the_prediction_is_ai_toolkits(task):
    family, module = tiny_family(task), drawn(MODEL.build("denoiser", **minimax_h3.DENOISER))
    family.denoiser.prepare(module)
    text = {"embeddings": wave(1, 5, 32), "mask": torch.ones(1, 5, dtype=torch.bool)}
    text["word_mask"] = torch.tensor([[True, False, False, True, True]])
    sound = {"noisy": wave(1, 74, 4), "timestep": torch.tensor([[1000 * family.noise.sound_level(0.8)]])}
    conditions = {"audio": sound, "firstFrame": {"picture": -wave(1, 4, 1, 4, 6)}}
    inputs = Inputs(wave(1, 4, 7, 4, 6), torch.tensor([800.0]), text, conditions)
    video, sound = module(**family.denoiser.arguments(module, family.task.denoiser_input(inputs), None))
    found = some_of(family.denoiser.as_latents(video, inputs.noisy.shape)) + some_of(sound)
    assert found == pytest.approx(PREDICTIONS[task], abs=1e-3)


@pytest.mark.parametrize(
    ("task", "asked", "frames", "latent_frames"),
    [
        (None, 1, 1, 1),
        ("imageToVideo", 1, 22, 7),
        (None, 5, 22, 7),
        (None, 121, 124, 37),
        (None, 345, 345, 102),
    ],
)
def test_a_clip_is_chunks_of_17_frames_and_5_more(task, asked, frames, latent_frames):
    family = released_family(H3, task)
    bucket = family.limits.nearest_bucket(Bucket(frames=asked, height=760, width=1350))
    assert (bucket.shape, family.geometry.latent(bucket)) == (
        (frames, 768, 1344),
        (24, latent_frames, 48, 84),
    )


def test_a_loss_mask_follows_the_chunks():
    family, bucket = released_family(H3), Bucket(frames=22, height=16, width=16)
    mask = -torch.ones(1, 3, *bucket.shape)
    mask[:, :, [1, 17]] = 1
    weights = family.roles[-1].encoder.encode(None, {"lossMask": mask}, bucket)["weights"]
    assert weights.flatten().tolist() == [0, 0.25, 0, 0, 0, 1, 0]


def test_the_released_denoiser_has_no_switch_and_a_later_ones_is_refused():
    assert unimplemented_switches(released_family(H3)) == []
    later = released_family(H3, sparse_attention=True)
    assert unimplemented_switches(later) == ["sparse_attention: true"]


@pytest.mark.release
def test_its_blocks_compile_once_for_captions_of_any_length_and_the_host_does_not_wait():
    train = {"compile": "always", "recompute": "all", "zero": {"stage": 0}}
    model = {"source": H3, "task": "imageToVideo"}
    written = Spec.model_validate(spec_with(model=model, train=train, compute={"gpusPerNode": 2}))
    family, spec = resolved(written, num_layers=2)
    steps = take_steps(family, spec, spec.data.buckets, caption_lengths=(1010, 1013, 1017))
    print(steps)
    assert (steps.chosen["compilation"], steps.graph_breaks) == ("blocks", 0)
    assert steps.graphs <= 4  # With gradients and without, and the first block's input may need none.
    assert steps.cudnn_plans <= 2
    assert steps.host_reads <= 4


QWEN3_VL_32B = {"hidden_size": 5120, "intermediate_size": 25600, "num_hidden_layers": 64, "head_dim": 128}
QWEN3_VL_32B |= {"num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 151936}
QWEN3_VL_32B |= {
    "rope_parameters": {"rope_type": "default", "mrope_section": [24, 20, 20], "rope_theta": 5e6}
}


def run_once(module):
    """A clip has hundreds of tiles, which take the same memory. Later calls only allocate their result."""
    forward, results = module.forward, []

    def once(tile):
        results[:] = [torch.empty_like(results[0]) if results else forward(tile)]
        return results[0]

    module.forward = once


def peaks_of_encoding_and_sampling(family, spec):
    builders = {
        "text_encoder": lambda: minimax_h3.qwen3_vl(QWEN3_VL_32B, {"out_hidden_size": 5120})["text_encoder"],
        "transformer": lambda: MODEL.build("denoiser"),
        "vae": lambda: MODEL.build("vae"),
        "audio_vae": lambda: MODEL.build("audio_vae"),
    }
    small = minimax_h3.components()

    def assemble(stock, folders, dtypes, device, loaded=None):
        parts = {
            name: blank(builders[name], dtypes[name]) if name in builders else small[name] for name in dtypes
        }
        return stock.build(parts).to(device)

    device, data, bucket = claim_gpu(0), spec.data, spec.data.buckets[0]
    stage = encoders.Encoders(family, spec, None, FastPathSelector(device), None)

    def encode_captions():
        return list(stage.texts([(Caption("a" * data.text_tokens, "key"), None)], None))

    def encode_clips():
        vae = assemble(family.pipeline, None, {"vae": torch.float32}, device).vae
        run_once(vae.encoder)
        clips = [np.zeros((*bucket.shape, 3), np.uint8)] * stage.batch_size(bucket)
        family.vae.encode(vae, stage._on_device(clips))

    def sample():
        settings = {"precision": "bf16", "vae_precision": data.vae_precision, "text_tokens": data.text_tokens}
        recipe = Recipe(model=spec.model, bucket=bucket, fps=data.fps, **settings)
        pipeline = sampler.Sampler(family, lambda _: Path("absent"), recipe, None, device).pipeline
        run_once(pipeline.vae.decoder)
        assert pipeline.transformer.device.type == "meta"
        del pipeline.transformer.transformer_blocks[2:]  # They are streamed, and so leave nothing behind.
        settings = family.export.call_settings(bucket, data.fps, data.text_tokens)
        pipeline(prompt="a" * data.text_tokens, num_inference_steps=2, output_type="pt", **settings)

    with (
        mock.patch.object(encoders, "assemble", assemble),
        mock.patch.object(sampler, "assemble", assemble),
        torch.no_grad(),
    ):
        return [peak_of(work) for work in (encode_captions, encode_clips, sample)]


@pytest.mark.release
def test_an_h100_encodes_and_samples_the_example():
    family, spec = resolved(with_gpus(load_manifest(ROOT / "examples/minimax-h3-lora.yaml").spec, 8))
    card = GPUS["H100"].memory
    env = with_library_defaults(cores=1) | Machine(card_bytes=card, most_computed=1 << 16).environment()
    peaks = in_new_process(peaks_of_encoding_and_sampling, family, spec, env=env)
    print(f"Captions, clips and a sample take {[round(peak / 1e9, 1) for peak in peaks]} GB")
    assert peaks[0] > 50e9, "the text encoder must stay on the GPU, and not be streamed for every caption"
    assert all(10e9 < peak < 0.85 * allocator_bytes(card) for peak in peaks)
