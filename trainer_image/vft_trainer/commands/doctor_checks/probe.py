"""Runs checks in processes of their own, since a bad GPU hangs or aborts whichever process touches it.

python -m vft_trainer.commands.doctor_checks.probe MODULE ARGUMENTS_JSON CHECKS_FILE
"""

import importlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from vft.common import pod_environment
from vft.common.formatting import duration
from vft_trainer.commands.doctor_checks.check import Check, failed
from vft_trainer.supervisor.environment import with_library_defaults
from vft_trainer.supervisor.parent_death import end_with_parent

SECONDS_FOR_A_DEVICE = 180


def probe(
    name: str,
    module: str,
    arguments: Mapping[str, object],
    *,
    remedy: str,
    seconds: float = SECONDS_FOR_A_DEVICE,
    environments: Sequence[Mapping[str, str]] = ({},),
) -> list[Check]:
    """What `checks(**arguments)` of that module yields, in a process for each environment.

    If one of them crashes, or has not ended in time, a failed check of this `name` follows.
    """
    with tempfile.TemporaryDirectory(prefix="vft-") as folder:
        found = Path(folder, "checks.jsonl")
        log = Path(folder, "log")
        found.touch()
        command = [sys.executable, "-P", "-m", __name__, module, json.dumps(arguments), str(found)]
        shared = with_library_defaults(cores=max(pod_environment.cpu_count() // len(environments), 1))
        with log.open("ab") as sink:
            processes = [
                subprocess.Popen(command, env={**shared, **own}, stdout=sink, stderr=sink)
                for own in environments
            ]
        problem = _wait_for(processes, seconds, log)
        checks = [Check.model_validate_json(line) for line in found.read_bytes().splitlines()]
    return [*checks, failed(name, f"{problem}; {remedy}")] if problem else checks


def last_error(log: Path) -> str:
    """The last error that a log names, or else its last line."""
    lines = [line.strip() for line in log.read_text(errors="replace").splitlines() if line.strip()]
    errors = [line for line in lines if "error: " in line.lower() or "NCCL WARN" in line]
    return (errors or lines or ["it left no message"])[-1][:400]


def _wait_for(processes: list[subprocess.Popen[bytes]], seconds: float, log: Path) -> str | None:
    deadline = time.monotonic() + seconds
    try:
        while True:
            codes = [process.poll() for process in processes]
            if any(codes):
                return f"it crashed ({last_error(log)})"
            if None not in codes:
                return None
            if time.monotonic() > deadline:
                return f"it did not end within {duration(seconds)}"
            time.sleep(0.05)
    finally:
        for process in processes:
            process.kill()  # Not awaited: one that is stuck in the driver may never end.


if __name__ == "__main__":
    end_with_parent()
    module_name, arguments_json, checks_file = sys.argv[1:]
    checks = importlib.import_module(f"{__package__}.{module_name}").checks
    for check in checks(**json.loads(arguments_json)):
        with Path(checks_file).open("a", encoding="utf-8") as file:
            print(check.model_dump_json(), file=file)
