"""The gang's network."""

import pytest

from vft_trainer.engine.network import nccl_transport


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
