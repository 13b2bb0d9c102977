"""The loop against plain PyTorch, and each setting of `train` at work."""

import statistics
from dataclasses import replace

import diffusers
import pytest
import torch

from tests.harness.reference import as_the_card_says, plain_pytorch
from tests.harness.specs import ZERO_LAYOUTS
from tests.harness.tiers import matrix, quick_only
from tests.harness.toys import ONE_OF_EACH
from vft.protocol.stages import Verdict
from vft.runs import history, paths
from vft_trainer.checkpoints.retention import committed_steps, manifest_key
from vft_trainer.outputs.example_list import as_parquet

pytestmark = pytest.mark.slow

LIMIT = 0.031
# With so large an epsilon Adam's steps follow the gradient's size, so a wrong scale cannot hide.
REVEALING = {"optimizer": {"epsilon": 1e-2, "maxGradNorm": LIMIT}, "warmupSteps": 3, "lora": {"alpha": 6}}
FULL = {"mode": "full", "lora": None}


def compare_with_plain_pytorch(job):
    reference, result = plain_pytorch(job), job.json(paths.RESULT)
    assert result["gradientNorm"] == pytest.approx(reference.norms[-1], rel=1e-4)
    assert result["loss"] == pytest.approx(statistics.fmean(reference.losses), rel=1e-5)
    exported = as_the_card_says(job)[0].transformer
    if job.spec.train.mode == "full":
        torch.testing.assert_close(exported.state_dict(), reference.denoiser.state_dict(), atol=1e-6, rtol=0)
    untrained = diffusers.CogVideoXPipeline.from_pretrained(job.spec.model.source).transformer
    ours, expected, before = (
        each(**reference.arguments).sample for each in (exported, reference.denoiser, untrained)
    )
    torch.testing.assert_close(ours, expected, atol=5e-6, rtol=0)
    assert (before - expected).abs().max() > 1e-3
    return reference.norms


@pytest.mark.parametrize(("zero", "mode"), matrix(ZERO_LAYOUTS, [{}, FULL]), ids=str)
def test_two_ranks_export_what_plain_pytorch_trains(job, zero, mode):
    train = REVEALING | mode | {"zero": zero}
    norms = compare_with_plain_pytorch(job.but(train=train, compute={"nodes": 2}).run())
    assert mode or min(norms) < LIMIT < max(norms), (
        f"the case must have steps with and without clipping: {norms}"
    )


def test_two_ranks_of_one_node_share_its_disk_and_train_alike(s3_job):
    job = s3_job.but(train=REVEALING | {"zero": {"stage": 3}}).run()
    together = job.elsewhere("together").but(compute={"gpusPerNode": 2}).run()
    torch.testing.assert_close(together.weights(), job.weights(), atol=1e-6, rtol=0)
    assert len(together.json(manifest_key(6))["files"]) == 2


@pytest.mark.parametrize("zero", quick_only(ZERO_LAYOUTS, ZERO_LAYOUTS[2:3]), ids=str)
def test_16_bits_have_nearly_the_loss_and_gradient_of_fp32(job, zero):
    job = job.but(train={"steps": 2, "zero": zero}, compute={"nodes": 2})
    runs = [job.elsewhere(name).but(train={"precision": name}).run() for name in ("fp32", "bf16", "fp16")]
    exact, *others = (run.json(paths.RESULT) for run in runs)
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
        {"offsetNoise": 0.5},
        {"timesteps": {"distribution": "logitNormal"}},
        {"timesteps": {"shift": 3}},
        {"schedule": {"shape": "cosine"}},
        {"lora": {"dropout": 0.5}},
        {"globalBatchSize": 2},
        {"lora": {"alpha": 1}},
        {"basePrecision": "fp8"},
        {"basePrecision": "int8"},
        {"optimizer": {"name": "adamw8bit"}},
        {"optimizer": {"name": "prodigy"}, "learningRate": 1},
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


LEVELS = [("CogVideoX 2B", {"recompute": level}) for level in ("exceptAttention", "all", "offload")]
DIVIDED = [(name, {"recompute": "exceptAttention", "zero": {"stage": 3}}) for name in ONE_OF_EACH]
BATCHED = [(name, {"microBatchSize": 2}) for name in ("Qwen-Image", "Wan 2.1")]


@pytest.mark.parametrize(("name", "change"), LEVELS + DIVIDED + BATCHED, ids=str)
@pytest.mark.release
def test_a_setting_for_memory_leaves_the_weights_alone(job_for, name, change):
    job = job_for(name).but(train=REVEALING | {"steps": 3, "recompute": "none"})
    changed = job.elsewhere("changed").but(train=change)
    torch.testing.assert_close(changed.run().weights(), job.run().weights(), atol=1e-6, rtol=0)


def test_a_run_that_is_made_longer_after_its_decay_to_zero_learns_again(job):
    job = job.but(train={"schedule": {"shape": "linear", "finalFraction": 0}, "steps": 2}).run()
    stated = job.but(train={"steps": 5, "schedule": {"decaySteps": 2}})
    assert "steps 3 to 5 would have a learning rate of 0" in stated.refusal()
    job = job.but(train={"steps": 5}).run()
    rates = [step.learning_rate for step in history.load_metrics(job.output)[1:]]
    assert rates == pytest.approx([0.005, 0, 0.01, 0.005, 0])
    assert (job.json(manifest_key(5))["decayStart"], job.json(manifest_key(5))["horizon"]) == (3, 5)


