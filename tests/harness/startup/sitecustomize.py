"""Python imports this at the start of every process that has this folder on its path. It must stay light."""

import importlib.util
import os
import sys

_MODULE, *_ARGUMENTS = sys.orig_argv[sys.orig_argv.index("-m") + 1 :] if "-m" in sys.orig_argv else [""]
# These import torch. Supervisors and decoders do not.
_HEAVY = (
    "vft_trainer.runtime.torchrun",
    "vft_trainer.commands.doctor_checks.probe",
    "vft_trainer.stages.worker",
    # As earlier releases name them.
    "vft_trainer.commands",
    "vft_trainer.agent",
    "vft_trainer.worker",
    "tests.harness.call",
    "tests.harness.ranks",
)
_HEAVY_COMMANDS = {"init", "check", "prepare", "sample", "score", "merge", "demo", "doctor"}


def _is_heavy():
    if _MODULE == "vft" and _HEAVY_COMMANDS.intersection(_ARGUMENTS[:1]):
        # A release without the client replaces its process with `vft_trainer.commands`.
        return importlib.util.find_spec("vft.client") is not None
    return _MODULE in _HEAVY


if (address := os.environ.get("VFT_TEST_FORK_SERVER")) and _is_heavy():
    import fork_client

    fork_client.run_remotely(address, ends_with_parent=_MODULE.startswith("vft"))
