"""`vft doctor`: runs the checks in turn, and reports each as it ends."""

import contextlib
import itertools
import math
import os
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vft.launch.local import visible_gpus
from vft.spec import Spec
from vft_trainer.commands.doctor_checks import collective, driver, fabric, gpu, locked_memory, store, training
from vft_trainer.commands.doctor_checks.check import Check, skipped
from vft_trainer.commands.doctor_checks.nodes import Nodes, wait_for
from vft_trainer.commands.doctor_checks.probe import SECONDS_FOR_A_DEVICE, probe

_SECONDS_FOR_THE_FAST_PATHS = 1200


@dataclass(frozen=True)
class Diagnosis:
    checks: list[Check]
    measured: str
    """The value for `vft check --measured`. It is empty if no speed was measured."""


def run(
    spec: Spec | None, folder: Path, gpus: int | None, nodes: Nodes | None, on_check: Callable[[Check], None]
) -> Diagnosis:
    """Checks the store of any spec, whose relative paths start at `folder`, and then the hardware."""
    checks = []
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        hardware = check_fabric(nodes, gpus, Path(scratch)) if nodes else _machine(gpus, Path(scratch))
        for check in itertools.chain(_store(spec, folder), hardware):
            checks.append(check)
            on_check(check)
    return Diagnosis(checks, slowest_speeds(checks))


def slowest_speeds(checks: Sequence[Check]) -> str:
    """The value for `vft check --measured`. A gang is as fast as its slowest GPU."""
    names = sorted({name for check in checks for name in check.speeds})
    slowest = {name: min(check.speeds.get(name, math.inf) for check in checks) for name in names}
    return ",".join(f"{name}={value:.4g}" for name, value in slowest.items())


def _store(spec: Spec | None, folder: Path) -> list[Check]:
    if spec is None:
        return [skipped("store", "name a job file to check its store")]
    with contextlib.chdir(folder):
        return list(store.checks(spec))


def _machine(expected: int | None, scratch: Path) -> Iterator[Check]:
    """The machine's checks. After the GPUs' own, they use those that passed, or the CPU if there are none."""
    healthy = yield from check_gpus(expected)
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(healthy)
    yield from check_collective(len(healthy), scratch)
    yield locked_memory.check()
    arguments = {"on_gpu": bool(healthy)}
    remedy = "set train.compile: never if it was compiling"
    yield from probe(
        "fast paths", "fast_paths", arguments, seconds=_SECONDS_FOR_THE_FAST_PATHS, remedy=remedy
    )
    yield from training.checks(scratch, len(healthy))


def check_fabric(nodes: Nodes, expected: int | None, scratch: Path) -> Iterator[Check]:
    """This node's part in a check between several, after the checks of its own that would explain a fault."""
    yield (found := wait_for(nodes))
    if found.result != "passed":
        return
    own_checks = [*check_gpus(expected), locked_memory.check()]
    yield from own_checks
    if any(check.result == "failed" for check in own_checks):
        yield skipped(fabric.NAME, "this node has failed a check of its own")
        return
    has_gpus = any(check.name == driver.NAME and check.result == "passed" for check in own_checks)
    gpus = len(visible_gpus()) if has_gpus else 0
    yield from probe(
        fabric.NAME,
        "fabric",
        {"nodes_json": nodes.model_dump_json(), "gpus": gpus, "scratch": str(scratch)},
        seconds=nodes.wait_seconds + SECONDS_FOR_A_DEVICE,
        remedy=fabric.REMEDY,
        environments=[{"LOCAL_RANK": str(rank)} for rank in range(gpus or 1)],
    )


def check_gpus(expected: int | None) -> Generator[Check, None, list[str]]:
    found = [skipped(driver.NAME, "--gpus is 0")]
    if expected != 0:
        arguments = {"expected": expected}
        found = probe(driver.NAME, "driver", arguments, remedy=gpu.REMEDY)
    yield from found
    if found[-1].result != "passed":
        yield skipped(
            "gpu", "there is none to use, so the other checks run on the CPU, without NCCL or cuDNN"
        )
        return []
    healthy = []
    for index, name in enumerate(visible_gpus()):
        found = probe(f"gpu {index}", "gpu", {"index": index}, remedy=gpu.REMEDY)
        yield from found
        if found[-1].result == "passed":
            healthy.append(name)
    return healthy


def check_collective(gpus: int, scratch: Path) -> list[Check]:
    if gpus == 1:
        return [skipped(collective.NAME, "it takes two GPUs")]
    ranks = gpus or 2
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return probe(
        collective.NAME,
        "collective",
        {"ranks": ranks, "on_gpus": bool(gpus), "rendezvous_file": str(scratch / "rendezvous")},
        remedy=collective.REMEDY,
        environments=[loopback | {"LOCAL_RANK": str(rank)} for rank in range(ranks)],
    )
