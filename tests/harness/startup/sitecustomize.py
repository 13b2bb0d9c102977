"""Python imports this at the start of every process that has this folder on its path. It must stay light."""

import os
import sys

_MODULE = sys.orig_argv[sys.orig_argv.index("-m") + 1] if "-m" in sys.orig_argv else ""
# These import torch. Supervisors, decoders and the `vft` command do not.
_HEAVY = (
    "vft_trainer.runtime.torchrun",
    "vft_trainer.commands",
    "vft_trainer.commands.doctor_checks.probe",
    "vft_trainer.stages.worker",
    # As release 0.1.0 names them.
    "vft_trainer.agent",
    "vft_trainer.worker",
    "tests.harness.call",
    "tests.harness.ranks",
)

if _MODULE in _HEAVY and (address := os.environ.get("VFT_TEST_FORK_SERVER")):
    import fork_client

    fork_client.run_remotely(address, ends_with_parent=_MODULE.startswith("vft_trainer."))
