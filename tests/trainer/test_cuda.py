"""`vft run` on a real GPU, against the same job on the CPU."""

import pytest
import torch

from tests.harness.jobs import vft
from tests.harness.toys import ONE_OF_EACH
from vft import history, layout, runfiles

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


@pytest.mark.parametrize(
    ("name", "train"),
    [
        *((name, {"zero": {"stage": 0}}) for name in ONE_OF_EACH),
        ("CogVideoX 1.5", {"zero": {"stage": 2, "offload": "optimizer"}, "recompute": "exceptAttention"}),
        ("Wan 2.1", {"zero": {"stage": 3}, "recompute": "offload", "mode": "full", "lora": None}),
    ],
    ids=str,
)
def test_a_gpu_trains_as_the_cpu_does_with_no_fast_path_stepping_aside(job_for, tmp_path, name, train):
    on_cpu = job_for(name).but(train=train | {"learningRate": 1e-3}).run()
    on_gpu = on_cpu.elsewhere("gpu").but(
        compute={"gpusPerNode": 1},
        storage={"cache": str(tmp_path / "gpu-cache")},
        train={"precision": "bf16"},
        validation={"prompts": [{"text": "a red disc"}], "rendering": {"steps": 2}},
    )
    done = vft("run", on_gpu.file())
    assert (done.returncode, "Warning:" in done.stderr) == (0, False), done.stderr
    ours, theirs = (history.load_metrics(job.output)[1:] for job in (on_gpu, on_cpu))
    assert [step.loss for step in ours] == pytest.approx([step.loss for step in theirs], rel=0.05)
    assert runfiles.committed(on_gpu.output, layout.SAMPLES) == [0, 6]
