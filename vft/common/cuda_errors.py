"""What the text of a CUDA error says about the GPU on which it happened."""

import re

_OF_THE_HARDWARE = re.compile("uncorrectable (ECC|NVLink) error|fallen off the bus|GPU is lost")
_OF_THE_HARDWARE_OR_A_BUG = re.compile("hardware stack error|over nvlink or a hardware error")
"""Errors 714 and 226. CUDA's driver_types.h lists a stack overflow and an invalid access among the causes."""


def proves_a_bad_gpu(text: str) -> bool:
    """Whether the text names an error that no program can cause."""
    return bool(_OF_THE_HARDWARE.search(text))


def may_be_a_bug_or_a_bad_gpu(text: str) -> bool:
    """Whether the text names an error that a program can cause as well as a GPU."""
    return bool(_OF_THE_HARDWARE_OR_A_BUG.search(text))
