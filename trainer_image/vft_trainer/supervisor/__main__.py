"""python -m vft_trainer.supervisor TASK_FILE OUTCOME_FILE"""

import logging
import os
import signal
import sys
import textwrap
import threading
from pathlib import Path

from vft import stages
from vft.logs import log_to_stderr
from vft.stages import Task, Verdict
from vft_trainer.supervisor import endpoint
from vft_trainer.supervisor.launch import launch
from vft_trainer.supervisor.lifeline import end_with_parent
from vft_trainer.supervisor.mailbox import Mailbox
from vft_trainer.supervisor.watch import Watch

log = logging.getLogger(__name__)

_MESSAGE_CHARACTERS = 800
"""At four bytes each, the outcome still fits a termination message."""


def main(task_file: Path, outcome_file: Path) -> int:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    end_with_parent(signal.SIGTERM)
    task = Task.model_validate_json(task_file.read_bytes())
    index = int(os.environ[stages.INDEX_VARIABLE])
    log_to_stderr(f"{task.stage}[{index}] ")
    mailbox = Mailbox(task.scratch / f"pod-{index}" / "mailbox")
    if task.progress_port:
        endpoint.serve(mailbox, task.stage, host=os.environ[stages.ADDRESS_VARIABLE], port=task.progress_port)

    outcome = Watch(task, index, launch(task, task_file, index), mailbox).until_the_end(stop)

    message = textwrap.shorten(outcome.message, _MESSAGE_CHARACTERS)
    outcome = outcome.but(message=message, progress=mailbox.progress())
    outcome_file.write_text(outcome.model_dump_json(exclude_none=True), encoding="utf-8")
    if outcome.verdict is not Verdict.COMPLETE:
        log.error("%s: %s", outcome.verdict, message)
    return outcome.verdict.exit_code


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
