"""The stock pipeline is the reference: training must feed the denoiser alike, and its export must recall."""

from functools import partial

import diffusers
import pytest
import torch

from tests.harness.footage import plain, write_clip
from vft import layout
from vft.spec import Bucket
from vft.spec.resolved import Lora
from vft.stages import Stage
from vft_trainer.data import video
from vft_trainer.data.entries import read_entry
from vft_trainer.data.samples import load_samples
from vft_trainer.demo import toy
from vft_trainer.families import family_of
from vft_trainer.families.cogvideox import CogVideoX
from vft_trainer.models.local import component_folder
from vft_trainer.pod import Pod
from vft_trainer.training.lora import count_parameters

ROTARY = {"use_rotary_positional_embeddings": True}
VARIANTS = {
    "2B": {},
    "5B": ROTARY,
    "1.5": ROTARY | {"patch_size_t": 2, "sample_height": 8, "sample_width": 8},
}
every_variant = pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)


def stock_pipeline(job):
    pipeline = diffusers.CogVideoXPipeline.from_pretrained(job.spec.model.source)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def sample(pipeline, prompt, bucket, **settings):
    shape = {"num_frames": bucket.frames, "height": bucket.height, "width": bucket.width}
    settings |= {"guidance_scale": 1, "max_sequence_length": toy.TEXT_LENGTH, "output_type": "latent"}
    return pipeline(prompt, generator=torch.Generator().manual_seed(1), **shape, **settings).frames


@every_variant
@pytest.mark.parametrize("shape", [(9, 32, 32), (17, 32, 64)], ids=["native", "other"])
@torch.no_grad()
def test_parity_with_the_stock_pipeline(job, toy_model, tmp_path, variant, shape):
    bucket = Bucket(frames=shape[0], height=shape[1], width=shape[2])
    frames = plain((200, 30, 90), frames=17, width=64)
    frames[5:, :10] = 255
    clip = write_clip(tmp_path / "one/clip.mp4", frames, caption="a red disc")
    data = {"source": str(clip.parent), "buckets": [bucket.to_dict()], "fps": 8}
    job = job.but(model={"source": str(toy_model(**variant))}, data=data).prepare()
    pod, pipeline = Pod(job.task(Stage.TRAIN), 0), stock_pipeline(job)
    family, (entry,) = family_of(pod.run.model), load_samples(job.output, layout.SAMPLES)

    clean = family.arrange(read_entry(job.cache, entry.latent_key)[0]["mean"])[None]
    calls = []
    pipeline.transformer.register_forward_pre_hook(lambda _, __, kw: calls.append(kw), with_kwargs=True)
    generated = sample(pipeline, "a red disc", bucket, latents=clean, num_inference_steps=1)
    theirs = calls[0]
    text = {name: tensor[None] for name, tensor in read_entry(job.cache, entry.text_key)[0].items()}
    ours = family.denoiser_arguments(pipeline.transformer, clean, theirs["timestep"], text)
    assert theirs.keys() - ours.keys() == {"attention_kwargs", "return_dict"}
    torch.testing.assert_close(ours, {name: theirs[name] for name in ours}, rtol=0, atol=0)
    assert generated.shape == sample(pipeline, "a red disc", bucket, num_inference_steps=1).shape

    # What training calls clean must be what the pipeline decodes to the clip.
    with clip.open("rb") as file:
        pixels = torch.from_numpy(video.decode(file, bucket, 8, 0)).permute(3, 0, 1, 2)[None] / 127.5 - 1
    expected = pipeline.vae.decode(pipeline.vae.encode(pixels).latent_dist.mean).sample
    padding = 1 if "patch_size_t" in variant else 0
    torch.testing.assert_close(pipeline.decode_latents(clean[:, padding:]), expected, atol=1e-4, rtol=0)

    objective, noise = family.objective(partial(component_folder, pod)), torch.randn_like(clean)
    for quantile, timestep in [(0, 0), (0.4321, 432), (0.99999, 999)]:
        noised = objective.noise(clean, noise, quantile)
        assert noised.timestep == timestep
        torch.testing.assert_close(noised.latent, pipeline.scheduler.add_noise(clean, noise, noised.timestep))
        torch.testing.assert_close(
            noised.target, pipeline.scheduler.get_velocity(clean, noise, noised.timestep)
        )


@pytest.mark.slow
@every_variant
def test_the_export_recalls_each_clip_in_the_stock_pipeline(job, toy_model, variant):
    bucket = Bucket(frames=9, height=32, width=32)
    lora = {"rank": 32, "alpha": 16, "targets": list(toy.ALL_LINEAR_LAYERS)}
    job = job.but(
        model={"source": str(toy_model(**variant))},
        data={"buckets": [bucket.to_dict()], "fps": 8},
        train={"lora": lora, "steps": 300, "globalBatchSize": 12, "microBatchSize": 12, "learningRate": 1e-2},
    ).run()
    job.but(train={"steps": 400, "learningRate": 2e-3}).run()
    pipeline = stock_pipeline(job)
    pipeline.load_lora_weights(job.output.url(layout.FINAL_EXPORT))
    family = family_of(Pod(job.task(Stage.TRAIN), 0).run.model)
    latents = {
        entry.caption: family.arrange(read_entry(job.cache, entry.latent_key)[0]["mean"])
        for entry in load_samples(job.output, layout.SAMPLES)
    }
    for prompt in latents:
        (recalled,) = sample(pipeline, prompt, bucket, num_inference_steps=20)
        errors = {
            text: ((recalled - x).square().mean() / x.square().mean()).item() for text, x in latents.items()
        }
        assert errors.pop(prompt) < 0.05
        assert min(errors.values()) > 0.3


def released(**transformer):
    common = {
        "patch_size": 2,
        "sample_frames": 49,
        "sample_height": 60,
        "sample_width": 90,
        "max_text_seq_length": 226,
    }
    return CogVideoX(
        {"transformer": common | transformer, "vae": {"block_out_channels": [128, 256, 256, 512]}}
    )


@pytest.mark.parametrize(("layers", "heads", "per_rank"), [(30, 30, 460_800), (42, 48, 1_032_192)])
def test_the_adapter_of_a_released_model_is_counted_without_its_weights(layers, heads, per_rank):
    family = released(num_layers=layers, num_attention_heads=heads)
    lora = Lora(rank=8, alpha=8, targets=list(family.defaults.lora_targets))
    assert count_parameters(family, lora) == 8 * per_rank


V15 = {"patch_size_t": 2, "sample_frames": 81, "sample_height": 96, "sample_width": 170}


@pytest.mark.parametrize(
    ("config", "bucket", "fps"),
    [
        ({}, "49x480x720", 8),
        (V15, "81x768x1360", 16),
        (V15 | {"sample_height": 300, "sample_width": 300}, "81x768x1360", 16),
    ],
)
def test_released_models_default_to_their_native_clip(config, bucket, fps):
    defaults = released(**config).defaults
    assert (str(defaults.bucket), defaults.fps) == (bucket, fps)


@pytest.mark.parametrize(
    ("config", "asked", "nearest"),
    [
        ({}, (49, 480, 720), "49x480x720"),
        ({}, (1, 16, 16), "1x16x16"),
        ({}, (48, 485, 1), "49x480x16"),
        ({}, (22, 720, 480), "25x720x480"),
        (V15, (81, 1360, 768), "81x768x768"),
    ],
)
def test_the_nearest_bucket(config, asked, nearest):
    bucket = Bucket(frames=asked[0], height=asked[1], width=asked[2])
    assert str(released(**config).nearest_bucket(bucket)) == nearest
