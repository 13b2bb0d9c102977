"""Whether a process may lock the memory that NCCL registers with an RDMA device."""

import mmap
import resource
from pathlib import Path

from vft.common.formatting import counted
from vft_trainer.commands.doctor_checks.check import Check, failed, passed, skipped

NAME = "locked memory"

_MIB = 1 << 20
_ENOUGH_BYTES = 4096 * _MIB
"""NCCL's manual asks for no limit. This leaves room for its buffers, of megabytes a channel and peer."""
_MAP_LOCKED = 0x2000
_PROT_NONE = 0
_REMEDY = (
    "on a cluster, set LimitMEMLOCK=infinity in the systemd unit of the node's container runtime and"
    " restart it; with Docker, pass --ulimit memlock=-1; elsewhere, set memlock to unlimited in"
    " /etc/security/limits.conf"
)


def check(device_folder: Path = Path("/dev/infiniband"), enough_bytes: int = _ENOUGH_BYTES) -> Check:
    devices = list(device_folder.glob("uverbs*"))
    if not devices:
        return skipped(NAME, f"only RDMA needs it, and {device_folder} has no device")
    found, wanted = counted(len(devices), "RDMA device"), f"{enough_bytes / _MIB:,g} MiB"
    if _may_lock(enough_bytes):
        return passed(NAME, f"a process may lock at least {wanted} for {found}")
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    problem = f"a process may lock only {limit / _MIB:,g} MiB, and NCCL should have {wanted} for {found}"
    return failed(NAME, f"{problem}; {_REMEDY}")


def _may_lock(size: int) -> bool:
    """Asks the kernel, which waives the limit for some processes. A mapping without access is not filled."""
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _MAP_LOCKED, prot=_PROT_NONE).close()
    except (BlockingIOError, PermissionError):  # The second is for a limit of zero.
        return False
    return True
