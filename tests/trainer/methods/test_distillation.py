"""Distillation's losses against a peer's, its steps against plain PyTorch, and what it refuses."""

import itertools
from types import SimpleNamespace

import pytest
import torch

from tests.harness.blank_steps import take_steps
from tests.harness.reference import last_weights, parts_of, untrained
from tests.harness.released import planned, resolved
from tests.harness.specs import spec_with
from tests.harness.stored_runs import command
from tests.harness.tiers import quick_only
from vft.common.errors import UserError
from vft.runs import history, paths, ranking
from vft.spec import Spec
from vft.spec.methods.distillation import Distillation
from vft_trainer.engine.batch import View
from vft_trainer.engine.model import Prediction
from vft_trainer.families.tasks.base import Inputs
from vft_trainer.methods import method_of
from vft_trainer.methods.distillation import last_steps, refusal
from vft_trainer.planning.efficiency import AT_BEST
from vft_trainer.planning.step_time import step_time

WAN, A14B = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers", "Wan-AI/Wan2.2-I2V-A14B-Diffusers"
SETTINGS = {"steps": 3, "criticUpdates": 2, "criticLearningRate": 0.05, "negativePrompt": "blur"}
REVEALING = {"steps": 3, "optimizer": {"epsilon": 1e-2}, "learningRate": 0.1, "distillation": SETTINGS}


def released(model=None, train=None, **changes):
    train = {"distillation": {}} | (train or {})
    written = spec_with(
        model={"source": WAN} | (model or {}), train=train, compute={"gpusPerNode": 8}, **changes
    )
    return resolved(Spec.model_validate(written))


def test_the_usual_levels_are_those_of_the_released_four_step_models():
    assert Distillation().sigmas == [1, 0.9375, 0.8333, 0.625]


@pytest.mark.parametrize(
    ("last", "expected"),
    [(0, [0.714574, -0.04357, 0.424614, -0.11019]), (3, [0.533474, 0.053302, 0.356375, -0.211401])],
)
def test_both_losses_and_their_gradients_are_lightx2vs(last, expected):
    """The figures are from its `trainers/dmd/math.py` at f8aee98b, on these tensors and these denoisers."""

    def denoiser(gain):
        def predict(inputs):
            by_text = (inputs.timestep / 1000 * inputs.text["embeddings"]).view(-1, 1, 1, 1, 1)
            return Prediction(gain * inputs.noisy.tanh() + by_text, [])

        return SimpleNamespace(predict=predict)

    start, added = (torch.sin(k * torch.arange(64.0) + k).view(2, 4, 2, 2, 2) for k in (1.3, 2.9))

    def view(text):
        return View(Inputs(start, torch.tensor([350.0, 800.0]), {"embeddings": text}, {}), added, [0.35, 0.8])

    family, spec = released()
    method = method_of(family, spec.train)
    student, critic = (torch.tensor(gain, requires_grad=True) for gain in (0.9, 0.7))
    models = dict(zip(method.models(), map(denoiser, (student, critic, 1.1)), strict=True))
    found = []
    for update, gain in enumerate((student, critic)):
        step = next(step for step in range(4) if last_steps(step, range(4), 6)[update] == last)
        phase = method.phases(step)[update]
        loss = phase.loss(models, dict(zip(phase.views, map(view, (0.5, -0.2)), strict=False))).values.mean()
        found += [loss.item(), torch.autograd.grad(loss, gain)[0].item()]
    assert found == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("among", [[0], [2, 3], [0, 1, 2, 3], [0, 1, 2, 3, 4]], ids=str)
@pytest.mark.parametrize("updates", [2, 3, 6])
def test_each_update_ends_at_every_step_in_turn_and_step_1_costs_what_the_mean_step_does(among, updates):
    cycle = [last_steps(step, among, updates) for step in range(1, len(among) + 1)]
    assert [sorted(of_update) for of_update in zip(*cycle, strict=True)] == [among] * updates
    assert abs(sum(cycle[0]) - sum(map(sum, cycle)) / len(cycle)) <= updates % 2 / 2


