"""`vft demo FOLDER`: makes a toy model, some clips, and the job that fine-tunes the model on them."""

import logging
import re
from functools import partial
from pathlib import Path

import numpy as np
import torch

from vft.common.errors import UserError
from vft.launch.local import visible_gpus
from vft_trainer.commands.toy import model as toy
from vft_trainer.commands.toy.clips import moving_shapes, write_dataset
from vft_trainer.decoding.media_info import Pixels
from vft_trainer.runtime.progress import ProgressDisplay, ProgressReporter

log = logging.getLogger(__name__)

_VAE_STEPS = 250
_ON_A_GPU = "nodes: 1\n    gpusPerNode: 1"
_ON_THE_CPU = "nodes: 2\n    gpusPerNode: 0"
_JOB = f"""\
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: demo
spec:
  model:
    source: ./model
  data:
    source: ./clips
    vaePrecision: fp32
    textPrecision: fp32
  train:
    lora:
      rank: 16
      # The toy's denoiser starts out knowing nothing, so every linear layer gets an adapter.
      targets: [{", ".join(toy.ALL_LINEAR_LAYERS)}]
    steps: 600
    globalBatchSize: 8
    microBatchSize: 4
    learningRate: 5e-3
    warmupSteps: 20
    precision: fp32
    zero:
      stage: 2
  compute:
    COMPUTE
  storage:
    output: ./runs/demo
  checkpoints:
    keepLast: 2
  validation:
    everySteps: 100
    holdoutClips: 1
    prompts:
      - text: a red square slides right
      - text: a blue disc falls down
    rendering:
      seeds: [0, 1]
      steps: 20
      guidanceScale: 1
"""


def _prepare(folder: Path, clips: dict[str, Pixels]) -> None:
    log.info("Making four clips and a toy CogVideoX in %s; fitting its VAE takes about a minute", folder)
    write_dataset(folder / "clips", clips)
    # Second takes, a pixel lower, so that whichever clip is held out has a like one in training.
    write_dataset(folder / "clips/again", {text: np.roll(clip, 1, axis=1) for text, clip in clips.items()})
    pipeline = toy.toy_pipeline()
    pixels = torch.from_numpy(np.stack(list(clips.values()))).permute(0, 4, 1, 2, 3) / 127.5 - 1
    # The toy's operators are tiny. On a busy machine, threads would spin at the end of each for one another.
    torch.set_num_threads(1)
    progress = ProgressReporter(display=ProgressDisplay())

    report = partial(progress.count, total=_VAE_STEPS, unit="steps of the VAE")

    toy.fit_vae(pipeline.vae, pixels, steps=_VAE_STEPS, on_step=report)
    pipeline.save_pretrained(folder / "model")
    has_gpu = bool(visible_gpus()) and torch.cuda.is_available()
    (folder / "job.yaml").write_text(_JOB.replace("COMPUTE", _ON_A_GPU if has_gpu else _ON_THE_CPU))


def run(folder: Path) -> Path:
    """Gives the job file. A folder that already has the demo is left as it is."""
    job = folder / "job.yaml"
    if not (job.is_file() and re.search(rb"metadata:[\s{]+name: demo\b", job.read_bytes())):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UserError(f"{folder} holds something other than the demo; name a new folder")
        _prepare(folder, moving_shapes())
    return job
