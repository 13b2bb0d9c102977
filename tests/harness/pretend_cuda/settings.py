"""The pretend machine. It travels in the environment, so that every process of a run sees the same one."""

import functools
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

VARIABLE = "VFT_TEST_PRETEND_CUDA"


@dataclass(frozen=True)
class Machine:
    gpus: int = 2
    card: str = "Pretend H100"
    card_bytes: int = 85_000_000_000
    most_computed: int = 1 << 24
    """An operator with more values than this in a tensor gives results of the right shape, and no others."""
    has_peers: bool = True
    """If not, one process plays a rank of a gang of any size, and collectives move nothing."""
    slowness: dict[str, float] = field(default_factory=dict)
    """By "gpu N", "channels-last" or an attention kernel: how many times longer it takes on the clock."""
    miscalculates: list[str] = field(default_factory=list)
    """Of "gpu N" and the attention kernels."""
    nccl_bytes: int = 1_500_000_000
    """What NCCL takes, past torch's allocator, when it first needs its buffers."""
    start_error: int | None = None
    """CUDA's code for why it cannot start. errors.py has the codes."""
    sticky_errors: dict[str, int] = field(default_factory=dict)
    """By "gpu N": the code of an error during its first collective, for which NCCL's watchdog aborts."""
    most_pinned_bytes: int | None = None
    """Pinning a larger tensor fails."""

    def environment(self):
        tools = Path(__file__).with_name("bin")
        return {VARIABLE: json.dumps(asdict(self)), "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}

    def visible(self):
        """The machine's own number for each GPU that this process may use."""
        if (names := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
            return list(range(self.gpus))
        return [int(name.removeprefix("GPU-")) for name in names.split(",") if name]


def machine():
    """Read anew each time, since a forked process may have been given another."""
    return _parsed(os.environ[VARIABLE])


@functools.cache
def _parsed(text):
    return Machine(**json.loads(text))
