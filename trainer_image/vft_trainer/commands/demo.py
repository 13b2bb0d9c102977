"""`vft demo FOLDER`: makes a toy model and clips, fine-tunes through `vft run`, and draws the result."""

import logging
import subprocess
import sys
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch

from vft import layout
from vft_trainer.data.footage import Pixels
from vft_trainer.demo import toy
from vft_trainer.demo.clips import moving_shapes, write_dataset
from vft_trainer.demo.picture import contact_sheet

log = logging.getLogger(__name__)

_VAE_STEPS = 250
_JOB = f"""\
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata: {{name: demo}}
spec:
  model: {{source: ./model}}
  data: {{source: ./clips, vaePrecision: fp32, textPrecision: fp32}}
  train:
    # The toy's denoiser starts out knowing nothing, so every linear layer gets an adapter.
    lora: {{rank: 16, targets: [{", ".join(toy.ALL_LINEAR_LAYERS)}]}}
    steps: 800
    globalBatchSize: 8
    microBatchSize: 4
    learningRate: 5e-3
    warmupSteps: 20
    precision: fp32
    zero: {{stage: 2}}
  compute: {{nodes: 2, gpusPerNode: 0}}
  storage: {{output: ./output}}
  checkpoints: {{everySteps: 200, keepLast: 2}}
"""


def _prepare(folder: Path, clips: dict[str, Pixels]) -> None:
    log.info("Making two clips and a toy CogVideoX in %s; fitting its VAE takes about a minute", folder)
    write_dataset(folder / "clips", clips)
    pipeline = toy.toy_pipeline()
    pixels = torch.from_numpy(np.stack(list(clips.values()))).permute(0, 4, 1, 2, 3) / 127.5 - 1
    toy.fit_vae(pipeline.vae, pixels, steps=_VAE_STEPS)
    pipeline.save_pretrained(folder / "model")
    (folder / "job.yaml").write_text(_JOB)


def _render(pipeline: Any, prompt: str) -> Pixels:
    settings = {"num_inference_steps": 20, "guidance_scale": 1, "max_sequence_length": toy.TEXT_LENGTH}
    (frames,) = pipeline(prompt, generator=torch.Generator().manual_seed(0), **settings).frames
    return np.array(frames)


def run(folder: Path) -> None:
    clips, job = moving_shapes(), folder / "job.yaml"
    if not (job.is_file() and "metadata: {name: demo}" in job.read_text(errors="replace")):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            sys.exit(f"error: {folder} holds something other than the demo; name a new folder")
        _prepare(folder, clips)

    log.info("vft run %s", job)
    if code := subprocess.call([sys.executable, "-P", "-m", "vft", "run", "--", str(job)]):
        sys.exit(code)

    pipeline = diffusers.CogVideoXPipeline.from_pretrained(folder / "model")
    pipeline.set_progress_bar_config(disable=True)
    rows = {text: {"training clip": clip, "before": _render(pipeline, text)} for text, clip in clips.items()}
    pipeline.load_lora_weights(folder / "output" / layout.FINAL_EXPORT)
    for text, row in rows.items():
        row["after"] = _render(pipeline, text)
        before, after = (np.abs(row[when] - clips[text].astype(float)).mean() for when in ("before", "after"))
        print(f'"{text}": mean pixel error {before:.1f} before, {after:.1f} after')
    contact_sheet(rows).save(folder / "before-after.png")
    print(f"Look at {folder / 'before-after.png'}")
