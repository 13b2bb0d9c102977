"""Flow-DPO: its loss, its steps under every layout, what it refuses, and its effect on a toy."""

import math
from types import SimpleNamespace

import pytest
import torch

from tests.harness.footage import frames_of, write_clip
from tests.harness.pairs import DISC, SQUARE, preferring
from tests.harness.reference import as_the_card_says, last_weights, parts_of, unguided_call, untrained
from tests.harness.released import planned, released_family, resolved
from tests.harness.specs import spec_with
from tests.harness.tiers import quick_only
from vft.runs import history, paths
from vft.spec import Spec
from vft_trainer.cache.entries import read_entry
from vft_trainer.engine.batch import View
from vft_trainer.engine.model import Prediction
from vft_trainer.families.tasks.base import AUDIO, Inputs
from vft_trainer.methods import method_of

pytestmark = pytest.mark.slow

WAN = "Wan-AI/Wan2.1-T2V-14B-Diffusers"
REVEALING = {"steps": 3, "optimizer": {"epsilon": 1e-2}, "learningRate": 0.1}

# What lines 924 to 937 of scripts/train_sd3_dpo.py in yifan123/flow_grpo, at commit ac4c86e, gave for the
# tensors below: by beta, each pair's loss, and each clip's gradient along `wave(5)`.
PEERS = {
    100: ([0.668767, 0.784166, 0.752243], [-1.921804, 4.058598, 9.080238, 5.470098, -1.128286, -0.572388]),
    500: ([0.577319, 1.221465, 1.021079], [-8.642293, 26.330585, 54.942028, 24.598866, -7.319875, -3.463367]),
}
PEERS_FIGURES = {
    "preferredError": [1.486747, 1.409691, 1.283626],
    "rejectedError": [1.49255, 1.67535, 1.456718],
    "preferredErrorChange": [-0.000636, -0.000307, -0.000988],
    "rejectedErrorChange": [0.000351, -0.003796, -0.003286],
    "rankedRightly": [1, 0, 0],
}


def wave(number):
    """Three preferred clips, and then their three rejected ones."""
    return torch.sin(number * torch.arange(6 * 192, dtype=torch.float64) ** 1.5).float().view(6, 4, 3, 4, 4)


def losses_for(prediction, **settings):
    """The method's losses, with models that predict these tensors."""
    written = spec_with(model={"source": WAN}, train={"preference": settings}, compute={"gpusPerNode": 8})
    method = method_of(released_family(WAN), resolved(Spec.model_validate(written))[1].train)
    (phase,) = method.phases(1)
    target = wave(2)[:3].repeat(2, 1, 1, 1, 1) - wave(1)
    unmasked = {"lossMask": {"weights": torch.ones(3, 1, 3, 4, 4)}}
    views = {
        name: View(Inputs(rows, None, {}, unmasked), target[rows], [0.5] * 3)
        for name, rows in zip(phase.views, torch.arange(6).chunk(2), strict=True)
    }

    def model(plan):
        predicted = prediction if plan.is_trained else wave(3)
        return SimpleNamespace(plan=plan, predict=lambda inputs: Prediction(predicted[inputs.noisy], []))

    return phase.loss({name: model(plan) for name, plan in method.models().items()}, views)


@pytest.mark.parametrize("beta", PEERS)
def test_the_loss_and_its_gradient_are_flow_grpos(beta):
    prediction = (wave(3) + 0.03 * wave(4)).requires_grad_()
    losses = losses_for(prediction, beta=beta, preferredWeight=0)
    losses.values.sum().backward()
    assert losses.values.tolist() == pytest.approx(PEERS[beta][0], abs=1e-4)
    assert (prediction.grad * wave(5)).flatten(1).sum(1).tolist() == pytest.approx(PEERS[beta][1], rel=1e-3)
    for name, values in PEERS_FIGURES.items():
        assert losses.figures[name].tolist() == pytest.approx(values, abs=2e-6)


def test_the_preferred_weight_adds_the_change_in_the_preferred_clips_error():
    with_it, without = (losses_for(wave(3) + 0.03 * wave(4), preferredWeight=each) for each in (10, 0))
    added = (with_it.values - without.values) / 10
    assert added.tolist() == pytest.approx(PEERS_FIGURES["preferredErrorChange"], abs=2e-6)