def in_plain_pytorch(job):
    """DMD2 written out for text-to-video, on whole copies of the models. Only the views are the method's."""
    run = parts_of(job)
    train = run.spec.train
    settings, sigmas = train.distillation, train.distillation.sigmas
    models = {name: untrained(run, name) for name in run.method.models()}
    weights, optimizers = {}, {}
    for name, model in models.items():
        if trained := {key: value for key, value in model.module.named_parameters() if value.requires_grad}:
            rate = settings.critic_learning_rate if "critic" in name else train.learning_rate
            optimizers[name] = torch.optim.AdamW(trained.values(), rate, (0.9, 0.95), 1e-2, 1e-4)
            prefix = "" if name == "transformer" else f"{name}/"
            weights |= {prefix + key: value for key, value in trained.items()}

    def expert_at(level):
        return (
            "transformer"
            if level >= (run.family.config.pipeline.get("boundary_ratio") or 0)
            else "transformer_2"
        )

    def velocity(name, latent, level, view):
        inputs = Inputs(latent, torch.tensor([1000.0 * level]), view.inputs.text, {})
        return models[name].predict(inputs).target

    def loss(expert, update, last, views):
        view = views[f"{expert} {update}"]
        latent, (level,) = view.inputs.noisy, view.levels
        assert expert_at(level) == expert
        for now, then in itertools.pairwise(sigmas[: last + 1]):
            latent = latent + (then - now) * velocity(expert_at(now), latent, now, view).detach()
        sample = latent - sigmas[last] * velocity(expert, latent, sigmas[last], view)
        noisy = (1 - level) * sample.detach() + level * view.target
        of_critic = velocity(f"{expert}-critic", noisy, level, view)
        if update:
            return (of_critic - (view.target - sample.detach())).square().mean()
        towards, away = (
            velocity(f"{expert}-teacher", noisy, level, each) for each in (view, views[f"{expert} negative"])
        )
        fake, real = (noisy - level * each for each in (of_critic, away + 4 * (towards - away)))
        return (sample * ((fake - real) / (sample - real).abs().mean()).detach()).mean()

    for step, batches in enumerate(run.batches.after(0), start=1):
        for expert in run.family.trained:
            own = [place for place, level in enumerate(sigmas) if expert_at(level) == expert]
            for update, last in enumerate(last_steps(step, own, 1 + settings.critic_updates)):
                optimizer = optimizers[f"{expert}-critic" if update else expert]
                optimizer.zero_grad()
                for batch in batches:
                    (loss(expert, update, last, batch.views) / train.global_batch_size).backward()
                torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1)
                optimizer.step()
    return {name: weight.detach() for name, weight in weights.items()}


CASES = [
    ("Wan 2.1", 0, "none", 1),
    ("Wan 2.1", 0, "all", 2),
    ("Wan 2.1", 2, "exceptAttention", 1),
    ("Wan 2.1", 2, "all", 2),
    ("Wan 2.1", 3, "all", 1),
    ("Wan 2.1", 3, "exceptAttention", 2),
    ("Wan A14B high", 2, "none", 2),
    ("Wan A14B high", 3, "all", 1),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "stage", "recompute", "degree"), quick_only(CASES, CASES[2:3]))
