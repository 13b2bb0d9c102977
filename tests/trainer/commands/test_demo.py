"""`vft demo` shares the cores. tests/packaging runs it to its end."""

import contextlib
import logging
import os

import psutil
import pytest
import torch

from tests.harness.commands import VFT
from tests.harness.processes import eventually
from vft.common import pod_environment
from vft_trainer.commands import demo
from vft_trainer.commands.toy.clips import moving_shapes


def test_the_first_step_takes_one_thread_and_shows_its_progress(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(demo, "_VAE_STEPS", 2)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with caplog.at_level(logging.INFO, "vft_trainer"):
            demo._prepare(tmp_path, moving_shapes())
        assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(before)
    assert "2/2 steps of the VAE" in caplog.text


@pytest.mark.slow
@pytest.mark.release
def test_the_ranks_of_two_pods_divide_the_cores(job, tmp_path):
    file = job.but(compute={"nodes": 2}).prepare().file()
    settings = file.read_text().partition('"spec":')[2].removesuffix("}")
    header = "apiVersion: videofinetune.dev/v1alpha1\nkind: VideoFinetune\nmetadata:\n  name: demo\n"
    file.write_text(f"{header}spec: {settings}\n")
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    process = psutil.Popen([*VFT, "demo", tmp_path], env=env | {pod_environment.CPUS_VARIABLE: "4"})

    def threads_of_a_rank():
        with contextlib.suppress(psutil.NoSuchProcess):
            environments = (child.environ() for child in process.children(recursive=True))
            return next((each["OMP_NUM_THREADS"] for each in environments if "RANK" in each), None)

    try:
        assert eventually(threads_of_a_rank, seconds=200) == "2"
    finally:
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
