"""The loop against plain PyTorch, and each setting of `train` at work."""

from functools import partial

import diffusers
import pytest
import torch

from vft import layout
from vft.stages import Stage, Verdict
from vft_trainer.checkpoints.shelf import committed_steps
from vft_trainer.data.samples import load_samples
from vft_trainer.families import family_of
from vft_trainer.models.local import component_folder
from vft_trainer.pod import Pod
from vft_trainer.training.batches import Batches
from vft_trainer.training.gang import Gang
from vft_trainer.training.lora import load_denoiser
from vft_trainer.training.order import Order

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
# With so large an epsilon Adam's steps follow the gradient's size, so a wrong scale cannot hide.
REVEALING = {"optimizer": {"epsilon": 1e-2, "maxGradNorm": 0.023}, "warmupSteps": 3, "lora": {"alpha": 6}}
LAYOUTS = [(0, "none"), (1, "none"), (2, "none"), (3, "none"), (2, "optimizer"), (3, "all")]


def plain_pytorch(job):
    """The trained denoiser, one of its inputs, and the gradient norms before clipping."""
    pod = Pod(job.task(Stage.TRAIN), 0)
    train, family, folders = pod.run.spec.train, family_of(pod.run.model), partial(component_folder, pod)
    denoiser = load_denoiser(family, folders("transformer"), train, CPU)
    order = Order(load_samples(job.output, layout.SAMPLES), train)
    batches = Batches(pod, order, family, family.objective(folders), Gang(0, 1, CPU, None, None))
    trained = [parameter for parameter in denoiser.parameters() if parameter.requires_grad]
    adam, norms = torch.optim.AdamW(trained, betas=(0.9, 0.95), eps=1e-2, weight_decay=1e-4), []
    for step, micro_batches in enumerate(batches.after(0), 1):
        adam.zero_grad()
        for batch in micro_batches:
            arguments = family.denoiser_arguments(denoiser, batch.noisy, batch.timestep, batch.text)
            ((denoiser(**arguments).sample - batch.target).square().mean() / len(micro_batches)).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(trained, 0.023).item())
        adam.param_groups[0]["lr"] = 1e-2 * min(step / 3, 1)
        adam.step()
    return denoiser, arguments, norms


@pytest.mark.parametrize(("stage", "offload"), LAYOUTS)
def test_two_ranks_export_what_plain_pytorch_trains(job, stage, offload):
    job = job.but(
        train=REVEALING | {"zero": {"stage": stage, "offload": offload}}, compute={"nodes": 2}
    ).run()
    reference, arguments, norms = plain_pytorch(job)
    assert min(norms) < 0.023 < max(norms), "the case must have steps with and without clipping"

    pipeline = diffusers.CogVideoXPipeline.from_pretrained(job.spec.model.source)
    untrained = pipeline.transformer(**arguments).sample
    pipeline.load_lora_weights(job.output.url(layout.FINAL_EXPORT))
    expected = reference(**arguments).sample
    torch.testing.assert_close(pipeline.transformer(**arguments).sample, expected, atol=2e-6, rtol=0)
    assert job.json(layout.RESULT)["gradientNorm"] == pytest.approx(norms[-1], rel=1e-4)
    assert (untrained - expected).abs().max() > 1e-3


@pytest.mark.parametrize(("stage", "offload"), LAYOUTS)
def test_16_bits_have_nearly_the_loss_and_gradient_of_fp32(job, stage, offload):
    job = job.but(train={"steps": 2, "zero": {"stage": stage, "offload": offload}}, compute={"nodes": 2})
    runs = [job.elsewhere(name).but(train={"precision": name}).run() for name in ("fp32", "bf16", "fp16")]
    exact, *others = (run.json(layout.RESULT) for run in runs)
    for rounded in others:
        assert rounded["loss"] != exact["loss"]
        assert rounded["loss"] == pytest.approx(exact["loss"], abs=1e-2)
        assert rounded["gradientNorm"] == pytest.approx(exact["gradientNorm"], rel=0.05)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"learningRate": "2e-2"},
        {"warmupSteps": 2},
        {"captionDropout": 0.5},
        {"globalBatchSize": 2},
        {"lora": {"alpha": 1}},
        {"optimizer": {"beta1": 0.5}},
        {"optimizer": {"beta2": 0.5}},
        {"optimizer": {"epsilon": 1e-3}},
        {"optimizer": {"weightDecay": 1}},
        {"optimizer": {"maxGradNorm": 1e-3}},
    ],
    ids=str,
)
def test_a_setting_changes_the_weights(job, change):
    usual, changed = job.run().weights(), job.elsewhere("changed").but(train=change).run().weights()
    assert max((usual[name] - changed[name]).abs().max() for name in usual) > 1e-4


@pytest.mark.parametrize("change", [{"microBatchSize": 2}, {"recompute": "all"}], ids=str)
def test_a_setting_for_memory_leaves_the_weights_alone(job, change):
    job = job.but(train=REVEALING)
    changed = job.elsewhere("changed").but(train=change)
    torch.testing.assert_close(changed.run().weights(), job.run().weights(), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("recompute", "device", "expected"),
    [("all", "cpu", True), ("none", "cuda", False), ("auto", "cuda", True), ("auto", "cpu", False)],
)
def test_recompute_switches_gradient_checkpointing(job, recompute, device, expected):
    pod = Pod(job.but(train={"recompute": recompute}).prepare().task(Stage.TRAIN), 0)
    folder, family = component_folder(pod, "transformer"), family_of(pod.run.model)
    denoiser = load_denoiser(family, folder, pod.run.spec.train, torch.device(device))
    assert denoiser.is_gradient_checkpointing is expected


def test_rank_and_targets_shape_the_export(job):
    weights = job.but(train={"lora": {"rank": 5, "targets": ["0.attn1.to_k"]}}).run().weights()
    assert {name: tuple(tensor.shape) for name, tensor in weights.items()} == {
        "transformer.transformer_blocks.0.attn1.to_k.lora_A.weight": (5, 64),
        "transformer.transformer_blocks.0.attn1.to_k.lora_B.weight": (64, 5),
    }


def test_epochs_count_passes_over_the_clips(job):
    job = job.but(train={"steps": None, "epochs": 3, "globalBatchSize": 1}).run()
    result = job.json(layout.RESULT)
    assert [result[key] for key in ("formatVersion", "step", "latentsEncoded", "textsEncoded")] == [
        1,
        6,
        2,
        2,
    ]


@pytest.mark.parametrize(("stage", "steps", "last"), [(0, 100, 21), (2, 100, 21), (3, 6, 6)])
def test_a_diverging_run_stops_and_keeps_its_last_sound_checkpoint(job, stage, steps, last):
    job = job.but(
        train={"learningRate": 1e30, "steps": steps, "zero": {"stage": stage}}, checkpoints={"everySteps": 1}
    )
    outcome = job.attempt()
    assert outcome.verdict is Verdict.REFUSED
    assert f"not finite in steps 2 to {last}; lower train.learningRate" in outcome.message
    assert committed_steps(job.output) == [1]
    assert not list(job.output.list(layout.FINAL_EXPORT))


@pytest.mark.parametrize("stage", [Stage.ENCODE, Stage.TRAIN])
def test_a_stage_that_asked_for_gpus_never_runs_on_the_cpu(job, stage):
    job = job.but(compute={"gpusPerNode": 1}).run(until=Stage.ENCODE)
    assert "asked for 1 GPU(s) and sees 0" in job.refusal(stage)