def in_plain_pytorch(job):
    """The trained weights by their names in a checkpoint. The reference is a whole copy that never steps."""
    run = parts_of(job)
    train, weights = run.spec.train, {}
    for index, phase in enumerate(run.method.phases(1)):
        model, reference = untrained(run, phase.model), untrained(run, phase.model)
        reference.module.requires_grad_(False)
        trained = {name: each for name, each in model.module.named_parameters() if each.requires_grad}
        settings = {"betas": (0.9, 0.95), "eps": 1e-2, "weight_decay": train.optimizer.weight_decay}
        optimizer = torch.optim.AdamW(trained.values(), train.learning_rate, **settings)
        for micro_batches in run.batches.after(0):
            optimizer.zero_grad()
            for batch in micro_batches:
                won, lost = (
                    error(model, batch.views[view]) - error(reference, batch.views[view])
                    for view in phase.views
                )
                losses = torch.log1p(torch.exp(train.preference.beta * (won - lost) / 2)) + won
                ((losses * batch.weights).sum() / train.global_batch_size).backward()
            torch.nn.utils.clip_grad_norm_(trained.values(), 1)
            optimizer.step()
        weights |= {(f"{phase.model}/" if index else "") + name: each for name, each in trained.items()}
    return {name: weight.detach() for name, weight in weights.items()}


def error(model, view):
    return (model.predict(view.inputs).target - view.target).square().flatten(1).mean(dim=1)


def with_three_clips(job):
    """The square is preferred in one pair, and rejected in the other."""
    clips = job.folder / "clips"
    write_clip(clips / "negative.mp4", 255 - frames_of(clips / DISC), caption=None)
    return preferring(job, (SQUARE, DISC), ("negative.mp4", SQUARE), beta=20)


LAYOUTS = [(stage, *rest) for stage in (0, 2, 3) for rest in (("none", 1), ("all", 2))]


@pytest.mark.parametrize(("stage", "recompute", "degree"), quick_only(LAYOUTS, [(2, "all", 2)]))
def test_it_trains_as_in_plain_pytorch(job_for, stage, recompute, degree):
    job = with_three_clips(job_for("Wan 2.1")).but(
        train=REVEALING | {"zero": {"stage": stage}, "recompute": recompute},
        compute={"nodes": 2, "contextParallel": degree},
    )
    expected = in_plain_pytorch(job.run())
    assert all(weight.abs().max() > 1e-4 for weight in expected.values())
    torch.testing.assert_close(last_weights(job), expected, atol=2e-5, rtol=0)
    before, first, *_, last = history.load_metrics(job.output)
    assert (before.held_out.loss, first.loss) == pytest.approx([math.log(2)] * 2)
    assert before.held_out_figures["rankedRightly"] == 0.5
    assert last.figures.keys() == last.held_out_figures.keys() == PEERS_FIGURES.keys()


