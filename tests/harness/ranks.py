"""Ranks that stay alive and run the real train stage for one request after another.

Starting a rank costs ten times what a test's few steps do. The tests of `vft run` start theirs for real.
"""

import os
import pkgutil
import subprocess
import sys

import torch

from tests.harness.commands import warm_start
from tests.harness.tools import ROOT
from vft.common.logs import log_to_stderr
from vft.launch.machine import free_port
from vft.protocol.stages import Outcome, StageRequest, first_cause
from vft_trainer.stages.gpu import device_of
from vft_trainer.stages.pod import Pod
from vft_trainer.stages.worker import run_stage


class Ranks:
    def __init__(self, size):
        env = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "LOCAL_RANK": "0"}
        env |= {"WORLD_SIZE": str(size), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} | warm_start()
        self.processes = [
            subprocess.Popen(
                [sys.executable, "-m", "tests.harness.ranks"],
                env=env | {"RANK": str(rank)},
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank in range(size)
        ]

    def train(self, request, method_of):
        method = f"{method_of.__module__}:{method_of.__name__}"
        for process in self.processes:
            print(method, request.model_dump_json(), file=process.stdin, flush=True)
        return first_cause(Outcome.model_validate_json(p.stdout.readline()) for p in self.processes)

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()


if __name__ == "__main__":
    from vft_trainer.runtime import torchrun
    from vft_trainer.stages import train

    rank = int(os.environ["RANK"])
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    log_to_stderr(f"rank {rank} ")
    store = torchrun.listen_on_loopback(int(os.environ["MASTER_PORT"])) if rank == 0 else None
    # The gang is joined once: each process group has polling threads, which add up to a busy machine.
    join_gang, gangs = train.join_gang, {}

    def join_once(device, compute):
        if compute.degree not in gangs:
            gangs[compute.degree] = join_gang(device, compute)
        return gangs[compute.degree]

    train.join_gang = join_once
    linear = torch.nn.functional.linear
    for line in sys.stdin:
        torch.nn.functional.linear = linear  # ZeRO-3 leaves its own in place, which rounds differently.
        method, _, text = line.partition(" ")
        train.method_of = pkgutil.resolve_name(method)
        request = StageRequest.model_validate_json(text)
        # A node's several ranks pretend to have their GPUs.
        several = (request.spec.compute.gpus_per_node or 1) > 1
        train.device_of = (lambda _: torch.device("cpu")) if several else device_of
        index, worker = divmod(rank, request.spec.compute.gpus_per_node or 1)
        os.environ["LOCAL_RANK"] = str(worker)
        print(run_stage(Pod(request, index, worker=worker)).model_dump_json(), file=answers, flush=True)
