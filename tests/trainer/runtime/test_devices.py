"""The cores and the GPU of a process."""

import subprocess
import sys
import textwrap

import pytest
import torch

from vft.protocol.stages import Stage


def test_a_helper_thread_leaves_the_main_threads_cores_alone():
    lines = """
        import torch
        from vft.common.prefetch import prefetched
        from vft_trainer.runtime.devices import use_one_thread
        torch.set_num_threads(3)
        torch.get_num_threads()
        print(*prefetched(lambda _: torch.get_num_threads(), [0], ahead=1, initializer=use_one_thread))
        print(torch.get_num_threads())
    """
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(lines)]).split() == [b"1", b"3"]


@pytest.mark.parametrize("stage", [Stage.ENCODE, Stage.TRAIN])
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_stage_that_asked_for_gpus_never_runs_on_the_cpu(job, stage):
    job = job.but(compute={"gpusPerNode": 1}).run(until=Stage.ENCODE)
    assert "asked for 1 GPU and sees 0" in job.refusal(stage)
