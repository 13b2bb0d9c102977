"""Released models at full size, without their weights."""

import math

import pytest

from tests.harness.released import RELEASED, planned, released_family, resolved
from tests.harness.specs import spec_with
from tests.harness.tiers import quick_only
from tests.harness.tools import ROOT
from vft.common.errors import UserError
from vft.protocol.job_file import load_manifest
from vft.spec import Bucket, Spec
from vft.spec.train import Zero
from vft_trainer.cache.scheme import is_tiled
from vft_trainer.families import FAMILIES
from vft_trainer.planning.estimates import encoder_operations
from vft_trainer.planning.lora_size import refuse_too_large_a_lora
from vft_trainer.planning.memory_fit import MemoryFit
from vft_trainer.planning.remedies import memory_warning
from vft_trainer.runtime.hardware import peak_operations

COG, COG_15, LTX = "zai-org/CogVideoX-5b", "zai-org/CogVideoX1.5-5B", "Lightricks/LTX-Video"
WAN, A14B, TI2V = (f"Wan-AI/Wan{name}-Diffusers" for name in ("2.1-T2V-14B", "2.2-I2V-A14B", "2.2-TI2V-5B"))
EXAMPLES = sorted(ROOT.glob("examples/*.yaml"))


def bucket(text):
    return Bucket(**dict(zip(("frames", "height", "width"), map(int, text.split("x")), strict=True)))


@pytest.mark.parametrize(
    ("source", "changes", "native", "fps", "tokens"),
    [
        (COG, {}, "49x480x720", 8, 17_550),
        (COG_15, {}, "81x768x1360", 16, 44_880),
        (COG_15, {"sample_height": 300, "sample_width": 300}, "81x768x1360", 16, 44_880),
        (LTX, {}, "161x512x704", 25, 7_392),
        (WAN, {}, "81x480x832", 16, 32_760),
        (TI2V, {}, "121x704x1280", 24, 27_280),
        ("Lightricks/LTX-2", {}, "121x512x768", 24, 6_144),
        ("hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_t2v", {}, "121x480x848", 24, 49_290),
        ("Qwen/Qwen-Image", {}, "1x1024x1024", 1, 4_096),
    ],
)
def test_the_default_is_the_native_clip(source, changes, native, fps, tokens):
    family = released_family(source, **changes)
    usual = family.limits.defaults
    assert (str(usual.bucket), usual.fps, family.geometry.tokens(usual.bucket)) == (native, fps, tokens)
    assert (family.limits.nearest_bucket(usual.bucket), family.limits.warning(usual.bucket)) == (
        usual.bucket,
        None,
    )


@pytest.mark.parametrize(
    ("source", "task", "asked", "nearest"),
    [
        (COG, None, "1x16x16", "1x16x16"),
        (COG, None, "48x485x1", "49x480x16"),
        (COG, None, "22x720x480", "25x720x480"),
        (f"{COG}-I2V", None, "25x480x720", "49x480x720"),
        (COG_15, None, "81x1360x768", "81x768x768"),
        (f"{COG_15}-I2V", None, "81x1360x768", "81x1360x768"),
        (LTX, None, "100x500x700", "97x512x704"),
        (LTX, "imageToVideo", "1x512x704", "9x512x704"),
        (WAN, None, "80x720x1280", "81x720x1280"),
        (TI2V, None, "81x720x1280", "81x704x1280"),
        ("Qwen/Qwen-Image", None, "9x1000x1024", "1x992x1024"),
    ],
)
def test_the_nearest_bucket(source, task, asked, nearest):
    assert str(released_family(source, task).limits.nearest_bucket(bucket(asked))) == nearest


def test_cogvideox_15_warns_below_768():
    assert released_family(COG_15).limits.warning(bucket("81x480x720")) == "a short side of 768"


def test_an_expert_must_be_chosen_and_gets_its_own_noise_levels():
    with pytest.raises(UserError, match=r"set model\.expert"):
        released_family(A14B)
    levels = [released_family(A14B, expert=name).noise.levels for name in ("highNoise", "lowNoise")]
    assert levels == [(0.9, 1), (0, 0.9)]


def test_a_picture_models_shift_grows_with_the_tokens_up_to_a_cap():
    family = released_family("meituan-longcat/LongCat-Image-Dev")
    shifts = [math.log(family.noise.shift(bucket(f"1x{side}x{side}"))) for side in (256, 1024, 2048)]
    assert shifts == pytest.approx([0.5, 1.15, 1.15])


