"""Plain PyTorch in one process, and the stock pipeline as a model card loads it."""

import contextlib
import re
from types import SimpleNamespace

import diffusers
import torch
from PIL import Image

from vft.protocol.stages import Stage
from vft.runs import paths
from vft.spec.rendering import Prompt, Rendering
from vft_trainer.data.order import order_of
from vft_trainer.encoding.example_reader import ExampleReader
from vft_trainer.engine.context_group import ContextGroup
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.model import Model
from vft_trainer.families import family_of
from vft_trainer.families.qwen_vl import PROCESSORS, load_processor
from vft_trainer.families.tasks.image_to_video import InPlaceImageToVideo
from vft_trainer.methods.noising import denoising_loss
from vft_trainer.models.denoiser import load_weights
from vft_trainer.sampling.prompts import prompt_conditions
from vft_trainer.stages.pod import Pod
from vft_trainer.stages.train import base_weights, batches_of

CPU = torch.device("cpu")


def parts_of(job):
    pod = Pod(job.request(Stage.TRAIN), 0)
    family, spec = family_of(pod.run.model), pod.run.spec
    order = order_of(job.examples(), pod.run)
    method = job.method_of(family, spec.train)
    batches = batches_of(pod, family, method, order, Gang(0, 1, CPU, None, None))
    return SimpleNamespace(pod=pod, family=family, spec=spec, method=method, batches=batches)


def view_of(batch):
    """The only view of a micro-batch of plain fine-tuning."""
    (view,) = batch.views.values()
    return view


def keeps_first_frame(family):
    return isinstance(family.task, InPlaceImageToVideo)


def untrained(run, name=None):
    """The model of that name, or else the only one, as the run starts with it."""
    plans = run.method.models()
    (plan,) = [plans[name]] if name else plans.values()
    module = plan.empty_model(run.spec.data, CPU, ContextGroup()).module
    weights = base_weights(run.pod, run.family).of_module(plan.base)
    load_weights(module, weights, plan.train.seed, CPU, lambda _: None)
    return Model(plan, run.spec.data, module, CPU)


def losses_of(model, batch):
    return denoising_loss(model, view_of(batch).on(model.device, model.plan.train.precision)) * batch.weights


def first_losses(job):
    run = parts_of(job)
    model = untrained(run)
    return torch.cat([losses_of(model, batch) for batch in next(run.batches.after(0))]).detach()


def plain_pytorch(job, optimizer=torch.optim.AdamW):
    """The trained `denoiser`, its last `arguments`, and each step's `losses` and gradient `norms`."""
    run = parts_of(job)
    train, family, settings = run.spec.train, run.family, run.spec.train.optimizer
    model = untrained(run)
    denoiser = model.module
    trained = {name: parameter for name, parameter in denoiser.named_parameters() if parameter.requires_grad}
    rates = {False: train.learning_rate}
    if train.text_encoder:
        rates[True] = train.text_encoder.learning_rate or train.learning_rate
    groups = [
        {"params": [each for name, each in trained.items() if name.startswith("text_encoder.") == is_text]}
        for is_text in rates
    ]
    adam = optimizer(groups, betas=(0.9, 0.95), eps=settings.epsilon, weight_decay=settings.weight_decay)
    losses, norms = [], []
    for step, micro_batches in enumerate(run.batches.after(0), 1):
        for parameter in trained.values():
            parameter.grad = torch.zeros_like(parameter)
        losses.append(0)
        for batch in micro_batches:
            torch.manual_seed(batch.seed)
            view = view_of(batch)
            conditions = view.inputs.conditions
            arguments = model.arguments(view.inputs)
            video, *sound = denoiser(**arguments, return_dict=False)
            error = family.denoiser.as_latents(video, view.target.shape) - view.target
            first = int(keeps_first_frame(family))
            mask = conditions["lossMask"]["weights"].expand_as(error)[:, :, first:].flatten(1)
            means = (error.square()[:, :, first:].flatten(1) * mask).sum(dim=1) / mask.sum(dim=1)
            if sound:
                heard = conditions["audio"]["is_heard"].flatten()
                means = means + heard * (sound[0] - conditions["audio"]["target"]).square().flatten(1).mean(
                    dim=1
                )
            loss = (means * batch.weights).sum() / train.global_batch_size
            loss.backward()
            losses[-1] += loss.item()
        norms.append(torch.nn.utils.clip_grad_norm_(trained.values(), settings.max_grad_norm).item())
        for group, rate in zip(adam.param_groups, rates.values(), strict=True):
            group["lr"] = rate * min(step / (train.warmup_steps or 1), 1)
        adam.step()
    return SimpleNamespace(
        denoiser=denoiser.eval(), arguments=arguments, losses=losses, norms=norms, optimizer=adam
    )


def stock_pipeline(run):
    """That of the base model, with only what its model card would add."""
    family, source = run.family, run.spec.model.source
    parts = dict.fromkeys(family.export.unused_components)
    parts |= {
        name: load_processor(source, subfolder=name)
        for name in family.pipeline.components
        if name in PROCESSORS
    }
    pipeline = getattr(diffusers, family.task.pipeline).from_pretrained(source, **parts)
    pipeline.set_progress_bar_config(disable=True)
    for adjust in family.export.adjustments():
        adjust(pipeline)
    return pipeline


def as_the_card_says(job):
    """Runs the lines of the final export's model card: its `pipeline`, and the `settings` to call it with."""
    return loaded_by_its_card(job.output.local_path(paths.FINAL_EXPORT))


def loaded_by_its_card(folder):
    names = {}
    (lines,) = re.findall(r"```python\n(.*?)\n```", (folder / paths.MODEL_CARD).read_text(), re.DOTALL)
    with contextlib.chdir(folder):
        exec(lines, names)
    names["pipeline"].set_progress_bar_config(disable=True)
    return names["pipeline"], names["settings"]


def prompt_for(run, example):
    """The prompt that has the example's caption and conditions."""
    frames = ExampleReader(run.spec.data, run.pod.store).target(example)
    fields = {"firstFrame": "image", "lastFrame": "lastImage"}
    prompt = {"text": example.caption}
    for role in (role for role in run.family.task.roles if role.pipeline_keyword):
        condition = example.conditions.get(role.name)
        if condition and condition.media:
            file = f"{run.spec.data.source}/{condition.media.path}"
        elif role.name in fields:
            file = str(run.pod.scratch / f"{role.name}-{example.target.key[-20:-12]}.png")
            Image.fromarray(frames[-(role.name == "lastFrame")]).save(file)
        else:
            continue
        if role.is_reference:
            prompt.setdefault("references", []).append(file)
        else:
            prompt[fields.get(role.name, role.name)] = file
    return Prompt.model_validate(prompt)


def unguided_call(run, pipeline, example):
    """The keywords with which the stock pipeline renders the example, without guidance."""
    family, data = run.family, run.spec.data
    prompt = prompt_for(run, example)
    keywords = family.export.call_settings(example.bucket, data.fps, data.text_tokens) | {
        "prompt": prompt.text
    }
    keywords |= family.export.guide(pipeline, Rendering(guidanceScale=1)) | {"negative_prompt": None}
    keywords |= prompt_conditions(prompt, family.task, example.bucket, data.fps, run.pod.store)
    if family.task.pipeline == "LTX2ImageToVideoPipeline":  # It would pass the picture through H.264.
        keywords["image_crf"] = 0
    return keywords
