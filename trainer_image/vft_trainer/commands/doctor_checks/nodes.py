"""The nodes between which the fabric is checked, and the wait for all of them to exist."""

import socket
import time

from vft.common.errors import UserError
from vft.common.formatting import counted, duration
from vft.common.records import Record
from vft_trainer.commands.doctor_checks.check import Check, failed, passed, skipped

NAME = "nodes"

_SECONDS_BETWEEN_LOOKUPS = 1


class Nodes(Record):
    """The options of `vft doctor` that concern the fabric."""

    hosts: tuple[str, ...] = ()
    rank: int | None = None
    """This node's place among the hosts."""
    port: int = 29500
    """The port at which the first host listens for the others."""
    wait_seconds: float = 300
    needs_rdma: bool = False
    min_gigabytes_per_second: float | None = None

    def own_rank(self) -> int:
        """Raises unless the options name several nodes, and this one among them."""
        if len(self.hosts) < 2:
            raise UserError("a check of the fabric takes at least two nodes; give --node once for each")
        if self.rank is None or self.rank not in range(len(self.hosts)):
            raise UserError(
                f"--node-rank must be this machine's place among the nodes, from 0 to {len(self.hosts) - 1}"
            )
        return self.rank


def wait_for(nodes: Nodes) -> Check:
    """A pod's name gets an address once it has a node, so a name without one means that no node was free."""
    own_host = nodes.hosts[nodes.own_rank()]
    deadline = time.monotonic() + nodes.wait_seconds
    while absent := [host for host in nodes.hosts if not _has_address(host)]:
        if time.monotonic() >= deadline:
            waited = f"after {duration(nodes.wait_seconds)}"
            if own_host in absent:
                return failed(NAME, f"this node's own name, {own_host}, has no address {waited}; check DNS")
            return skipped(
                NAME,
                f"{', '.join(absent)} has no address {waited}, so the fabric is not checked; a pool with"
                " another node needs it free, and the image pulled, within that time",
            )
        time.sleep(_SECONDS_BETWEEN_LOOKUPS)
    return passed(NAME, f"this is node {nodes.rank} of {counted(len(nodes.hosts), 'node')}")


def _has_address(host: str) -> bool:
    try:
        socket.getaddrinfo(host, None)
    except socket.gaierror:
        return False
    except UnicodeError:
        raise UserError(f"--node takes a host name or an address, and {host!r} is neither") from None
    return True
