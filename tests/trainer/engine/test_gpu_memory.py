"""How a GPU's memory is used, on the pretend device. It knows sizes, and nothing of speed or of kernels."""

import contextlib

import pytest
import torch

from tests.harness.blank_steps import take_steps
from tests.harness.commands import in_new_process, vft
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.released import planned, released_family
from tests.harness.specs import spec_with
from tests.harness.tools import ROOT
from vft.protocol.job_file import load_manifest
from vft.spec import Spec
from vft.spec.resolved import resolve
from vft_trainer.engine.recompute_plan import recomputed_operations
from vft_trainer.planning.memory_fit import MemoryFit
from vft_trainer.planning.needs import training_host_bytes
from vft_trainer.planning.resolve import family_defaults
from vft_trainer.runtime.devices import claim_gpu
from vft_trainer.runtime.hardware import GPUS, allocator_bytes, headroom_bytes

pytestmark = pytest.mark.slow

WAN = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"


def shallow(source, layers=2, **changes):
    """A released model at its real width."""
    family = released_family(source, num_layers=layers)
    changes["train"] = {"compile": "never", "zero": {"stage": 0}} | changes.get("train", {})
    spec = Spec.model_validate(spec_with(model={"source": source}, compute={"gpusPerNode": 2}, **changes))
    return family, resolve(spec, family_defaults(spec, family.limits.defaults))


@pytest.mark.release
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.stem)
def test_an_example_fits_its_card_as_vft_check_predicts(path):
    fit = planned(load_manifest(path).spec)
    family, spec = fit.family, fit.spec.but(train=fit.spec.train.but(compile="never"))
    steps = take_steps(family, spec, [fit.bucket], card_bytes=GPUS[spec.compute.gpu_type].memory)
    memory = fit.memory(spec.train, plan=steps.plan)
    estimate = memory.total - memory.runtime
    print(f"{path.stem}: {steps.chosen}, peak {steps.most_allocated / 1e9:.1f} GB")
    print(f"  estimate {estimate / 1e9:.1f} GB: {memory}; predicted {fit.recompute(spec.train)}")
    assert fit.recompute(spec.train).level == steps.chosen["recompute"]
    assert estimate == pytest.approx(steps.most_allocated, rel=0.1)


@pytest.mark.release
@pytest.mark.parametrize(
    "name",
    ["style-on-character-lora", "preservation-lora", "guided-target-lora", "preference-lora", "distillation"],
)
def test_a_method_does_the_arithmetic_that_its_hours_are_worked_out_from(name):
    fit = planned(load_manifest(ROOT / f"examples/wan-2.1-14b-{name}.yaml").spec)
    family, spec = fit.family, fit.spec.but(train=fit.spec.train.but(compile="never"))
    steps = take_steps(family, spec, [fit.bucket], count=True, card_bytes=GPUS["H100"].memory)
    examples = spec.train.global_batch_size * spec.compute.degree // spec.compute.ranks
    estimate = examples * (
        fit.model.training_operations + recomputed_operations(fit.model, fit.recompute(spec.train))
    )
    print(f"{name}: {estimate / 1e15:.2f} petaoperations estimated, {steps.operations / 1e15:.2f} run")
    assert estimate == pytest.approx(steps.operations, rel=0.05)


def test_mixed_buckets_reserve_little_more_than_they_use():
    buckets = [{"frames": frames, "height": 480, "width": 832} for frames in (49, 65, 81)]
    family, spec = shallow(WAN, layers=1, data={"buckets": buckets}, train={"recompute": "none"})
    fixed_segments = {"PYTORCH_ALLOC_CONF": "expandable_segments:False"}
    ours, theirs = (take_steps(family, spec, spec.data.buckets, env=env) for env in ({}, fixed_segments))
    assert ours.most_reserved < 1.01 * ours.most_allocated
    assert theirs.most_reserved > 1.3 * theirs.most_allocated


def free_once_torch_has_all_it_can_get():
    device, held = claim_gpu(0), []
    with contextlib.suppress(torch.OutOfMemoryError):
        while True:
            held.append(torch.empty(20 << 20, dtype=torch.uint8, device=device))
    return torch.cuda.mem_get_info()[0]


@pytest.mark.parametrize(("card", "free"), [(85e9, 6.2e9), (16e9, 1.9e9)])
def test_torch_never_takes_the_memory_that_is_kept_for_nccl(card, free):
    env = Machine(card_bytes=int(card)).environment()
    assert in_new_process(free_once_torch_has_all_it_can_get, env=env) == pytest.approx(free, rel=0.02)


CARDS = [(17, "exceptAttention"), (12.4, "all"), (10.8, "offload")]


@pytest.mark.parametrize(("gigabytes", "level"), CARDS)
@pytest.mark.release
def test_auto_spends_the_room_of_a_small_card_as_predicted(gigabytes, level):
    family, spec = shallow(WAN, layers=16)
    card = int(gigabytes * 1e9)
    steps = take_steps(family, spec, spec.data.buckets, card_bytes=card)
    predicted = MemoryFit(family, spec, card).recompute(spec.train)
    assert steps.plan.level == predicted.level == level
    assert 0 < steps.plan.faster_blocks == pytest.approx(predicted.faster_blocks, abs=4)
    assert steps.most_allocated <= allocator_bytes(card) - 2 * headroom_bytes(card)


def test_offload_moves_each_blocks_input_off_the_gpu():
    peaks = {}
    for level in ("all", "offload"):
        family, spec = shallow(WAN, layers=6, train={"recompute": level})
        peaks[level] = take_steps(family, spec, spec.data.buckets).most_allocated
    one_input = 2 * 1536 * family.geometry.tokens(spec.data.buckets[0])
    assert peaks["all"] - peaks["offload"] > 3 * one_input


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_zero_0_does_not_wait_for_the_gpu_once_for_each_tensor(precision):
    family, spec = shallow(WAN, train={"precision": precision, "recompute": "none"})
    assert take_steps(family, spec, spec.data.buckets).host_reads <= 4  # 32 tensors are trained.


def test_offload_pins_what_is_counted_though_the_blocks_share_a_large_input():
    """With a first frame, Wan 5B gives every block the same timestep embedding, of twelve states' size."""
    model = {"source": "Wan-AI/Wan2.2-TI2V-5B-Diffusers", "task": "imageToVideo"}
    train = {"compile": "never", "recompute": "offload"}
    written = spec_with(model=model, compute={"gpusPerNode": 1}, train=train)
    fit = planned(Spec.model_validate(written), num_layers=4)
    steps = take_steps(fit.family, fit.spec, [fit.bucket])
    counted = training_host_bytes(fit) - training_host_bytes(
        fit.with_train(fit.spec.train.but(recompute="all"))
    )
    assert steps.pinned_copies == pytest.approx(counted, rel=0.03)


@pytest.mark.release
def test_nccls_lack_of_memory_is_no_bad_node_and_its_warning_is_shown(job):
    job = job.but(compute={"gpusPerNode": 2}, train={"compile": "never"})
    done = vft("run", job.file(), env=Machine(nccl_bytes=10**12).environment())
    assert "NCCL WARN Cuda failure 2 'out of memory'" in done.stderr
    assert " ran out of GPU memory; set train.recompute: offload" in done.stderr.splitlines()[-1]
