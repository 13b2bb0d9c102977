"""The estimate of a step's time, against figures worked out by hand."""

import pytest
import torch

from tests.harness.released import planned
from tests.harness.specs import spec_with
from vft.common.errors import UserError
from vft.spec import Spec
from vft_trainer.engine.recompute_plan import RecomputePlan, kept_bytes, recomputed_operations
from vft_trainer.planning.alternatives import on_gpus
from vft_trainer.planning.efficiency import Efficiency, MeasuredSpeeds, efficiencies
from vft_trainer.planning.needs import training_host_bytes
from vft_trainer.planning.step_time import step_time

pytestmark = pytest.mark.slow

AS_ON_THE_SHEET = Efficiency(arithmetic=1, node_link=1, host_link=1, network=1, host_updates_a_second=1e9)
STATE = 2 * 5120 * 32_760
"""The bytes of one block's input, in Wan 14B at 81x480x832."""


def two_blocks_of_wan(compute, **train):
    written = spec_with(model={"source": "Wan-AI/Wan2.1-T2V-14B-Diffusers"}, compute=compute, train=train)
    return planned(Spec.model_validate(written), num_layers=2)


def test_one_gpu_that_holds_everything_only_computes():
    fit = two_blocks_of_wan({"gpusPerNode": 1}, recompute="none")
    expected = {"arithmetic": fit.model.training_operations / 989e12, "collectives": 0, "offload": 0}
    assert step_time(fit, AS_ON_THE_SHEET).to_dict() == pytest.approx(expected)


def test_the_assumed_range_is_centred_on_a_third_of_the_peak():
    best, worst = efficiencies(two_blocks_of_wan({"gpusPerNode": 1}).spec, MeasuredSpeeds())
    assert (best.arithmetic + worst.arithmetic) / 2 == pytest.approx(0.33)


def test_measured_speeds_replace_the_assumed_ones():
    train = {"recompute": "offload", "zero": {"stage": 0}, "globalBatchSize": 2}
    fit = two_blocks_of_wan({"gpusPerNode": 2}, **train)
    best, worst = efficiencies(fit.spec, MeasuredSpeeds.parse("teraflops=98.9, nodeLink=9,hostLink=16"))
    on_the_sheet = step_time(fit, AS_ON_THE_SHEET).to_dict()
    slower = {name: seconds / on_the_sheet[name] for name, seconds in step_time(fit, best).to_dict().items()}
    assert slower == pytest.approx({"arithmetic": 10, "collectives": 50, "offload": 4})
    assert step_time(fit, worst).total == pytest.approx(1.25 * step_time(fit, best).total)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "''"),
        ("410", "'410'"),
        ("tflops=4", "'tflops'"),
        ("teraflops=4,1", "'1'"),
        ("nodeLink=0", "'nodeLink'"),
        ("hostLink=inf", "'hostLink'"),
    ],
)
def test_a_measurement_that_cannot_be_read_is_named(text, cause):
    with pytest.raises(UserError, match=f"--measured cannot use {cause}; "):
        MeasuredSpeeds.parse(text)


def test_fp32_is_multiplied_without_tensor_cores():
    fit = two_blocks_of_wan({"gpusPerNode": 1}, recompute="none", precision="fp32")
    assert torch.get_float32_matmul_precision() == "highest"
    assert step_time(fit, AS_ON_THE_SHEET).arithmetic == pytest.approx(fit.model.training_operations / 67e12)


def test_each_block_that_keeps_its_self_attention_is_spared_those_operations():
    model = two_blocks_of_wan({"gpusPerNode": 1}).model
    plans = RecomputePlan("all"), RecomputePlan("all", faster_blocks=1), RecomputePlan("exceptAttention")
    kept = [kept_bytes(model, plan) - kept_bytes(model, plans[0]) for plan in plans]
    spared = [recomputed_operations(model, plans[0]) - recomputed_operations(model, plan) for plan in plans]
    assert kept == [0, STATE, 2 * STATE]
    assert spared == [count * 4 * 5120 * 32_760**2 for count in range(3)]


def test_zero_3_gathers_the_weights_twice_for_each_micro_batch():
    fit = two_blocks_of_wan({"nodes": 2}, mode="full", zero={"stage": 3}, globalBatchSize=48)
    sent = 3 * (2 * 2 + 4) * fit.model.parameters * 15 / 16
    assert step_time(fit, AS_ON_THE_SHEET).collectives == pytest.approx(sent / (8 * 50e9), rel=0.05)


@pytest.mark.parametrize(("degree", "link"), [(8, 450e9), (16, 50e9)])
def test_a_shared_example_crosses_the_link_four_times_in_each_attention(degree, link):
    fit = two_blocks_of_wan({"nodes": 2, "contextParallel": degree}, recompute="none", lora={"rank": 1})
    sent = 2 * 2 * 4 * STATE / degree * (degree - 1) / degree
    assert step_time(fit, AS_ON_THE_SHEET).collectives == pytest.approx(sent / link, rel=0.08)


def test_offload_costs_time_and_host_memory():
    plain, offloaded = (
        two_blocks_of_wan({"gpusPerNode": 1}, lora={"rank": 1}, **train)
        for train in ({}, {"zero": {"offload": "all"}, "recompute": "offload"})
    )
    moved = plain.model.weights + 2 * STATE
    assert step_time(offloaded, AS_ON_THE_SHEET).offload == pytest.approx(2 * moved / 64e9, rel=0.05)
    assert training_host_bytes(offloaded) - training_host_bytes(plain) == pytest.approx(
        2 * plain.model.weights + 2 * STATE, rel=0.05
    )


def test_more_gpus_finish_the_same_batch_sooner_and_cost_more():
    fit = two_blocks_of_wan({"gpusPerNode": 1}, globalBatchSize=4)
    sizes = {gpus: on_gpus(fit, gpus) for gpus in (1, 8, 64)}
    assert [each.spec.compute.degree for each in sizes.values()] == [1, 2, 16]
    one, eight, many = (step_time(each, AS_ON_THE_SHEET).total for each in sizes.values())
    assert (one > eight > many, one < 8 * eight < 64 * many) == (True, True)