def test_it_trains_as_in_plain_pytorch(job_for, name, stage, recompute, degree):
    train = REVEALING | {"zero": {"stage": stage}, "recompute": recompute, "globalBatchSize": 2}
    job = job_for(name).but(train=train, compute={"nodes": 2, "contextParallel": degree})
    job = (job.but(model={"expert": "both"}) if "A14B" in name else job).run()
    expected = in_plain_pytorch(job)
    assert all(weight.abs().max() > 1e-5 for weight in expected.values())
    torch.testing.assert_close(last_weights(job), expected, atol=1e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.parametrize(
    "train",
    [{"microBatchSize": 2}, {"mode": "full", "lora": None, "zero": {"stage": 3}}, {"compile": "always"}],
    ids=str,
)
def test_larger_micro_batches_full_weights_and_compiled_blocks_train_as_in_plain_pytorch(job_for, train):
    job = job_for("Wan 2.1").but(train=REVEALING | {"learningRate": 0.01} | train, compute={"nodes": 2}).run()
    expected = in_plain_pytorch(job.but(train={"microBatchSize": 1}).elsewhere("plain").prepare())
    torch.testing.assert_close(last_weights(job), expected, atol=2e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.release
def test_a_run_that_is_resumed_resized_or_forked_ends_with_the_same_weights(job_for):
    job = job_for("Wan 2.1").but(train=REVEALING | {"ema": {}})
    whole = job.elsewhere("whole").run()
    job.but(train={"steps": 1}).run()
    fork = job.elsewhere("fork").but(train={"from": {"run": job.output.url()}}, compute={"nodes": 2}).run()
    job.run()
    torch.testing.assert_close(last_weights(job), last_weights(whole), atol=0, rtol=0)
    torch.testing.assert_close(fork.weights(), whole.weights(), atol=1e-5, rtol=0)
    assert len(job.weights()) == len(last_weights(job)) / 2
    manifest = job.json(f"{paths.checkpoint(3)}/{paths.MANIFEST}")
    assert (manifest["updates"], manifest["otherModels"]["transformer-critic"]["updates"]) == (3, 6)

    steps = history.load_metrics(job.output)
    assert [(set(step.figures), step.held_out) for step in steps] == [
        ({"studentLoss", "criticLoss"}, None)
    ] * 3
    with pytest.raises(UserError, match="use --step recommended"):
        ranking.best_export(job.output)
    assert "3/3" in command("status", job.output.url())
    assert "was 3 and is now 2" in job.but(train={"distillation": {"steps": 2}}).refusal()
    assert "was set and is now unset" in fork.elsewhere("plain").but(train={"distillation": None}).refusal()
    plain = job.elsewhere("plain").but(train={"distillation": None, "steps": 1}).run()
    assert "name it in model.adapters" in job.elsewhere("plain").refusal()
    student = job.output.url("exports/final")
    on_top = job.elsewhere("on top").but(train={"distillation": None})
    for beneath in (
        {"model": {"adapters": [{"source": student}]}},
        {"train": {"lora": {"initial": student}}},
    ):
        assert "is a few-step student" in on_top.but(**beneath).refusal()
    assert "sigmas" not in plain.json("exports/final/manifest.json")["recipe"]


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.parametrize(
    "train", [{"precision": "fp16"}, {"precision": "bf16", "basePrecision": "int8"}], ids=str
)
def test_lower_precisions_give_about_the_same_losses(job_for, train):
    job = job_for("Wan 2.1").but(train=REVEALING | {"steps": 1})
    (exact,), (rounded,) = (
        history.load_metrics(each.run().output) for each in (job, job.elsewhere("low").but(train=train))
    )
    assert rounded.figures == pytest.approx(exact.figures, rel=0.2)


@pytest.mark.slow
@pytest.mark.release
def test_a_fine_tune_beneath_is_distilled_as_if_it_were_merged(job_for, tmp_path):
    job = job_for("Wan 2.1")
    lora = job.elsewhere("lora").but(train={"learningRate": 0.05}).run().output.local_path(paths.FINAL_EXPORT)
    command("merge", lora, tmp_path / "merged")
    job = job.but(train=REVEALING | {"steps": 2})
    merged = {"denoiser": str(tmp_path / "merged")}
    beneath, inside, without = (
        last_weights(job.elsewhere(name).but(model=model).run())
        for name, model in {"a": {"adapters": [{"source": str(lora)}]}, "b": merged, "c": {}}.items()
    )
    torch.testing.assert_close(beneath, inside, atol=1e-4, rtol=0)
    assert max((beneath[name] - without[name]).abs().max() for name in beneath) > 1e-2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": {"source": "zai-org/CogVideoX-5b"}}, "no flow-matching model"),
        ({"model": {"source": "Qwen/Qwen-Image"}}, "only video models"),
        ({"model": {"source": A14B, "expert": "lowNoise"}}, "set model.expert to both"),
        (
            {"model": {"source": A14B, "expert": "both"}, "train": {"distillation": {"steps": 1}}},
            "from 0 to 0.9",
        ),
        ({"train": {"timesteps": {"min": 0.99}}}, "train.timesteps"),
        ({"train": {"textEncoder": {}}}, "train.textEncoder"),
        ({"train": {"lora": {"initial": "mine.safetensors"}}}, "name it in model.adapters"),
        ({"train": {"lora": {"dropout": 0.1}}}, "train.lora.dropout"),
        ({"model": {"adapters": [{"source": "a", "trainingOnly": True}]}}, "trainingOnly"),
        ({"train": {"offsetNoise": 0.1}}, "train.offsetNoise"),
        ({"train": {"maskFloor": 0.1}}, "train.maskFloor"),
        ({"data": {"mirror": True}}, "nothing to flip"),
        ({"train": {"optimizer": {"name": "prodigy"}}}, "prodigy"),
        ({"validation": {"holdoutClips": 2}}, "no held-out loss"),
        ({"validation": {"everySteps": 2, "earlyStopping": {}}}, "no held-out loss"),
        ({"checkpoints": {"keepBest": 1}}, "no held-out loss"),
        ({"train": {"distillation": {"negativePrompt": "a blurred [trigger]"}}}, "write the word itself"),
    ],
    ids=str,
)
def test_what_cannot_work_is_refused(changes, cause):
    family, spec = released(**changes)
    assert cause in refusal(family, spec)


