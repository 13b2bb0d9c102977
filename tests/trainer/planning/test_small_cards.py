"""Cards of 12 to 48 GB: what is planned for them, and every stage at released size on the pretend device."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from tests.harness.blank_pipelines import blank_pipeline
from tests.harness.blank_steps import peak_of, take_steps
from tests.harness.commands import in_new_process
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.released import planned
from tests.harness.specs import spec_with
from tests.harness.tiers import quick_only
from vft.common.errors import UserError
from vft.runs.manifests import Recipe
from vft.spec import Spec
from vft.spec.train import Zero
from vft_trainer.data.example import Caption
from vft_trainer.encoding import encoders
from vft_trainer.engine.fast_paths.selector import FastPathSelector
from vft_trainer.planning.alternatives import fastest_settings
from vft_trainer.planning.efficiency import AT_BEST
from vft_trainer.planning.found_card import fit_to_card
from vft_trainer.planning.remedies import memory_warning
from vft_trainer.runtime.devices import claim_gpu
from vft_trainer.runtime.hardware import GPUS, Card
from vft_trainer.sampling import sampler
from vft_trainer.supervisor.environment import with_library_defaults

pytestmark = pytest.mark.slow

WAN, QWEN, MODELSCOPE = (
    "Wan-AI/Wan2.1-T2V-14B-Diffusers",
    "Qwen/Qwen-Image",
    "ali-vilab/text-to-video-ms-1.7b",
)
COG = "zai-org/CogVideoX1.5-5B"
PROMISED = [(MODELSCOPE, 12), (WAN, 24), (QWEN, 24)]
CARD_24 = Card("NVIDIA GeForce RTX 3090", GPUS["RTX-3090"].memory, multiplies_fp8=False)


def on_one(source, gpu_type="H100", **train):
    compute = {"gpusPerNode": 1, "gpuType": gpu_type}
    written = spec_with(model={"source": source}, compute=compute, train={"compile": "never"} | train)
    return planned(Spec.model_validate(written))


CARDS = [
    (WAN, "RTX-4090", {}, "all"),
    (MODELSCOPE, "RTX-3060", {}, "none"),
    (QWEN, "RTX-4080", {}, "all"),
    (QWEN, "RTX-5090", {"basePrecision": "int8", "lora": {"rank": 16}}, "none"),
    (WAN, "RTX-A6000", {"basePrecision": "fp8"}, "none"),
]


@pytest.mark.parametrize(("source", "gpu_type", "train", "offload"), quick_only(CARDS, CARDS[:2]))
def test_weights_are_streamed_only_where_they_must_be(source, gpu_type, train, offload):
    fit = on_one(source, gpu_type, **train)
    assert (fit.spec.train.zero.offload, memory_warning(fit)) == (offload, None)


@pytest.mark.release
def test_check_names_the_fastest_settings_and_marks_those_that_change_the_result():
    fit = on_one(QWEN, "RTX-5090", recompute="offload", lora={"rank": 16})
    same, changed = fastest_settings(fit, AT_BEST)
    assert same.line().startswith("Fastest   train.zero: {stage: 3, offload: all}, train.recompute: auto (1.")
    assert changed.fields[:2] == ["train.basePrecision: int8", "train.zero: {stage: 0, offload: none}"]
    assert (changed.speedup > same.speedup > 1, changed.line().endswith("changes the result)")) == (
        True,
        True,
    )


def test_a_bucket_that_the_vae_cannot_encode_whole_is_named_before_the_run():
    assert "encoding 81x768x1360 may take 38.5 GB" in memory_warning(on_one(COG, "RTX-4090"))


@pytest.mark.release
def test_a_run_that_finds_a_smaller_card_changes_only_what_was_left_open():
    fit = on_one(QWEN)
    fitted = fit_to_card(fit.family, fit.spec, Zero(), CARD_24)
    assert (fit.spec.train.zero.stage, fitted.train.zero.to_dict()) == (0, {"stage": 3, "offload": "all"})
    assert fitted.but(train=fitted.train.but(zero=fit.spec.train.zero)) == fit.spec
    with pytest.raises(
        UserError, match=r"of its NVIDIA GeForce RTX 3090; it would fit with train.zero: {stage: 3, off"
    ):
        fit_to_card(fit.family, fit.spec, Zero(stage=0), CARD_24)


@pytest.mark.release
def test_it_refuses_rather_than_change_the_result():
    fit = on_one(WAN, precision="fp32", lora={"rank": 16})
    with pytest.raises(UserError, match=r"it would fit with all of train.precision: bf16, "):
        fit_to_card(fit.family, fit.spec, Zero(), replace(CARD_24, memory=20 * 10**9))
    fit = on_one(MODELSCOPE, basePrecision="fp8", fp8Matmul=True)
    with pytest.raises(UserError, match="RTX 3090 cannot multiply in fp8"):
        fit_to_card(fit.family, fit.spec, Zero(), CARD_24)
    assert fit_to_card(fit.family, fit.spec, Zero(), replace(CARD_24, multiplies_fp8=True)) == fit.spec


@pytest.mark.release
@pytest.mark.much_memory
@pytest.mark.parametrize(("source", "gigabytes"), PROMISED)
def test_a_run_planned_for_an_h100_trains_on_the_card_that_it_finds(source, gigabytes):
    fit, card = on_one(source), replace(CARD_24, memory=gigabytes * 10**9)
    spec = fit_to_card(fit.family, fit.spec, Zero(), card)
    steps = take_steps(fit.family, spec, [fit.bucket], card_bytes=card.memory)
    print(
        f"{source}: {steps.chosen['zero']}, {steps.chosen['recompute']}, {steps.most_allocated / 1e9:.1f} GB"
    )
    assert steps.most_reserved <= card.memory - 2.5e9


def peaks_of_encoding_and_sampling(family, spec):
    def blank(_, folders, dtypes, device, loaded=None):
        return blank_pipeline(family, dtypes).to(device)

    device, data, bucket = claim_gpu(0), spec.data, spec.data.buckets[0]
    stage = encoders.Encoders(family, spec, None, FastPathSelector(device), None)

    def encode_clips():
        vae = blank(None, None, {"vae": encoders.DTYPES[data.vae_precision]}, device).vae
        family.vae.encode(
            vae, stage._on_device([np.zeros((*bucket.shape, 3), np.uint8)] * stage.batch_size(bucket))
        )

    def sample():
        settings = {"precision": "bf16", "vae_precision": data.vae_precision, "text_tokens": data.text_tokens}
        recipe = Recipe(model=spec.model, bucket=bucket, fps=data.fps, **settings)
        pipeline = sampler.Sampler(family, lambda _: Path("absent"), recipe, None, device).pipeline
        pipeline(
            "a",
            num_inference_steps=1,
            output_type="pt",
            **family.export.call_settings(bucket, data.fps, data.text_tokens),
        )

    with (
        mock.patch.object(encoders, "assemble", blank),
        mock.patch.object(sampler, "assemble", blank),
        torch.no_grad(),
    ):
        captions = [(Caption("a " * data.text_tokens, str(number)), None) for number in range(6)]
        return [peak_of(each) for each in (lambda: list(stage.texts(captions, None)), encode_clips, sample)]


@pytest.mark.release
@pytest.mark.parametrize(("source", "gigabytes"), PROMISED)
def test_that_card_encodes_and_samples_too(source, gigabytes):
    fit, machine = on_one(source), Machine(card_bytes=gigabytes * 10**9, most_computed=1 << 16)
    env = with_library_defaults(cores=1) | machine.environment()
    peaks = in_new_process(peaks_of_encoding_and_sampling, fit.family, fit.spec, env=env)
    print(f"{source}: captions, clips and a sample take {[round(each / 1e9, 1) for each in peaks]} GB")
    assert all(0.5e9 < each < machine.card_bytes - 2.5e9 for each in peaks)