@pytest.mark.release
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("Wan A14B high", {"model": {"expert": "both"}, "train": {"zero": {"stage": 3}}}),
        ("Wan 2.1", {"train": {"mode": "full", "lora": None, "learningRate": 0.01, "zero": {"stage": 3}}}),
        ("Wan 2.1 I2V", {"train": {"microBatchSize": 2, "captionDropout": 0.5}, "data": {"lossWeight": 0.5}}),
        ("Wan VACE", {"train": {"lora": {"targets": ["to_q"]}}}),
        ("HunyuanVideo 1.5", {"train": {"lora": {"targets": ["to_v"]}}}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_other_models_and_settings_train_as_in_plain_pytorch(job_for, name, changes):
    job = preferring(job_for(name), (SQUARE, DISC), beta=20).but(train=REVEALING, compute={"nodes": 2})
    job = job.but(**changes).run()
    torch.testing.assert_close(last_weights(job), in_plain_pytorch(job), atol=5e-5, rtol=0)


@pytest.mark.release
@pytest.mark.parametrize(
    ("name", "train"),
    [
        ("LTX I2V", {"ema": {"decay": 0.5}}),
        ("LTX-2", {"precision": "bf16"}),
        ("Wan FLF2V", {"basePrecision": "int8"}),
        ("Wan TI2V I2V", {"optimizer": {"name": "prodigy"}, "learningRate": 1}),
        ("Wan 2.1", {"precision": "fp16", "steps": 24}),
        ("Qwen-Image-Edit", {}),
    ],
    ids=str,
)
def test_it_starts_level_with_its_reference_and_learns_to_rank_the_pair(job_for, name, train):
    job = preferring(job_for(name), (SQUARE, DISC)).but(train={"steps": 12, "learningRate": 1e-3} | train)
    first, *_, last = history.load_metrics(job.run().output)
    assert first.held_out.loss == pytest.approx(math.log(2))
    assert last.held_out.loss < first.held_out.loss
    assert last.held_out_figures["rankedRightly"] > 0.5


def test_the_estimate_holds_both_clips_activations_and_recomputes_one_at_a_time():
    small = {"buckets": [{"frames": 1, "height": 128, "width": 128}]}
    written = (
        spec_with(model={"source": WAN}, data=small, train={"preference": each}) for each in (None, {})
    )
    plain, pairs = (planned(Spec.model_validate(each), num_layers=1).model for each in written)
    assert pairs.weights == plain.weights
    assert pairs.saved_in_blocks == pytest.approx(2 * plain.saved_in_blocks, rel=0.01)
    assert pairs.saved_in_largest_block == plain.saved_in_largest_block
    assert 2.5 < pairs.training_operations / plain.training_operations < 3


def first_views(job):
    run = parts_of(job.prepare())
    return run, next(run.batches.after(0))[0].views.values()


def test_the_clips_of_a_pair_differ_in_nothing_but_their_latents(job_for):
    job = preferring(job_for("Wan 2.1"), (SQUARE, DISC)).but(train={"offsetNoise": 0.5})
    _, (preferred, rejected) = first_views(job)
    clips = [read_entry(job.cache, clip.target.key)[0]["mean"] for clip in job.examples()[0].clips]
    assert preferred.levels == rejected.levels
    torch.testing.assert_close(preferred.inputs.text, rejected.inputs.text)
    torch.testing.assert_close(preferred.target + clips[0], rejected.target + clips[1], atol=0.02, rtol=0)
    assert torch.dist(*clips) > 1


@pytest.mark.release
@pytest.mark.parametrize("is_silent", [False, True])
def test_each_clip_has_its_own_sound_which_counts_only_if_both_have_some(job_for, clips, is_silent):
    job = job_for("LTX-2")
    if is_silent:
        write_clip(clips / DISC, frames_of(clips / DISC))
    _, views = first_views(preferring(job, (SQUARE, DISC)))
    sounds = [view.inputs.conditions[AUDIO] for view in views]
    assert [sound["is_heard"].item() for sound in sounds] == [not is_silent] * 2
    assert not torch.allclose(*(sound["target"] for sound in sounds))


@pytest.mark.release
def test_a_resumed_run_and_a_fork_end_with_the_same_weights(job_for):
    job = with_three_clips(job_for("Wan 2.1")).but(train={"ema": {"decay": 0.5}}, compute={"nodes": 2})
    straight = job.but(checkpoints={"everySteps": 3}).run()
    resumed = job.elsewhere("resumed")
    resumed.but(train={"steps": 3}).run()
    torch.testing.assert_close(resumed.run().weights(), straight.weights(), atol=0, rtol=0)
    fork = job.elsewhere("fork").but(train={"from": {"run": job.output.url(), "step": 3}})
    torch.testing.assert_close(fork.run().weights(), straight.weights(), atol=0, rtol=0)

    fork.but(train={"steps": 7, "preference": {"beta": 50}}, compute={"nodes": 1}).run()
    *_, before, after = history.load_metrics(fork.output)
    assert before.held_out_measure != after.held_out_measure
    assert before.held_out_measure.examples == after.held_out_measure.examples


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"train": {"lora": {"initial": "mine.safetensors"}}}, "name that in model.adapters"),
        ({"train": {"lora": {"dropout": 0.1}}}, "train.lora.dropout would drown"),
        ({"train": {"textEncoder": {}}}, "remove train.textEncoder"),
        ({"data": {"leaveOut": ["duplicate"]}}, "all but one of a clip's pairs"),
    ],
    ids=str,
)
def test_settings_that_would_give_a_wrong_result_are_refused(job_for, changes, cause):
    assert cause in preferring(job_for("Wan 2.1"), (SQUARE, DISC)).but(**changes).refusal()


def test_a_model_that_is_not_flow_matching_is_refused(job):
    assert "is for flow-matching models" in preferring(job, (SQUARE, DISC)).refusal()