def small_wan(distillation, stage=3, degree=2):
    written = spec_with(
        model={"source": WAN},
        data={"buckets": [{"frames": 1, "height": 128, "width": 128}], "textTokens": 64},
        train={
            "compile": "never",
            "zero": {"stage": stage},
            "lora": {"rank": 4},
            "distillation": distillation,
        },
        compute={"contextParallel": degree},
    )
    return planned(Spec.model_validate(written), num_layers=3)


@pytest.mark.slow
def test_the_estimates_count_every_pass_and_the_base_once():
    fits = small_wan({}), small_wan(None)
    ours, plain = (fit.model for fit in fits)
    passes = 6 * 2.5 - 1 + 3  # Without gradients: the rollouts but for one pass, the critic, the teacher.
    forward = plain.attention_operations + plain.other_operations
    assert ours.training_operations == pytest.approx(
        6 * plain.training_operations + passes * forward, rel=0.01
    )
    assert (ours.exchanged, ours.exchanged_without_gradients) == (
        6 * plain.exchanged,
        passes * plain.exchanged,
    )
    assert (ours.parameters, ours.updated) == (plain.parameters + plain.trained, 6 * plain.trained)
    assert ours.saved_in_blocks == plain.saved_in_blocks
    slow, fast = (step_time(fit, AT_BEST).collectives for fit in fits)
    assert slow / fast == pytest.approx((2 * 6 + passes) / 2, rel=0.02)


@pytest.mark.slow
@pytest.mark.release
def test_a_gpu_holds_the_base_once_and_the_host_does_not_wait_for_each_pass():
    short, long = (small_wan({"steps": steps}, stage=0, degree=1) for steps in (1, 4))
    steps = [take_steps(fit.family, fit.spec, [fit.bucket] * 2) for fit in (short, long)]
    assert steps[1].most_allocated < 1.5 * long.model.weights
    assert steps[0].host_reads == steps[1].host_reads
