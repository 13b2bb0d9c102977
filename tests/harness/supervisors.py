"""A gang's supervisors as the operator would start them, each on a loopback address of its own."""

import contextlib
import os
import random
import socket
import subprocess
import sys

import psutil
import urllib3

from tests.harness.commands import warm_start
from vft.common import pod_environment
from vft.launch.machine import free_port
from vft.protocol.stages import Address, Outcome, Progress, Stage
from vft_trainer.supervisor.mailbox import Mailbox


def _first_of_free_ports(count=8):
    """Each restart meets at the next port. Those that the kernel hands out may be any connection's."""
    for first in random.SystemRandom().sample(range(20_000, 29_000, count), 100):
        with contextlib.suppress(OSError):
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
            return first
    raise AssertionError("no ports are free")


class Supervisors:
    def __init__(self, job, *, is_warm=True, env=None, **details):
        hosts = tuple(f"127.0.0.{index + 1}" for index in range(job.spec.compute.nodes))
        meeting = Address(host=hosts[0], port=_first_of_free_ports())
        usual = {"pods": len(hosts), "peers": hosts, "progress_port": free_port(), "rendezvous": meeting}
        self.request = request = job.request(Stage.TRAIN, **usual | details)
        (file := request.scratch / "task.json").write_text(request.model_dump_json())
        env = (
            os.environ
            | {"GLOO_SOCKET_IFNAME": "lo", pod_environment.CPUS_VARIABLE: "1"}
            | (warm_start(env) if is_warm else {})
        )
        self.processes = [
            subprocess.Popen(
                [sys.executable, "-m", "vft_trainer.supervisor", file, request.scratch / f"outcome-{index}"],
                env=env
                | {pod_environment.INDEX_VARIABLE: str(index), pod_environment.ADDRESS_VARIABLE: host},
            )
            for index, host in enumerate(hosts)
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for index, process in enumerate(self.processes):
            with contextlib.suppress(KeyError, psutil.NoSuchProcess):
                if process.poll() is None:
                    self.rank(index).kill()
            process.kill()
            process.wait()

    def get(self, path):
        return urllib3.request("GET", f"http://127.0.0.1:{self.request.progress_port}/{path}", retries=False)

    def progress(self):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            if (answer := self.get("progress")).status == 200:
                return Progress.model_validate_json(answer.data)
        return Progress(done=0, total=0)

    def rank(self, index):
        return psutil.Process(Mailbox.of(self.request, index).pids()[0])

    def outcomes(self):
        for process in self.processes:
            process.wait(120)
        files = (self.request.scratch / f"outcome-{index}" for index in range(len(self.processes)))
        return [Outcome.model_validate_json(file.read_bytes()) for file in files]
