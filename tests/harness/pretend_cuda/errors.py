"""CUDA's errors, as the CUDA build of torch 2.13 words them when the driver returns their codes."""

import os
import resource

import torch

OUT_OF_MEMORY, OLD_DRIVER, BUSY, NO_DEVICE, ECC, CONTAINED = 2, 35, 46, 100, 214, 226
ILLEGAL_ADDRESS, STACK, NOT_READY = 700, 714, 802

_ERRORS = {
    OUT_OF_MEMORY: ("cudaErrorMemoryAllocation", "out of memory"),
    BUSY: ("cudaErrorDevicesUnavailable", "CUDA-capable device(s) is/are busy or unavailable"),
    ECC: ("cudaErrorECCUncorrectable", "uncorrectable ECC error encountered"),
    CONTAINED: ("cudaErrorContained", "Invalid access of peer GPU memory over nvlink or a hardware error"),
    ILLEGAL_ADDRESS: ("cudaErrorIllegalAddress", "an illegal memory access was encountered"),
    STACK: ("cudaErrorHardwareStackError", "hardware stack error"),
}
WHILE_COUNTING_GPUS = {
    OLD_DRIVER: "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU"
    " driver by downloading and installing a new version from the URL: http://www.nvidia.com/Download/index.aspx",
    NO_DEVICE: "No CUDA GPUs are available",
    NOT_READY: "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling"
    " NumCudaDevices() that might have already set an error? Error 802: system not yet initialized",
}
"""Any other error of a start comes only when a GPU is chosen."""


def accelerator_error(code):
    name, text = _ERRORS[code]
    error = torch.AcceleratorError(
        f"CUDA error: {text}\n"
        f"Search for `{name}' in https://docs.nvidia.com/cuda/cuda-runtime-api/group__CUDART__TYPES.html"
        " for more information.\n"
        "For more detailed error information, run with CUDA_LOG_FILE=stderr\n"
    )
    error.error_code = code
    return error


def watchdogs_last_words(error, rank=0):
    """What NCCL's watchdog logs, and what the C++ runtime adds when the watchdog throws it again."""
    frames = "".join(
        f"frame #{n}: <unknown function> + 0xc4e9 (0x7fc7d2f934e9 in libc10.so)\n" for n in range(9)
    )
    text = (
        f"[PG ID 0 PG GUID 0(default_pg) Rank {rank}] Process group watchdog thread terminated"
        f" with exception: {error}\n"
        f"Exception raised from query at CUDAEvent.h:111 (most recent call first):\n{frames}\n"
    )
    return (
        f"[rank{rank}]:[E1231 07:38:01.481809912 ProcessGroupNCCL.cpp:2174] {text}"
        f"terminate called after throwing an instance of 'c10::DistBackendError'\n  what():  {text}"
        f"Exception raised from run at ProcessGroupNCCL.cpp:2180 (most recent call first):\n{frames}\n"
    )


def abort_as_the_watchdog(code, rank):
    """Python never sees the error."""
    os.write(2, watchdogs_last_words(accelerator_error(code), rank).encode())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()
