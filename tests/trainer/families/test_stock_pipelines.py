"""The stock pipeline is the reference: training must feed the denoiser alike, and its export must recall."""

import inspect

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

from tests.harness.reference import (
    as_the_card_says,
    keeps_first_frame,
    parts_of,
    plain_pytorch,
    stock_pipeline,
    unguided_call,
    untrained,
)
from tests.harness.tiers import quick_only
from tests.harness.toys import ONE_OF_EACH, TOKENS, TOYS
from vft.runs import history, paths
from vft_trainer.cache.entries import read_entry
from vft_trainer.encoding.example_reader import ExampleReader
from vft_trainer.families.ltx2 import modulate_by_own_timesteps
from vft_trainer.families.objectives import DiscreteDiffusion
from vft_trainer.families.tasks.base import Inputs

OTHER_FORMS = {
    "ltx-2": {
        "video_coords",
        "audio_coords",
        "encoder_attention_mask",
        "audio_encoder_attention_mask",
        "audio_timestep",
        "audio_sigma",
    },
    "hunyuan-video-1.5": {
        *(f"encoder_{kind}{which}" for kind in ("hidden_states", "attention_mask") for which in ("", "_2")),
        "image_embeds",
    },
}
"""Arguments that training gives without their padding, or leaves to the module. Its output must agree."""


def one_pass(run, pipeline, example, last_latents):
    """The denoiser's first arguments, output and timestep, and what the VAE is asked to decode."""
    denoiser, calls, decoded = getattr(pipeline, run.family.config.denoiser_folder), [], []
    signature = inspect.signature(denoiser.forward)

    def note(_, args, kwargs, output):
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        calls.append((bound.arguments, output))

    denoiser.register_forward_hook(note, with_kwargs=True)
    decode = pipeline.vae.decode
    pipeline.vae.decode = lambda latents, *args, **kwargs: (
        decoded.append(latents) or decode(latents, *args, **kwargs)
    )
    settings = unguided_call(run, pipeline, example) | {"num_inference_steps": 2}
    if run.family.name == "modelscope":
        pipeline(**settings)
        pipeline.decode_latents(last_latents)
        return *calls[0], pipeline.scheduler.timesteps[0], decoded[-1].transpose(0, 1)[None]

    def end_with_ours(_, step, *__):
        return {"latents": last_latents} if step == 1 else {}

    if "callback_on_step_end" in inspect.signature(pipeline).parameters:
        settings["callback_on_step_end"] = end_with_ours
    else:
        pipeline.scheduler.step = lambda *_, **__: [last_latents]
    pipeline(**settings | ({"decode_noise_scale": 0} if "decode_noise_scale" in settings else {}))
    is_second = run.family.config.denoiser_folder == "transformer_2"
    return *calls[0], pipeline.scheduler.timesteps[int(is_second)], decoded[0]


def batched(tensors):
    return {name: tensor[None] for name, tensor in tensors.items()}


def cached(job, family, example):
    """Its clean latent as a batch, and its conditions."""
    joined = {role.name for role in family.roles if role.joined_to}
    listed = {role: each for role, each in example.conditions.items() if role not in joined}
    conditions = {role: read_entry(job.cache, each.key)[0] for role, each in listed.items()}
    latent = family.geometry.padded(read_entry(job.cache, example.target.key)[0]["mean"])
    return family.task.clean(latent, conditions)[None], conditions


