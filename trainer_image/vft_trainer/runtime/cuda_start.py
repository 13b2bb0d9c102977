"""Starts CUDA, and tells a node on which it cannot start from a cause that all nodes share.

The texts are those of torch 2.13.
"""

import contextlib
import re
from collections.abc import Iterator

import torch

from vft.common.cuda_errors import proves_a_bad_gpu
from vft.common.errors import CudaStartError, UserError
from vft.common.formatting import counted

_OLD_DRIVER = re.compile(r"The NVIDIA driver on your system is too old( \(found version \d+\))?")


@contextlib.contextmanager
def starting_cuda(wanted: int) -> Iterator[None]:
    """Starts CUDA with at least so many GPUs, and explains a failure of that or of the block.

    A GPU that is busy or full fails only once it is chosen, so the block should do that.
    """
    asked = f"this stage asked for {counted(wanted, 'GPU')}"
    try:
        torch.cuda.init()  # It raises the reason of which is_available() only warns, and only once.
        if (seen := torch.cuda.device_count()) < wanted:
            raise CudaStartError(f"{asked} and sees {seen}; check the node's driver and device plugin")
        yield
    except AssertionError as error:
        raise UserError(
            f"{asked} and sees 0 ({error}); install torch's CUDA build,"
            " or set compute.gpusPerNode: 0 to train on the CPU"
        ) from error
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        reason = str(error).strip().partition("\n")[0]
        if proves_a_bad_gpu(reason):
            raise
        if too_old := _OLD_DRIVER.search(reason):
            raise UserError(
                f"{asked}, and CUDA cannot start: {too_old[0]};"
                " update the driver, or use a torch that was built for an older CUDA"
            ) from error
        raise CudaStartError(f"{asked}, and CUDA cannot start: {reason}") from error
