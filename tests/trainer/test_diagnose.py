import pytest
import torch

from vft.stages import Stage, Verdict
from vft_trainer.diagnose import diagnose
from vft_trainer.training.network import nccl_transport

FULL = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(
    ("error", "verdict", "words"),
    [
        (FULL, Verdict.REFUSED, "rank 9 ran out of GPU memory"),
        (
            RuntimeError("CUDA error: uncorrectable ECC error encountered"),
            Verdict.FAULTED,
            "rank 9: RuntimeError: CUDA",
        ),
        (
            RuntimeError("NCCL error in: ProcessGroupNCCL.cpp, unhandled system error"),
            Verdict.FAULTED,
            "NCCL",
        ),
        (
            RuntimeError("NCCL error: remote process exited or there was a network error"),
            Verdict.DESERTED,
            "contact",
        ),
        (RuntimeError("Connection closed by peer [127.0.0.1]:1"), Verdict.DESERTED, "contact"),
        (KeyError("x"), Verdict.CRASHED, "rank 9: KeyError: 'x'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_failures_are_told_apart(job, error, verdict, words):
    outcome = diagnose(error, job.task(Stage.TRAIN), rank="9")
    assert outcome.verdict is verdict
    assert words in outcome.message


def test_out_of_memory_names_only_remedies_that_are_left(job):
    def advice(**train):
        return diagnose(FULL, job.but(train=train).task(Stage.TRAIN), rank="0").message.partition("; ")[2]

    assert advice(recompute="none", microBatchSize=2).startswith(
        "set train.recompute: auto, or lower train.micro"
    )
    assert (
        advice(precision="bf16", recompute="offload", zero={"stage": 3, "offload": "all"})
        == "start a new run with a smaller bucket"
    )


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Using network IB"], ("IB", False)),
        (["NET/IB : No device found.", "Using network Socket"], ("Socket", True)),
        (
            ["NET/OFI Selected Provider is efa (found 32 nics)", "Using network Libfabric"],
            ("Libfabric (efa)", False),
        ),
        (
            ["NET/OFI Selected provider is tcp, fabric is x", "Using network Libfabric"],
            ("Libfabric (tcp)", True),
        ),
        ([], (None, False)),
    ],
)
def test_nccls_transport_is_read_from_its_log(lines, expected):
    assert nccl_transport("".join(f"host:1:1 [0] NCCL INFO {line}\n" for line in lines)) == expected
