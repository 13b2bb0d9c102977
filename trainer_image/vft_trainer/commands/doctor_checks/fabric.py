"""An all-reduce between the GPUs of several nodes, measured as a gang measures it. One rank of it."""

import os
import socket
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from vft.common.formatting import counted
from vft.protocol.stages import Network
from vft_trainer.commands.doctor_checks.check import Check, failed, passed
from vft_trainer.commands.doctor_checks.collective import sums_correctly
from vft_trainer.commands.doctor_checks.nodes import Nodes
from vft_trainer.engine import network
from vft_trainer.engine.gang import Gang
from vft_trainer.runtime.devices import claim_gpu

NAME = "fabric"
REMEDY = (
    "check that vft doctor runs on every node, that the nodes reach each other on all ports, and that"
    " NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME, if set, name the interface between them"
)

_NO_TIMEOUT = timedelta(days=1)
"""The doctor ends a check that hangs, and explains it better."""


def checks(nodes_json: str, gpus: int, scratch: str) -> Iterator[Check]:
    """The first rank of each node yields the verdict, which is the same on all."""
    nodes, local_rank = Nodes.model_validate_json(nodes_json), int(os.environ["LOCAL_RANK"])
    ranks_per_node = gpus or 1
    rank, size = nodes.own_rank() * ranks_per_node + local_rank, len(nodes.hosts) * ranks_per_node
    store = _rendezvous(nodes, is_server=rank == 0)
    store.set(f"gpus/{nodes.rank}", str(gpus))
    counts = [int(store.get(f"gpus/{node}")) for node in range(len(nodes.hosts))]
    if len(set(counts)) > 1:
        verdict = failed(
            NAME, f"the nodes have {counts} GPUs; choose as many on each with CUDA_VISIBLE_DEVICES"
        )
    else:
        nccl_log = Path(scratch, f"nccl-{local_rank}.log")
        os.environ.pop("NCCL_DEBUG", None)  # A pool's own logging would leave the transport unknown.
        network.capture_nccl_log(nccl_log)
        device, backend = (claim_gpu(local_rank), "nccl") if gpus else (torch.device("cpu"), "gloo")
        dist.init_process_group(backend, store=store, rank=rank, world_size=size)
        group = dist.new_group(backend="gloo")
        verdict = _all_reduce(Gang(rank, size, device, group, group), nodes, nccl_log)
        dist.destroy_process_group()
    if local_rank == 0:
        yield verdict


def judge(measured: Network, nodes: Nodes, members: str) -> Check:
    """Holds what was measured between the `members`, such as "16 GPUs", to the pool's demands."""
    found = f"all-reduce between {members} on {len(nodes.hosts)} nodes at {measured}"
    if nodes.needs_rdma and measured.is_tcp:
        remedy = "check the pod's RDMA devices, and that the image has the fabric's plugin for NCCL"
        return failed(NAME, f"{found}, which is TCP and not RDMA; {remedy}")
    floor = nodes.min_gigabytes_per_second
    if floor and measured.gigabytes_per_second < floor:
        remedy = "check the nodes' links, or lower health.minGigabytesPerSecond"
        return failed(NAME, f"{found}, and the floor is {floor:g} GB/s; {remedy}")
    return passed(NAME, found)


def _all_reduce(gang: Gang, nodes: Nodes, nccl_log: Path) -> Check:
    are_correct = gang.gather(sums_correctly(gang.device, gang.rank, gang.size))
    measured = network.measure(gang, nccl_log)
    slowest = min(gang.gather(measured.gigabytes_per_second))
    if not all(are_correct):
        wrong_rank = are_correct.index(False)
        return failed(
            NAME, f"rank {wrong_rank} got a wrong sum from an all-reduce; keep runs off these nodes"
        )
    members = counted(gang.size, "GPU" if gang.device.type == "cuda" else "CPU rank")
    return judge(measured.but(gigabytes_per_second=slowest), nodes, members)


def _rendezvous(nodes: Nodes, *, is_server: bool) -> TCPStore:
    """Left to itself, torch would listen on all of the first node's addresses, and not just the named one."""
    listener = None
    if is_server:
        family, _, _, _, address = socket.getaddrinfo(nodes.hosts[0], nodes.port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family).detach()
    return TCPStore(
        nodes.hosts[0],
        nodes.port,
        is_master=is_server,
        timeout=_NO_TIMEOUT,
        wait_for_workers=False,
        master_listen_fd=listener,
    )
