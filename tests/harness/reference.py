"""Plain PyTorch in one process, and the stock pipeline as a model card loads it."""

import contextlib
import re
from types import SimpleNamespace

import torch

from vft import paths
from vft.stages import Stage
from vft_trainer.data.order import order_of
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.loss import Loss
from vft_trainer.families import family_of
from vft_trainer.families.tasks.image_to_video import InPlaceImageToVideo
from vft_trainer.models.denoiser import build_empty, load_weights
from vft_trainer.models.weights import Weights
from vft_trainer.stages.pod import Pod
from vft_trainer.stages.train import batches_of

CPU = torch.device("cpu")


def parts_of(job):
    pod = Pod(job.request(Stage.TRAIN), 0)
    family, spec = family_of(pod.run.model), pod.run.spec
    batches = batches_of(
        pod, family, order_of(job.examples(), spec.train, pod.run.rules), Gang(0, 1, CPU, None, None)
    )
    return SimpleNamespace(pod=pod, family=family, spec=spec, batches=batches)


def keeps_first_frame(family):
    return isinstance(family.task, InPlaceImageToVideo)


def denoiser_arguments(run, denoiser, inputs):
    batch = run.family.task.denoiser_input(inputs)
    return run.family.denoiser.arguments(denoiser, batch, run.spec.data) | batch.keywords


def first_losses(job):
    run = parts_of(job)
    module = build_empty(run.family.denoiser, run.spec.train)
    load_weights(
        module, Weights(run.pod.model.folder(run.family.config.denoiser_folder)), 0, CPU, lambda _: None
    )
    loss = Loss(run.family.denoiser, run.family.task, run.spec, module, CPU)
    return torch.cat([loss(module, batch) for batch in next(run.batches.after(0))]).detach()


def plain_pytorch(job, optimizer=torch.optim.AdamW):
    """The trained `denoiser`, its last `arguments`, and each step's `losses` and gradient `norms`."""
    run = parts_of(job)
    train, family, settings = run.spec.train, run.family, run.spec.train.optimizer
    denoiser = build_empty(family.denoiser, train)
    load_weights(
        denoiser,
        Weights(run.pod.model.folder(family.config.denoiser_folder)),
        train.seed,
        CPU,
        lambda _: None,
    )
    trained = [parameter for parameter in denoiser.parameters() if parameter.requires_grad]
    adam = optimizer(trained, betas=(0.9, 0.95), eps=settings.epsilon, weight_decay=settings.weight_decay)
    losses, norms = [], []
    for step, micro_batches in enumerate(run.batches.after(0), 1):
        for parameter in trained:
            parameter.grad = torch.zeros_like(parameter)
        losses.append(0)
        for batch in micro_batches:
            torch.manual_seed(batch.seed)
            arguments = denoiser_arguments(run, denoiser, batch.inputs)
            error = (
                family.denoiser.as_latents(denoiser(**arguments).sample, batch.target.shape) - batch.target
            )
            squares = error.square() * batch.inputs.conditions["lossMask"]["weights"]
            means = (squares[:, :, 1:] if keeps_first_frame(family) else squares).flatten(1).mean(dim=1)
            loss = (means * batch.weights).sum() / train.global_batch_size
            loss.backward()
            losses[-1] += loss.item()
        norms.append(torch.nn.utils.clip_grad_norm_(trained, settings.max_grad_norm).item())
        adam.param_groups[0]["lr"] = train.learning_rate * min(step / (train.warmup_steps or 1), 1)
        adam.step()
    return SimpleNamespace(
        denoiser=denoiser.eval(), arguments=arguments, losses=losses, norms=norms, optimizer=adam
    )


def as_the_card_says(job):
    """Runs the lines of the final export's model card: its `pipeline`, and the `settings` to call it with."""
    folder, names = job.output.local_path(paths.FINAL_EXPORT), {}
    (lines,) = re.findall(r"```python\n(.*?)\n```", (folder / paths.MODEL_CARD).read_text(), re.DOTALL)
    with contextlib.chdir(folder):
        exec(lines, names)
    names["pipeline"].set_progress_bar_config(disable=True)
    return names["pipeline"], names["settings"]
