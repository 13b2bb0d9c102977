"""`model.expert: both`."""

import diffusers
import pytest
import safetensors.torch
import torch

from tests.harness.commands import vft
from tests.harness.reference import as_the_card_says
from tests.harness.specs import ZERO_LAYOUTS
from tests.harness.tiers import quick_only
from vft.runs import paths

pytestmark = pytest.mark.slow

FILES = {"highNoise": "_high_noise", "lowNoise": "_low_noise"}


def lora(job, expert, stem="pytorch_lora_weights"):
    return safetensors.torch.load(job.output.read(f"{paths.FINAL_EXPORT}/{stem}{FILES[expert]}.safetensors"))


@pytest.fixture
def both(job_for):
    train = {"steps": 2, "globalBatchSize": 2, "optimizer": {"epsilon": 1e-2}}
    return job_for("Wan A14B I2V low").but(model={"expert": "both"}, train=train)


@pytest.mark.parametrize("zero", quick_only(ZERO_LAYOUTS, [{"stage": 2}]), ids=str)
def test_each_expert_ends_as_in_a_run_of_its_own(both, zero):
    both = both.but(train={"zero": zero}, compute={"nodes": 2}).run()
    for expert in FILES:
        alone = both.elsewhere(expert).but(model={"expert": expert}).run()
        torch.testing.assert_close(lora(both, expert), alone.weights(), atol=0, rtol=0)
        assert len(lora(both, expert, "comfyui_lora")) == len(alone.weights())
        assert alone.json(paths.RESULT)["latentsEncoded"] == 0


def test_both_go_on_from_a_checkpoint_on_other_ranks(both):
    whole = both.elsewhere("whole").but(train={"optimizer": {"name": "prodigy"}, "learningRate": 1}).run()
    both = both.but(train={"optimizer": {"name": "prodigy"}, "learningRate": 1})
    both.but(train={"steps": 1}).run()
    both.but(compute={"nodes": 2, "contextParallel": 2}, train={"zero": {"stage": 3}}).run()
    for expert in FILES:
        torch.testing.assert_close(lora(both, expert), lora(whole, expert), atol=1e-10, rtol=1e-3)


def test_the_card_a_merge_and_a_next_run_take_both_loras(both, tmp_path):
    export = both.run().output.url(paths.FINAL_EXPORT)
    assert (done := vft("merge", export, tmp_path / "merged")).returncode == 0, done.stderr
    pipeline, _ = as_the_card_says(both)
    for name in ("transformer", "transformer_2"):
        expected = getattr(pipeline, name)
        expected.fuse_lora()
        expected.unload_lora()
        merged = diffusers.WanTransformer3DModel.from_pretrained(tmp_path / "merged" / name)
        torch.testing.assert_close(merged.state_dict(), expected.state_dict())
    train = {"steps": 1, "learningRate": 1e-30, "lora": {"initial": export}}
    following = both.elsewhere("next").but(train=train).run()
    for expert in FILES:
        torch.testing.assert_close(lora(following, expert), lora(both, expert))


@pytest.mark.release
def test_a_sample_has_both_full_experts(job_for):
    validation = {"rendering": {"steps": 4}, "prompts": [{"text": "a disc"}]}
    train = {"steps": 1, "mode": "full", "lora": None}
    job = job_for("Wan A14B high").but(train=train, validation=validation, compute={"nodes": 2})
    jobs = [job.elsewhere(each).but(model={"expert": each}).run() for each in ("both", *FILES)]
    assert len({each.output.read(f"{paths.samples(1)}/000.mp4") for each in jobs}) == 3
