"""The stock pipeline is the reference: training must feed the denoiser alike, and its export must recall."""

import inspect

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

from tests.harness.reference import (
    as_the_card_says,
    denoiser_arguments,
    keeps_first_frame,
    parts_of,
    plain_pytorch,
)
from tests.harness.tiers import quick_only
from tests.harness.toys import ONE_OF_EACH, TOYS
from vft import history, paths
from vft_trainer.cache.entries import read_entry
from vft_trainer.decoding.reader import MediaReader
from vft_trainer.families.objectives import DiscreteDiffusion
from vft_trainer.families.tasks.base import Inputs


def unguided(pipeline):
    return {"true_cfg_scale": 1} if "Qwen" in type(pipeline).__name__ else {"guidance_scale": 1}


def stock_pipeline(run):
    pipeline = getattr(diffusers, run.family.task.pipeline).from_pretrained(
        run.spec.model.source, **dict.fromkeys(run.family.export.unused_components)
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def one_pass(run, pipeline, prompt, picture, last_latents):
    """The denoiser's first arguments and their timestep, and what the VAE is asked to decode."""
    denoiser, calls, decoded = getattr(pipeline, run.family.config.denoiser_folder), [], []
    signature = inspect.signature(denoiser.forward)

    def note(_, args, kwargs):
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        calls.append(bound.arguments)

    denoiser.register_forward_pre_hook(note, with_kwargs=True)
    decode = pipeline.vae.decode
    pipeline.vae.decode = lambda latents, *args, **kwargs: (
        decoded.append(latents) or decode(latents, *args, **kwargs)
    )
    data = run.spec.data
    settings = run.family.export.call_settings(data.buckets[0], data.fps, data.text_tokens) | unguided(
        pipeline
    )
    if run.family.task.roles:
        settings["image"] = Image.fromarray(picture)
    if run.family.name == "modelscope":
        pipeline(prompt=prompt, num_inference_steps=2, **settings)
        pipeline.decode_latents(last_latents)
        return calls[0], pipeline.scheduler.timesteps[0], decoded[-1].transpose(0, 1)[None]

    def end_with_ours(_, step, *__):
        return {"latents": last_latents} if step == 1 else {}

    if run.family.name == "longcat-image":  # It takes no callback.
        pipeline.scheduler.step = lambda *_, **__: [last_latents]
    else:
        settings["callback_on_step_end"] = end_with_ours
    pipeline(prompt=prompt, num_inference_steps=2, **settings)
    return (
        calls[0],
        pipeline.scheduler.timesteps[int(run.family.config.denoiser_folder == "transformer_2")],
        decoded[0],
    )


def batched(tensors):
    return {name: tensor[None] for name, tensor in tensors.items()}


def check_parity(job, toy, picture=None):
    run, example = parts_of(job), job.examples()[0]
    family, pipeline = run.family, stock_pipeline(run)
    frames = MediaReader(run.pod.store(run.spec.data.source), run.spec.data).decode(
        example.target.media, example.bucket
    )
    entry, text = (read_entry(job.cache, key)[0] for key in (example.target.key, example.text_key))
    clean = family.geometry.padded(entry["mean"])[None]
    shown = frames[0] if picture is None else picture
    theirs, timestep, decoded = one_pass(
        run, pipeline, example.caption, shown, toy.layout.pack(pipeline, clean)
    )

    # What training calls clean must be what the pipeline decodes to the clip.
    pixels = torch.from_numpy(frames).permute(3, 0, 1, 2)[None] / 127.5 - 1
    by_frame = isinstance(pipeline.vae, diffusers.AutoencoderKL)
    raw = pipeline.vae.encode(pixels[0].transpose(0, 1) if by_frame else pixels).latent_dist.mean
    raw = raw.transpose(0, 1)[None] if by_frame else raw
    # Channels-last group norms round more coarsely than the stock ones.
    torch.testing.assert_close(decoded.reshape(raw.shape), raw, atol=5e-4, rtol=0)
    assert (entry["mean"] - raw[0]).abs().mean() > 0.05, "the toy's normalisation must matter"

    packed = theirs.get("hidden_states", theirs.get("sample"))
    noisy = toy.layout.unpack(pipeline, packed, clean.shape)[:, : clean.shape[1]].clone()
    if keeps_first_frame(family):  # The pipeline has put it in place, and the task must do so by itself.
        noisy[0, :, :1] = torch.nan
    conditions = {role: read_entry(job.cache, each.key)[0] for role, each in example.conditions.items()}
    conditions = family.task.completed(conditions, clean[0])
    inputs = Inputs(
        noisy, timestep[None], batched(text), {role: batched(each) for role, each in conditions.items()}
    )
    denoiser = getattr(pipeline, family.config.denoiser_folder)
    ours = denoiser_arguments(run, denoiser, inputs)
    if ours["timestep"].shape != theirs["timestep"].shape:  # One timestep stands for all of a sample's.
        theirs["timestep"] = theirs["timestep"].unique()
    theirs["timestep"] = theirs["timestep"].to(ours["timestep"].dtype)
    defaults = {name: each.default for name, each in inspect.signature(denoiser.forward).parameters.items()}
    for name, value in theirs.items():
        if name == "img_shapes" or (name not in ours and name != "return_dict"):
            assert (value or None) == ours.get(name, defaults[name]), name
        elif name != "return_dict":
            torch.testing.assert_close(
                ours[name], value, atol=2e-5, rtol=0, msg=lambda text, n=name: f"{n}: {text}"
            )
    assert torch.equal(family.denoiser.as_latents(toy.layout.pack(pipeline, clean), clean.shape), clean)
    assert {name: each.shape[-1] for name, each in text.items() if name != "mask"} == {
        "embeddings": family.text_encoder.shapes(1)["embeddings"][-1]
    }
    return run, pipeline


@pytest.mark.parametrize("name", TOYS)
@torch.no_grad()
def test_parity_with_the_stock_pipeline(job_for, name):
    run, pipeline = check_parity(job_for(name).prepare(), TOYS[name])
    objective, (clean, noise) = run.family.noise.objective(), torch.randn(2, 4, 3, 2, 2)
    noised = objective.noise(clean, noise, 0.4321)
    if isinstance(objective, DiscreteDiffusion):
        scheduler = pipeline.scheduler
        assert noised.timestep == 432
        torch.testing.assert_close(noised.latent, scheduler.add_noise(clean, noise, noised.timestep))
        velocity = scheduler.get_velocity(clean, noise, noised.timestep)
        torch.testing.assert_close(
            noised.target, noise if scheduler.config.prediction_type == "epsilon" else velocity
        )
    else:
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
        scheduler.set_timesteps(sigmas=[0.4321])
        torch.testing.assert_close(noised.timestep, scheduler.timesteps[0])
        torch.testing.assert_close(
            scheduler.step(noised.target, scheduler.timesteps[0], noised.latent)[0], clean
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CogVideoX 1.5 I2V", "LTX I2V", "Wan 2.1 I2V"])
@torch.no_grad()
def test_a_listed_picture_takes_the_place_of_the_first_frame(job_for, clips, name):
    picture = np.random.default_rng(0).integers(0, 255, (32, 64, 3), np.uint8)
    Image.fromarray(picture).save(clips / "shown.png")
    clip = min(clips.glob("*.mp4")).name
    for file, lines in {
        "videos": [clip] * 2,
        "prompts": ["a disc"] * 2,
        "images": ["shown.png", "gone.png"],
    }.items():
        (clips / f"{file}.txt").write_text("\n".join(lines))
    job = job_for(name).but(data={"maxRejectedPercent": 50}).prepare()
    check_parity(job, TOYS[name], picture)
    assert (
        "has a first frame, gone.png, that is listed"
        in job.json(paths.DATASET_REPORT)["problems"][0]["reason"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mode"),
    quick_only(
        [
            *((name, "lora") for name in TOYS),
            *((name, "full") for name in [*ONE_OF_EACH, "CogVideoX 5B I2V", "Wan A14B I2V low"]),
        ],
        [*((name, "lora") for name in [*ONE_OF_EACH, "LTX I2V"]), ("Wan A14B I2V low", "full")],
    ),
)
def test_the_model_card_loads_what_plain_pytorch_trains(job_for, name, mode):
    train = {
        "steps": 2,
        "globalBatchSize": 2,
        "optimizer": {"epsilon": 1e-2},
        "recompute": "all",
        "learningRate": 0.1,
    }
    train |= (
        {"lora": {"alpha": 12}} if mode == "lora" else {"mode": "full", "lora": None, "zero": {"stage": 3}}
    )
    job = job_for(name).but(train=train, compute={"nodes": 2}).run()
    reference, run = plain_pytorch(job), parts_of(job)
    with torch.no_grad():
        expected = reference.denoiser(**reference.arguments).sample
        exported, untrained = (
            getattr(pipeline, run.family.config.denoiser_folder)(**reference.arguments).sample
            for pipeline in (as_the_card_says(job)[0], stock_pipeline(run))
        )
    assert (exported - expected).abs().max() < 0.01 * (untrained - expected).abs().max()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CogVideoX 2B", "CogVideoX 1.5", "LTX", "Wan 2.1", "ModelScope"])
def test_stills_train_among_videos(job_for, clips, name):
    Image.new("RGB", (64, 32), "red").save(clips / "still.png")
    job = job_for(name).but(data={"fallbackCaption": "a"}, train={"steps": None, "epochs": 1}).run()
    video = job.spec.data.buckets[0]
    assert job.json(paths.DATASET_REPORT)["buckets"] == {str(video): 2, str(video.but(frames=1)): 1}
    _, *one_batch_a_bucket = history.load_metrics(job.output)
    assert [step.loss > 0 for step in one_batch_a_bucket] == [True, True]


# What each toy needs to learn two clips by heart: steps, batch, learning rate, side and timesteps.
USUAL_LESSON = 400, 8, 5e-3, 32, {}
LESSONS = {
    "LongCat-Image": (600, 4, 6e-3, 64, {"distribution": "uniform", "shift": 5}),
    "ModelScope": (400, 16, 3e-3, 16, {"shift": 4}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", quick_only(ONE_OF_EACH, ["Wan 2.1"]))
def test_the_export_recalls_each_clip_in_the_stock_pipeline(job_for, clips, name):
    toy, (steps, batch, rate, side, timesteps) = TOYS[name], LESSONS.get(name, USUAL_LESSON)
    if name in LESSONS:  # These attend to the padding too, in which a short caption would be lost.
        for caption in clips.glob("*.txt"):
            caption.write_text(caption.read_text().split()[1] * 170)
    train = {"mode": "full", "lora": None, "steps": steps, "globalBatchSize": batch, "microBatchSize": batch}
    train |= {"learningRate": rate, "warmupSteps": 10, "schedule": {"shape": "linear"}}
    train |= {"timesteps": timesteps, "zero": {"stage": 0}}
    bucket = {"frames": toy.bucket[0], "height": side, "width": side}
    job = job_for(name).but(train=train, data={"buckets": [bucket]}).run()
    (pipeline, settings), family = as_the_card_says(job), parts_of(job).family
    latents = {
        each.caption: family.geometry.padded(read_entry(job.cache, each.target.key)[0]["mean"])[None]
        for each in job.examples()
    }
    apart = torch.dist(*latents.values()) ** 2
    settings |= unguided(pipeline) | {
        "output_type": "latent",
        "num_inference_steps": 12,
        "return_dict": False,
    }
    for prompt, clip in latents.items():
        (drawn,) = pipeline(prompt, generator=torch.Generator().manual_seed(1), **settings)
        error = torch.dist(toy.layout.unpack(pipeline, drawn, clip.shape), clip) ** 2
        assert error < 0.1 * apart
        assert error < 0.05 * clip.square().sum()
