"""Whether torch can use the GPUs that the machine has."""

import os
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from vft.common.formatting import counted, first_line
from vft.launch.local import visible_gpus
from vft_trainer.commands.doctor_checks.check import Check, failed, passed, skipped

NAME = "driver"
_IN_A_POD = "in a pod, check its GPU limit, its runtime class and the node's device plugin"


def checks(expected: int | None) -> Iterator[Check]:
    listed = len(visible_gpus())
    (version, smi_error) = _ask_nvidia_smi()
    is_hidden = "CUDA_VISIBLE_DEVICES" in os.environ and not listed
    if not expected and (is_hidden or not (listed or smi_error or Path("/dev/nvidiactl").exists())):
        yield skipped(NAME, "this machine shows no NVIDIA GPU")
        return
    # torch gives its reason no other way.
    with warnings.catch_warnings(record=True, action="always") as caught:
        usable = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if smi_error:
        yield failed(NAME, f"nvidia-smi says: {smi_error} Install or reload the NVIDIA driver.")
    elif listed and not usable and not torch.version.cuda:
        yield failed(NAME, f"torch {torch.__version__} has no CUDA; install a CUDA build of it")
    elif caught and not usable:
        reason = first_line(Warning(caught[0].message))
        yield failed(NAME, f"torch cannot start CUDA {torch.version.cuda} ({reason}); upgrade the driver")
    elif usable < (wanted := max(expected or listed, 1)):
        yield failed(NAME, f"there should be {counted(wanted, 'GPU')}, and torch sees {usable}; {_IN_A_POD}")
    else:
        software = f"driver {version}, torch {torch.__version__}, CUDA {torch.version.cuda}"
        yield passed(NAME, f"{counted(usable, 'GPU')}; {software}")


def _ask_nvidia_smi() -> tuple[str, str | None]:
    """The driver's version, and what is wrong with the driver."""
    if not shutil.which("nvidia-smi"):
        return "unknown", None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    line = (answer.stdout + answer.stderr).strip().partition("\n")[0]
    return ("unknown", line) if answer.returncode else (line, None)
