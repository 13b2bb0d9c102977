"""What other trainers do, written plainly on stock diffusers and peft."""

import io
import time

import av
import boto3
import diffusers
import peft
import safetensors.torch
import torch

from tests.harness.reference import parts_of
from vft.runs import paths, record_files
from vft.runs.run_record import Run
from vft_trainer.engine.model import Model
from vft_trainer.runtime.devices import DTYPES


def step_seconds(job, device):
    """Eager, with the default attention and full recomputation. Its batches are in memory beforehand."""
    run = parts_of(job)
    train, lora = run.spec.train, run.spec.train.lora
    denoiser = run.family.denoiser.module_class().from_pretrained(
        run.spec.model.source, subfolder="transformer", dtype=DTYPES[train.precision]
    )
    denoiser.requires_grad_(False).to(device).train()
    denoiser.add_adapter(peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=lora.targets))
    denoiser.enable_gradient_checkpointing()
    trained = [parameter for parameter in denoiser.parameters() if parameter.requires_grad]
    adam, (phase,) = torch.optim.AdamW(trained, lr=1e-4), run.method.phases(1)
    models = {
        name: Model(plan, run.spec.data, denoiser, device) for name, plan in run.method.models().items()
    }
    for (batch,) in list(run.batches.after(0)):
        start = time.monotonic()
        loss = phase.losses(models, batch).values.mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        adam.step()
        adam.zero_grad()
        loss.item()
        yield time.monotonic() - start


@torch.no_grad()
def seconds_a_clip(job, device, count):
    """Fetches, decodes, encodes and saves one clip after another, untiled. The first is not timed."""
    spec = record_files.load(job.output, paths.RUN, Run).spec
    s3, (bucket,) = boto3.client("s3", endpoint_url=spec.storage.endpoint), spec.data.buckets
    dtypes = {"default": DTYPES[spec.data.text_precision], "vae": DTYPES[spec.data.vae_precision]}
    pipeline = diffusers.DiffusionPipeline.from_pretrained(spec.model.source, transformer=None, dtype=dtypes)
    pipeline.to(device)
    ends = []
    for name in (f"{number:03d}" for number in range(1 + count)):
        clip, caption = (
            s3.get_object(Bucket="bench", Key=f"clips/{name}.{kind}")["Body"].read()
            for kind in ("mp4", "txt")
        )
        pixels = _pixels(clip, bucket, spec.data.fps).to(device, dtypes["vae"])
        latent = pipeline.vae.encode(pixels).latent_dist.parameters
        text, *_ = pipeline.encode_prompt(
            caption.decode(), do_classifier_free_guidance=False, max_sequence_length=spec.data.text_tokens
        )
        for kind, tensor in {"latent": latent, "text": text}.items():
            content = safetensors.torch.save({kind: tensor.cpu().contiguous()})
            s3.put_object(Bucket="bench", Key=f"baseline/{name}.{kind}", Body=content)
        ends.append(time.monotonic())
    return (ends[-1] - ends[0]) / count


def _pixels(clip, bucket, fps):
    with av.open(io.BytesIO(clip)) as container:
        frames = []
        for frame in container.decode(video=0):
            while len(frames) < bucket.frames and frame.time >= len(frames) / fps - 1e-3:
                frames.append(torch.from_numpy(frame.to_ndarray(format="rgb24")))
    pixels = torch.stack(frames).permute(0, 3, 1, 2).float()
    pixels = torch.nn.functional.interpolate(pixels, (bucket.height, bucket.width), mode="bicubic")
    return pixels.transpose(0, 1)[None] / 127.5 - 1