def check_parity(job, toy):
    run, example = parts_of(job), job.examples()[0]
    family, pipeline = run.family, stock_pipeline(run)
    frames = ExampleReader(run.spec.data, run.pod.store).target(example)
    entry, text = (read_entry(job.cache, key)[0] for key in (example.target.key, example.text_key))
    clean, conditions = cached(job, family, example)
    theirs, output, timestep, decoded = one_pass(run, pipeline, example, toy.layout.pack(pipeline, clean))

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
    conditions = family.task.completed(conditions, clean[0])
    if "audio" in conditions:
        assert conditions["audio"]["clean"].shape == theirs["audio_hidden_states"][0].shape
        conditions["audio"]["noisy"] = theirs["audio_hidden_states"][0]
        conditions["audio"]["timestep"] = timestep[None]
    inputs = Inputs(
        noisy, timestep[None], batched(text), {role: batched(each) for role, each in conditions.items()}
    )
    model = untrained(run)
    ours = model.arguments(inputs)
    torch.testing.assert_close(
        model.module.eval()(**ours, return_dict=False), tuple(output), atol=1e-4, rtol=0
    )

    if ours["timestep"].shape != theirs["timestep"].shape:  # One timestep stands for all of a sample's.
        theirs["timestep"] = theirs["timestep"].unique()
    theirs["timestep"] = theirs["timestep"].to(ours["timestep"].dtype)
    denoiser = getattr(pipeline, family.config.denoiser_folder)
    defaults = {name: each.default for name, each in inspect.signature(denoiser.forward).parameters.items()}
    for name in theirs.keys() - OTHER_FORMS.get(family.name, set()) - {"return_dict"}:
        if torch.is_tensor(ours.get(name)):
            torch.testing.assert_close(
                ours[name],
                theirs[name],
                atol=5e-5,
                rtol=0,
                check_dtype=False,
                msg=lambda text, n=name: f"{n}: {text}",
            )
        elif name in ours and name != "img_shapes":
            torch.testing.assert_close(ours[name], theirs[name], atol=2e-5, rtol=0)
        else:
            assert (theirs[name] or None) == (ours.get(name, defaults[name]) or None), name
    assert torch.equal(family.denoiser.as_latents(toy.layout.pack(pipeline, clean), clean.shape), clean)
    widths = {name: shape[1:] for name, shape in family.text_encoder.shapes(1).items()}
    assert {name: each.shape[1:] for name, each in text.items()} == widths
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
@pytest.mark.parametrize(
    "name", quick_only(["Qwen-Image-Edit", "Qwen-Image-Edit Plus", "LongCat-Image-Edit"], [])
)
@torch.no_grad()
def test_parity_at_the_megapixel_of_the_editing_pipelines(job_for, name):
    side = 1024 if "LongCat" in name else 32
    job = job_for(name, small_pictures=False).but(
        data={"buckets": [{"frames": 1, "height": side, "width": side}]}
    )
    check_parity(job.prepare(), TOYS[name])
    assert job.examples()[0].conditions["reference1"].size == (1024, 1024)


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
    check_parity(job, TOYS[name])
    assert job.examples()[0].conditions["firstFrame"].media.path == "shown.png"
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
            *(
                (name, "full")
                for name in [
                    *ONE_OF_EACH,
                    "CogVideoX 5B I2V",
                    "Wan A14B I2V low",
                    "Wan VACE",
                    "Qwen-Image-Edit Plus",
                ]
            ),
        ],
        [
            *((name, "lora") for name in ["LTX-2", "LongCat-Image-Edit", "ModelScope"]),
            ("Wan VACE", "full"),
        ],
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
    pipelines = as_the_card_says(job)[0], stock_pipeline(run)
    if run.family.task.pipeline == "LTX2Pipeline":  # Unlike a sample, a step has two noise levels.
        for pipeline in pipelines:
            modulate_by_own_timesteps(pipeline)
    with torch.no_grad():
        expected = reference.denoiser(**reference.arguments).sample
        exported, before = (
            getattr(pipeline, run.family.config.denoiser_folder)(**reference.arguments).sample
            for pipeline in pipelines
        )
    assert (exported - expected).abs().max() < 0.01 * (before - expected).abs().max()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    quick_only(
        ["CogVideoX 2B", "CogVideoX 1.5", "LTX", "LTX-2", "Wan 2.1", "HunyuanVideo 1.5", "ModelScope"],
        ["CogVideoX 1.5"],
    ),
)
def test_stills_train_among_videos(job_for, clips, name):
    Image.new("RGB", (64, 32), "red").save(clips / "still.png")
    job = job_for(name).but(data={"fallbackCaption": "a"}, train={"steps": None, "epochs": 1}).run()
    video = job.spec.data.buckets[0]
    assert job.json(paths.DATASET_REPORT)["buckets"] == {str(video): 2, str(video.but(frames=1)): 1}
    _, step = history.load_metrics(job.output)
    assert step.loss > 0


