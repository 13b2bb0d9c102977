"""The engine runs any method: several passes in a loss, a frozen base, and adapters that take turns."""

import functools

import pytest
import torch

from tests.harness.blank_steps import take_steps
from tests.harness.methods import Alternating, Anchored, Wasteful
from tests.harness.reference import CPU, last_weights, parts_of, untrained
from tests.harness.released import planned
from tests.harness.specs import spec_with
from vft.runs import history, paths
from vft.spec import Spec
from vft_trainer import methods
from vft_trainer.engine.memory_trace import trace_memory
from vft_trainer.engine.model import Model
from vft_trainer.families.tasks.base import LAST_FRAME, LATENT, Role
from vft_trainer.families.tasks.image_to_video import PictureEncoder
from vft_trainer.methods.denoising import Denoising

pytestmark = pytest.mark.slow

REVEALING = {"steps": 3, "optimizer": {"epsilon": 1e-2}, "learningRate": 0.1}


def in_plain_pytorch(job):
    """The trained weights by their names in a checkpoint. Each model is a whole copy, and none is wrapped."""
    run = parts_of(job)
    models, optimizers, weights = {}, {}, {}
    for name, plan in run.method.models().items():
        if not plan.is_trained:
            stock = plan.family.denoiser.module_class().from_pretrained(
                run.spec.model.source, subfolder=plan.base
            )
            plan.family.denoiser.prepare(stock)
            models[name] = Model(plan, run.spec.data, stock.requires_grad_(False), CPU)
            continue
        models[name] = untrained(run, name)
        trained = {key: value for key, value in models[name].module.named_parameters() if value.requires_grad}
        settings = {"betas": (0.9, 0.95), "eps": 1e-2, "weight_decay": plan.train.optimizer.weight_decay}
        optimizers[name] = torch.optim.AdamW(trained.values(), plan.train.learning_rate, **settings)
        weights |= {("" if name == "student" else f"{name}/") + key: value for key, value in trained.items()}
    for step, micro_batches in enumerate(run.batches.after(0), start=1):
        for phase in run.method.phases(step):
            optimizer = optimizers[phase.model]
            optimizer.zero_grad()
            for batch in micro_batches:
                (phase.loss(models, batch.views).values.sum() / run.spec.train.global_batch_size).backward()
            torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1)
            optimizer.step()
    return {name: weight.detach() for name, weight in weights.items()}


CASES = [
    (method, stage, recompute, degree)
    for method in (Anchored, Alternating)
    for stage in (0, 2, 3)
    for recompute, degree in (("none", 1), ("exceptAttention", 2), ("all", 1), ("all", 2))
]


@pytest.mark.parametrize(("method", "stage", "recompute", "degree"), CASES)
@pytest.mark.release
def test_a_method_trains_as_in_plain_pytorch(job_for, method, stage, recompute, degree):
    train = REVEALING | {"zero": {"stage": stage}, "recompute": recompute}
    job = (
        job_for("Wan 2.1").but(train=train, compute={"nodes": 2, "contextParallel": degree}).by(method).run()
    )
    expected = in_plain_pytorch(job)
    assert all(weight.abs().max() > 1e-4 for weight in expected.values())
    torch.testing.assert_close(last_weights(job), expected, atol=2e-6, rtol=0)


@pytest.mark.release
@pytest.mark.parametrize(
    "train",
    [
        {"mode": "full", "lora": None, "zero": {"stage": 3}},
        {"mode": "full", "lora": None, "modules": ["attn1"], "zero": {"stage": 2}},
        {"zero": {"stage": 3, "offload": "all"}, "recompute": "offload"},
    ],
    ids=str,
)
def test_the_frozen_base_stays_as_it_was_whatever_is_trained(job, train):
    job = job.but(train=REVEALING | train, compute={"nodes": 2}).by(Anchored).run()
    torch.testing.assert_close(last_weights(job), in_plain_pytorch(job), atol=2e-5, rtol=0)


def test_a_checkpoint_has_every_trained_model_and_an_export_only_the_student(job):
    job = job.but(train=REVEALING).by(Alternating)
    job.but(train={"steps": 1}).run()
    job.but(compute={"nodes": 2}, train={"zero": {"stage": 3}}).run()
    expected = in_plain_pytorch(job)
    torch.testing.assert_close(last_weights(job), expected, atol=2e-6, rtol=0)
    manifest = job.json(f"{paths.checkpoint(3)}/{paths.MANIFEST}")
    assert (manifest["updates"], manifest["otherModels"]["critic"]["updates"]) == (3, 5)
    assert len(job.weights()) == len(expected) / 2
    assert history.last_evaluation(history.load_metrics(job.output)).loss > 0


@pytest.mark.release
def test_a_pass_with_gradients_that_the_loss_leaves_out_is_an_error_where_it_would_lose_gradients(job):
    outcome = job.but(train={"zero": {"stage": 3}}).by(Wasteful).attempt()
    assert "a pass with gradients did not count towards the loss" in outcome.message


@functools.cache
def small_wan(stage):
    """Ten blocks at their real width, on so few tokens that the weights are most of the memory."""
    written = spec_with(
        model={"source": "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"},
        data={"buckets": [{"frames": 1, "height": 128, "width": 128}], "textTokens": 64},
        train={"compile": "never", "zero": {"stage": stage}, "lora": {"rank": 4}, "recompute": "auto"},
    )
    return planned(Spec.model_validate(written), num_layers=10)


def test_the_estimates_count_each_pass_and_the_base_once():
    fit = small_wan(0)
    plain = fit.model
    anchored, alternating = (
        trace_memory(method(fit.family, fit.spec.train), fit.spec, fit.bucket)
        for method in (Anchored, Alternating)
    )
    one_pass = plain.attention_operations + plain.other_operations
    assert anchored.weights == plain.weights
    assert anchored.saved_in_blocks == pytest.approx(2 * plain.saved_in_blocks, rel=0.01)
    assert anchored.training_operations == pytest.approx(2 * plain.training_operations + one_pass, rel=0.01)
    assert alternating.parameters - plain.parameters == plain.trained / 2
    assert alternating.saved_in_blocks == pytest.approx(plain.saved_in_blocks, rel=0.01)
    assert alternating.training_operations == pytest.approx(
        3 * (plain.training_operations + one_pass), rel=0.01
    )


@pytest.mark.release
@pytest.mark.parametrize("method", [Anchored, Alternating])
@pytest.mark.parametrize(("stage", "most"), [(0, 1.3), (3, 0.9)])
def test_a_gpu_holds_one_copy_of_the_base_or_its_share_of_one(method, stage, most):
    fit = small_wan(stage)
    steps = take_steps(fit.family, fit.spec, [fit.bucket] * 3, method_of=method)
    assert steps.most_allocated < most * fit.model.weights


class WithLastFrames(Denoising):
    """Has each example's last frame cached, though its task has no use for one."""

    def __init__(self, family, train):
        super().__init__(family, train)
        self._last = Role(LAST_FRAME, "last frame", PictureEncoder(family.vae), target_frames=slice(-1, None))

    def roles(self):
        return (*super().roles(), self._last)

    def prepare(self, example, randomness):
        assert example.conditions[LAST_FRAME][LATENT].shape == example.mean[:, :1].shape
        return super().prepare(example, randomness)


def test_a_methods_own_role_is_listed_encoded_and_read(job, monkeypatch):
    monkeypatch.setattr(methods, "Denoising", WithLastFrames)
    job.prepare()
    assert all(list(example.conditions) == [LAST_FRAME] for example in job.examples())
    assert len(next(iter(parts_of(job).batches.after(0)))) == 4
