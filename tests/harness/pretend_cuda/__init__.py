"""A device that torch takes for "cuda", and that computes on the CPU. docs/development.md says what it shows.

    settings.py      what a test chooses: the cards, and their faults
    device.cpp       the device type and its memory, as torch's C++ knows them
    native.py        builds and loads that
    operators.py     runs each operator on the CPU, or only for its shapes
    attention.py     chooses among the attention kernels as torch does
    cudnn.py         cuDNN's attention, with its plans and its faults
    runtime.py       the functions of torch.cuda
    collectives.py   NCCL, played by gloo
    errors.py        CUDA's errors, in torch's words
    optimizer.py     the 8-bit kernel of bitsandbytes
    compiler.py      torch.compile, without Triton

It leans on torch's internals throughout, and was checked against torch 2.13.
"""

import importlib


def install():
    """Must come before torch is imported, and cannot be undone."""
    for part in (
        "native",
        "operators",
        "attention",
        "cudnn",
        "optimizer",
        "runtime",
        "collectives",
        "compiler",
    ):
        importlib.import_module(f"{__name__}.{part}").install()