# What each toy needs to learn two clips by heart: steps, batch, learning rate, side and timesteps.
USUAL_LESSON = 400, 8, 5e-3, 32, {}
LESSONS = {
    "LongCat-Image": (600, 4, 6e-3, 64, {"distribution": "uniform", "shift": 5}),
    "LongCat-Image-Edit": (600, 4, 6e-3, 32, {"distribution": "uniform", "shift": 5}),
    "Wan TI2V": (400, 8, 5e-3, 64, {}),
    "ModelScope": (400, 16, 3e-3, 16, {"shift": 4}),
}
NEED_A_CONDITION = ["Wan VACE", "Qwen-Image-Edit", "LongCat-Image-Edit"]
BOTH_EXPERTS = {"Wan A14B high", "Wan A14B I2V low", "Wan A14B FLF2V high"}


@pytest.mark.slow
@pytest.mark.parametrize("name", quick_only(TOYS, ["Wan 2.1"], promised=[*ONE_OF_EACH, *NEED_A_CONDITION]))
def test_the_export_recalls_each_clip_in_the_stock_pipeline(job_for, clips, name):
    toy, (steps, batch, rate, side, timesteps) = TOYS[name], LESSONS.get(name, USUAL_LESSON)
    train = {"mode": "full", "lora": None, "steps": steps, "globalBatchSize": batch, "microBatchSize": batch}
    train |= {"learningRate": rate, "warmupSteps": 10, "schedule": {"shape": "linear"}}
    train |= {"timesteps": timesteps, "zero": {"stage": 0}}
    bucket = {"frames": toy.bucket[0], "height": side, "width": side}
    job = job_for(name).but(train=train, data={"buckets": [bucket]})
    job = job.but(model={"expert": "both"}) if name in BOTH_EXPERTS else job
    is_conditioned = any(part in name for part in (" I2V", "FLF2V", "VACE", "Edit"))
    for caption in clips.glob("*.txt"):
        if is_conditioned:  # Only the condition tells them apart.
            caption.write_text("a shape")
        elif name in {
            "LongCat-Image",
            "ModelScope",
        }:  # These attend to the padding too, in which a short caption would be lost.
            caption.write_text(caption.read_text().split()[1] * 170)
    (pipeline, _), run = as_the_card_says(job.run()), parts_of(job)
    entries = {example.path: cached(job, run.family, example) for example in job.examples()}
    apart = torch.dist(*(clean for clean, _ in entries.values())) ** 2
    for example in job.examples():
        clip, conditions = entries[example.path]
        settings = unguided_call(run, pipeline, example) | {
            "output_type": "latent",
            "num_inference_steps": 12,
        }
        drawn, *sound = pipeline(generator=torch.Generator().manual_seed(1), return_dict=False, **settings)
        if sound:  # This pipeline gives both as their VAEs take them.
            drawn = pipeline._normalize_latents(drawn, pipeline.vae.latents_mean, pipeline.vae.latents_std)
            vae, wanted = pipeline.audio_vae, conditions["audio"]["clean"]
            heard = pipeline._normalize_audio_latents(
                pipeline._pack_audio_latents(sound[0]), vae.latents_mean, vae.latents_std
            )
            others = torch.dist(*(each["audio"]["clean"] for _, each in entries.values())) ** 2
            assert torch.dist(heard[0], wanted) ** 2 < 0.1 * others
        is_unpacked = toy.layout is TOKENS and drawn.dim() == 5
        error = (
            torch.dist(drawn if is_unpacked else toy.layout.unpack(pipeline, drawn, clip.shape), clip) ** 2
        )
        assert error < 0.1 * apart
        assert error < 0.05 * clip.square().sum()
