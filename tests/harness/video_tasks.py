"""Jobs, clips and prompts for the tasks that give LTX a part of a video, or another video."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from tests.harness.footage import frames_of, write_clip
from vft.spec.rendering import Prompt, Rendering
from vft_trainer.sampling.prompts import prompt_conditions

FRAMES, SIDE = 17, 32
GIVEN_FRAMES = 9
TASKS = {
    "keyframes": {"task": "firstLastFrameToVideo"},
    "extension": {"task": "videoExtension", "givenFrames": GIVEN_FRAMES},
    "inpainting": {"task": "videoInpainting"},
    "in context": {"task": "videoToVideo"},
    "in context, halved": {"task": "videoToVideo", "referenceDownscale": 2},
}
CASES = [
    *(("LTX 0.9.5", task) for task in ("keyframes", "extension", "inpainting")),
    *(("LTX-2.5", task) for task in TASKS),
    ("LTX-2", "in context"),
    ("LTX-2.3", "in context"),
]


def inpainting_mask():
    """A box whose edges lie within cells, and which moves to the right after the ninth frame."""
    mask = np.zeros((FRAMES, SIDE, SIDE, 3), np.uint8)
    mask[:9, 10:20, 2:12] = mask[9:, 10:20, 18:28] = 255
    return mask


@dataclass(frozen=True)
class VideoTasks:
    """Takes the fixtures of these names. Both clips get one caption, so only a condition tells them apart."""

    job_for: object
    clips: object

    def job(self, toy, task):
        for clip in self.clips.glob("*.mp4"):
            there = frames_of(clip)
            frames = np.concatenate([there, there[-2::-1].transpose(0, 2, 1, 3)])[:FRAMES]
            write_clip(clip, frames, caption="a shape")
            if task == "inpainting":
                write_clip(self.clips / "control_masks" / clip.name, inpainting_mask(), caption=None)
            elif task.startswith("in context"):
                write_clip(self.clips / "control" / clip.name, 255 - frames, caption=None)
        bucket = {"frames": FRAMES, "height": SIDE, "width": SIDE}
        return self.job_for(toy).but(model=TASKS[task], data={"buckets": [bucket]})

    def prompt(self, task, name=None):
        """The fields of the prompt that has the conditions of the clip of that name, or else the first."""
        clip = self.clips / name if name else min(self.clips.glob("*.mp4"))
        frames, folder = frames_of(clip), self.clips.parent / f"prompt-{clip.stem}"
        folder.mkdir(exist_ok=True)
        if task == "keyframes":
            files = {"image": folder / "first.png", "lastImage": folder / "last.png"}
            for file, frame in zip(files.values(), frames[[0, -1]], strict=True):
                Image.fromarray(frame).save(file)
        elif task == "extension":  # Only its end is the clip's start.
            files = {"video": folder / "before.mkv"}
            before = np.concatenate([255 - frames[:5], frames[:GIVEN_FRAMES]])
            write_clip(files["video"], before, codec="ffv1", pix_fmt="bgr0", caption=None)
        elif task == "inpainting":
            files = {"video": clip, "controlMask": self.clips / "control_masks" / clip.name}
        else:
            files = {"controlVideo": self.clips / "control" / clip.name}
        return {"text": "a shape"} | {field: str(file) for field, file in files.items()}


def unguided_settings(run, pipeline, prompt):
    family, data = run.family, run.spec.data
    bucket, prompt = data.buckets[0], Prompt.model_validate(prompt)
    return (
        family.export.call_settings(bucket, data.fps, data.text_tokens)
        | family.export.guide(pipeline, Rendering(guidanceScale=1))
        | prompt_conditions(prompt, family.task, bucket, data.fps, run.pod.store)
        | {"prompt": prompt.text, "generator": torch.Generator().manual_seed(1)}
    )


def sampled_latent(run, pipeline, prompt, steps=12):
    """What the stock pipeline makes of a prompt, normalised as in training."""
    settings = unguided_settings(run, pipeline, prompt) | {"num_inference_steps": steps}
    latents, *sound = pipeline(**settings, output_type="latent", return_dict=False)
    vae = pipeline.vae
    return (pipeline._normalize_latents(latents, vae.latents_mean, vae.latents_std) if sound else latents)[0]