def test_it_cannot_begin_where_its_reference_would_lack_what_a_run_has_learned(job_for):
    job = preferring(job_for("Wan 2.1"), (SQUARE, DISC))
    plain = job.but(train={"preference": None}).prepare()
    assert "cannot be added to or removed from a run that has begun" in job.refusal()
    fork = job.elsewhere("fork").but(train={"from": {"run": plain.output.url()}})
    assert "name that run's export in model.adapters" in fork.refusal()


@pytest.mark.release
def test_a_fine_tune_in_model_adapters_is_in_the_model_and_in_its_reference(job_for):
    job = preferring(job_for("Wan 2.1"), (SQUARE, DISC)).but(train={"steps": 2})
    tuned = job.elsewhere("tuned").but(train={"preference": None, "steps": 12}).run()
    of_the_base, *_, of_the_fine_tune = history.load_metrics(tuned.output)
    job = job.but(model={"adapters": [{"source": tuned.output.url(paths.FINAL_EXPORT)}]}).run()
    start = history.load_metrics(job.output)[0]
    assert of_the_fine_tune.held_out.loss < 0.95 * of_the_base.held_out.loss
    assert start.held_out_figures["preferredError"] == pytest.approx(of_the_fine_tune.held_out.loss, rel=1e-4)
    assert start.held_out.loss == pytest.approx(math.log(2))

    fork = job.elsewhere("fork").but(model={"adapters": None}, train={"from": {"run": job.output.url()}})
    fork = fork.but(train={"steps": 3}).prepare()
    assert (
        fork.json(paths.RUN)["spec"]["model"]["adapters"] == job.json(paths.RUN)["spec"]["model"]["adapters"]
    )


@pytest.mark.release
def test_the_preferred_clips_share_of_samples_rises_and_falls_with_swapped_labels(job_for, clips):
    for caption in clips.glob("*.txt"):
        caption.write_text("a shape")
    bucket = {"frames": 9, "height": 32, "width": 32}
    job = job_for("Wan 2.1").but(data={"buckets": [bucket]}, train={"zero": {"stage": 0}})
    lesson = {"mode": "full", "lora": None, "steps": 400, "globalBatchSize": 8, "microBatchSize": 8}
    lesson |= {"learningRate": 5e-3, "warmupSteps": 10, "schedule": {"shape": "linear"}}
    base = job.but(train=lesson).run()
    run = parts_of(base)
    examples = {example.path: example for example in base.examples()}
    latents = torch.stack(
        [read_entry(base.cache, examples[name].target.key)[0]["mean"] for name in (SQUARE, DISC)]
    )

    def share_and_blur(taught=None):
        """The square's share of the samples, and their distance from the nearer clip."""
        pipeline, _ = as_the_card_says(base)
        if taught:
            pipeline.load_lora_weights(
                taught.output.local_path(paths.FINAL_EXPORT), weight_name=paths.LORA_WEIGHTS
            )
        settings = unguided_call(run, pipeline, examples[SQUARE]) | {"num_videos_per_prompt": 48}
        settings |= {"output_type": "latent", "num_inference_steps": 12}
        samples = pipeline(generator=torch.Generator().manual_seed(0), **settings).frames
        nearest = torch.cdist(samples.flatten(1), latents.flatten(1)).min(dim=1)
        return (nearest.indices == 0).float().mean().item(), nearest.values.median().item()

    def taught(name, pair, train, **settings):
        on_the_base = job.elsewhere(name).but(
            model={"denoiser": str(base.output.local_path(paths.FINAL_EXPORT))},
            train={"steps": 100, "globalBatchSize": 2, "microBatchSize": 2, "lora": {"rank": 64}} | train,
        )
        return share_and_blur(preferring(on_the_base, pair, **settings).run())

    usual, high = {"learningRate": None}, {"learningRate": 2e-3}
    share, blur = share_and_blur()
    found = {
        "defaults": taught("defaults", (SQUARE, DISC), usual),
        "swapped": taught("swapped", (DISC, SQUARE), usual),
        "alone": taught("alone", (SQUARE, DISC), usual, preferredWeight=0),
        "high rate": taught("high", (SQUARE, DISC), high),
        "high rate alone": taught("high-alone", (SQUARE, DISC), high, preferredWeight=0),
    }
    print(f"base: {share, blur}; {found}; the clips are {torch.dist(*latents)} apart")
    assert 0.25 < share < 0.75
    assert min(found["defaults"][0], found["alone"][0], found["high rate"][0]) > 0.9
    assert found["swapped"][0] < 0.1
    assert max(found["defaults"][1], found["high rate"][1]) < blur < found["high rate alone"][1]
