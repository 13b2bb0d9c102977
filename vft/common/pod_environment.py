"""The environment variables by which a launcher tells a pod its index, its cores and its address."""

import os

INDEX_VARIABLE = "JOB_COMPLETION_INDEX"
CPUS_VARIABLE = "VFT_CPUS"
ADDRESS_VARIABLE = "VFT_POD_IP"


def cpu_count() -> int:
    """The cores that this pod may use. The node may have many more."""
    return int(os.environ.get(CPUS_VARIABLE) or len(os.sched_getaffinity(0)))