@pytest.mark.parametrize(
    ("source", "clip", "shift"),
    [
        (LTX, "25x512x512", math.exp(0.95)),
        (LTX, "161x512x704", math.exp(3.23)),
        (f"{LTX}-0.9.5", "121x512x512", math.exp(2.05)),
        (f"{LTX}-0.9.5", "801x512x512", math.exp(3.517)),
        (WAN, "81x480x832", 3),
        (TI2V, "121x704x1280", 5),
        ("Wan-AI/Wan2.1-I2V-14B-720P-Diffusers", "81x720x1280", 5),
    ],
)
def test_the_shift_is_the_makers(source, clip, shift):
    assert released_family(source).noise.shift(bucket(clip)) == pytest.approx(shift, rel=1e-3)


def test_only_a_bucket_that_would_not_fit_is_tiled():
    family, spec = resolved(
        Spec.model_validate(spec_with(model={"source": COG_15}, compute={"gpusPerNode": 8}))
    )
    assert [is_tiled(family.vae, spec.data, bucket(each)) for each in ("81x768x1360", "81x1440x2560")] == [
        False,
        True,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "most"), [(WAN, 271), ("hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_t2v", 189)]
)
def test_a_lora_is_refused_if_its_file_for_comfyui_could_not_be_written(source, most):
    family, spec = resolved(
        Spec.model_validate(spec_with(model={"source": source}, compute={"gpusPerNode": 8}))
    )
    with pytest.raises(UserError, match=f"lower train.lora.rank to {most},"):
        refuse_too_large_a_lora(family, spec.train.lora.but(rank=most + 1), parameters=10**9)


def test_every_family_has_an_example():
    models = [load_manifest(path).spec.model for path in EXAMPLES]
    assert {type(released_family(each.source, each.task, each.expert)) for each in models} == set(FAMILIES)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    quick_only(EXAMPLES, [ROOT / "examples/wan-2.1-14b-720p-lora-32-gpus.yaml"]),
    ids=lambda path: path.stem,
)
def test_an_example_fits_its_card_with_15_percent_to_spare(path):
    fit = planned(load_manifest(path).spec)
    spec, train = fit.spec, fit.spec.train
    assert all(fit.family.limits.nearest_bucket(each) == each for each in spec.data.buckets)
    assert spec.compute.degree == (8 if "720p" in path.stem else 1)
    assert (train.recompute, memory_warning(fit)) == ("auto", None)
    if spec.compute.gpu_type == "H100":
        assert (train.zero.offload, fit.memory(train.but(recompute="all")).total <= 0.85 * 80e9) == (
            "none",
            True,
        )
    adapter = fit.model.trained if train.mode == "lora" else 0
    denoisers = len(fit.family.experts) * RELEASED[spec.model.source].parameters
    text_encoder = 4_762_310_656 if train.text_encoder else 0
    assert fit.model.parameters - adapter == denoisers + text_encoder


@pytest.mark.slow
def test_the_operation_counts_give_the_known_floors_of_cogvideox_15():
    """In seconds at the 798 TFLOP/s that an H100 reaches."""
    written = spec_with(model={"source": COG_15}, train={"lora": {"rank": 128}}, compute={"gpusPerNode": 8})
    family, spec = resolved(Spec.model_validate(written))
    assert MemoryFit(family, spec).model.training_operations / 798e12 == pytest.approx(5.0, rel=0.03)
    assert encoder_operations(family.vae, spec.data.buckets[0]) / 798e12 == pytest.approx(0.93, rel=0.03)


@pytest.mark.slow
def test_a_job_that_will_not_fit_is_told_what_would():
    train = {"mode": "full", "zero": {"stage": 2, "offload": "none"}}
    written = spec_with(model={"source": WAN}, train=train, compute={"contextParallel": 1})
    fit = planned(Spec.model_validate(written))
    assert "it would fit with train.zero.stage: 3 or" in memory_warning(fit)
    assert fit.choose_zero(Zero()).to_dict() == {"stage": 3, "offload": "none"}


@pytest.mark.parametrize(
    ("name", "peak"),
    [
        ("NVIDIA H100 80GB HBM3", 989e12),
        ("NVIDIA H100 PCIe", 756e12),
        ("NVIDIA B200", 2250e12),
        ("NVIDIA GB200", 2500e12),
        ("NVIDIA A100-SXM4-40GB", 312e12),
        ("NVIDIA GeForce RTX 4090", 165e12),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
        ("NVIDIA RTX A6000", 155e12),
        ("CPU", None),
    ],
)
def test_a_gpus_peak_is_known_by_its_name(name, peak):
    assert peak_operations(name) == peak