@pytest.mark.parametrize(
    ("stage", "offload"), quick_only([(2, "none"), (3, "none"), (3, "all")], [(3, "all")])
)
def test_frozen_modules_that_want_fp32_keep_it(job_for, tmp_path, stage, offload):
    """Rounding such a module's weights beforehand changes nothing if they are rounded anyway."""
    train = {"precision": "bf16", "steps": 1, "zero": {"stage": stage, "offload": offload}}
    job = job_for("Wan 2.1").but(train=train, compute={"nodes": 2})
    pipeline = diffusers.WanPipeline.from_pretrained(job.spec.model.source)
    pipeline.transformer.bfloat16().float()
    pipeline.save_pretrained(tmp_path / "rounded")
    rounded = job.elsewhere("rounded").but(model={"source": str(tmp_path / "rounded")})
    assert job.run().json(paths.RESULT)["loss"] != rounded.run().json(paths.RESULT)["loss"]


@pytest.mark.parametrize(
    ("precision", "first", "then"),
    quick_only([("bf16", (2, 3), (2, 3)), ("fp32", (2, 3), (1, 2))], [("fp32", (2, 3), (1, 2))]),
)
def test_full_weights_resume(job_for, precision, first, then):
    def on(nodes, stage):
        train = FULL | {
            "precision": precision,
            "steps": 4,
            "zero": {"stage": stage},
            "optimizer": {"epsilon": 1e-3},
        }
        return job_for("Wan 2.1").but(train=train, compute={"nodes": nodes})

    sizes = [each["size"] for each in on(*first).but(train={"steps": 2}).run().json(manifest_key(2))["files"]]
    assert sizes == pytest.approx([sum(sizes) / 2] * 2, rel=0.1), "no rank holds all of the state"
    ours, theirs = (
        as_the_card_says(job.run())[0].transformer for job in (on(*then), on(*first).elsewhere("straight"))
    )
    torch.testing.assert_close(
        ours.state_dict(), theirs.state_dict(), atol=0 if first == then else 1e-5, rtol=0
    )
    listed = {each["path"] for each in on(*then).json(f"{paths.FINAL_EXPORT}/{paths.MANIFEST}")["files"]}
    assert len(list(on(*then).output.list(paths.FINAL_EXPORT))) == len(listed) + 1, "earlier shards are gone"


def test_only_the_chosen_modules_are_trained(job_for):
    job = job_for("ModelScope").but(
        train=FULL | {"modules": ["down_blocks.0.attentions", "conv_o*"], "steps": 1}
    )
    assert "'down_blocks.9', which is part of no" in job.but(train={"modules": ["down_blocks.9"]}).refusal()
    after = as_the_card_says(job.but(train={"optimizer": {"weightDecay": 1}}).run())[0].unet.state_dict()
    before = diffusers.UNet3DConditionModel.from_pretrained(
        job.spec.model.source, subfolder="unet"
    ).state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if name.startswith(("down_blocks.0.attentions.", "conv_out."))}


def test_rank_and_targets_shape_the_export(job):
    weights = job.but(train={"lora": {"rank": 5, "targets": ["0.attn1.to_k"]}}).run().weights()
    assert {name: tuple(tensor.shape) for name, tensor in weights.items()} == {
        "transformer.transformer_blocks.0.attn1.to_k.lora_A.weight": (5, 64),
        "transformer.transformer_blocks.0.attn1.to_k.lora_B.weight": (64, 5),
    }


def test_epochs_count_passes_over_the_clips(job):
    job = job.but(train={"steps": None, "epochs": 3, "globalBatchSize": 1}).run()
    result = job.json(paths.RESULT)
    assert [result[key] for key in ("formatVersion", "step", "latentsEncoded", "textsEncoded")] == [
        1,
        6,
        2,
        2,
    ]


@pytest.mark.parametrize(("stage", "steps", "last"), [(0, 100, 21), (2, 100, 21), (3, 6, 6)])
def test_a_diverging_run_stops(job, stage, steps, last):
    job = job.but(train={"learningRate": 1e30, "steps": steps, "zero": {"stage": stage}})
    outcome = job.attempt()
    assert outcome.verdict is Verdict.REFUSED
    assert f"not finite in steps 2 to {last}; lower train.learningRate" in outcome.message
    assert not list(job.output.list(paths.FINAL_EXPORT))


@pytest.mark.parametrize("steps", [3, 100])
def test_weights_whose_held_out_loss_is_not_finite_are_neither_saved_nor_exported(job, steps):
    job = job.but(train={"steps": 2}, checkpoints={"everySteps": 1, "keepLast": 1}).run()
    outcome = job.but(train={"learningRate": 1e30, "steps": steps}).attempt()
    assert (outcome.verdict, "held-out loss is not finite at step 3" in outcome.message) == (
        Verdict.REFUSED,
        True,
    )
    assert (committed_steps(job.output), job.json(f"{paths.FINAL_EXPORT}/{paths.MANIFEST}")["step"]) == (
        [2],
        2,
    )


def test_a_skipped_update_does_not_cost_a_checkpoint_that_is_kept_for_good(job):
    # So strong an adapter has gradients that overflow fp16 until the loss scale has come down.
    train = {"precision": "fp16", "lora": {"alpha": 24000}, "learningRate": 1e-7, "steps": 12}
    job = job.but(train=train, checkpoints={"keepEvery": 2}).run()
    assert job.json(manifest_key(2))["updates"] == 0
    assert committed_steps(job.output) == [2, 4, 6, 8, 10, 12]


def test_an_examples_weight_multiplies_its_loss_and_its_gradient(job):
    job = job.but(train={"steps": 1})
    weighted = job.elsewhere("weighted").prepare()
    with as_parquet([replace(each, weight=0.25) for each in weighted.examples()]) as file:
        weighted.output.upload(paths.EXAMPLE_LIST, file)
    ours, usual = (each.run().json(paths.RESULT) for each in (weighted, job))
    assert [ours[name] / usual[name] for name in ("loss", "gradientNorm")] == pytest.approx([0.25, 0.25])
