"""ZeRO-3 with compiled blocks, and what one of its ranks holds."""

import os
import subprocess

import pytest
import torch

from tests.harness.blank_steps import take_steps
from tests.harness.commands import VFT
from tests.harness.released import planned
from tests.harness.specs import spec_with
from vft.runs import paths
from vft.spec import Spec

pytestmark = pytest.mark.slow

REVEALING = {"steps": 3, "optimizer": {"epsilon": 1e-2}, "zero": {"stage": 3}}
FULL = {"mode": "full", "lora": None}


def small_wan_on_eight_ranks(**train):
    """Ten blocks at their real width, on so few tokens that the weights are most of the memory."""
    written = spec_with(
        model={"source": "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"},
        data={"buckets": [{"frames": 1, "height": 128, "width": 128}], "textTokens": 64},
        train={"compile": "never", "zero": {"stage": 3}} | train,
    )
    return planned(Spec.model_validate(written), num_layers=10)


CASES = [
    ("never", {}),
    ("always", {}),
    ("always", {"basePrecision": "int8"}),
    ("always", {"basePrecision": "fp8", "fp8Matmul": True}),
    ("always", {"recompute": "exceptAttention"}),
    ("always", {"recompute": "all"}),
]


@pytest.mark.parametrize(("compiled", "train"), CASES, ids=str)
@pytest.mark.release
def test_no_blocks_weights_wait_for_the_backward_pass(compiled, train):
    fit = small_wan_on_eight_ranks(compile=compiled, lora={"rank": 4}, **{"recompute": "none"} | train)
    steps = take_steps(fit.family, fit.spec, [fit.bucket] * 3)
    assert steps.chosen["compilation"] == {"never": "off", "always": "blocks"}[compiled]
    assert (steps.graphs, steps.graph_breaks) == (compiled == "always", 0)
    assert steps.most_allocated < 0.8 * fit.model.weights


@pytest.mark.parametrize("stage", [0, 2, 3])
@pytest.mark.release
def test_a_save_copies_a_ranks_share_and_takes_nothing_of_the_gpu(stage):
    fit = small_wan_on_eight_ranks(**FULL, zero={"stage": stage}, recompute="none")
    steps = take_steps(fit.family, fit.spec, [])
    assert (steps.copied_to_save, steps.allocated_to_save) == (
        pytest.approx(12 * fit.model.trained / 8, rel=0.05),
        0,
    )


@pytest.mark.release
@pytest.mark.parametrize(
    ("name", "train", "degree"),
    [
        ("Wan 2.1", {"recompute": "exceptAttention", "basePrecision": "int8"}, 1),
        ("CogVideoX 1.5", {"recompute": "none", "zero": {"offload": "all"}}, 1),
        ("LTX", {"recompute": "all"}, 2),
    ],
    ids=str,
)
def test_compiled_blocks_give_the_plain_weights(job_for, name, train, degree):
    job = job_for(name).but(train=REVEALING).but(train=train, compute={"nodes": 2, "contextParallel": degree})
    compiled = job.elsewhere("compiled").but(train={"compile": "always"}).run()
    assert compiled.json(paths.RUN)["fastPaths"]["compilation"] == "blocks"
    torch.testing.assert_close(compiled.weights(), job.run().weights(), atol=1e-6, rtol=0)


@pytest.mark.release
def test_without_a_compiler_the_ranks_fall_back_together(job, tmp_path):
    job = job.but(train=REVEALING, compute={"nodes": 2}).run()
    tried = job.elsewhere("tried").but(train={"compile": "always"})
    # In new processes, since torch reads CXX as it is imported.
    env = os.environ | {"CXX": "false", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "kernels")}
    done = subprocess.run([*VFT, "run", tried.file()], env=env, capture_output=True, text=True)
    assert "compilation: not using blocks, because it failed (InductorError" in done.stderr
    torch.testing.assert_close(tried.weights(), job.weights(), atol=1e-6, rtol=0)
