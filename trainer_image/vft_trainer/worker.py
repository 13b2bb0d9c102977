"""One process of a stage. Whatever happens in it ends as an outcome in the supervisor's mailbox."""

import faulthandler
import importlib
import logging
import os
import signal
import sys
from pathlib import Path

from vft import stages
from vft.errors import ExplainedError
from vft.logs import log_to_stderr
from vft.stages import Outcome, Task, Verdict
from vft_trainer.diagnose import diagnose
from vft_trainer.pod import Pod
from vft_trainer.supervisor.lifeline import end_with_parent

log = logging.getLogger(__name__)


def attempt(pod: Pod) -> Outcome:
    try:
        plan = importlib.import_module(f"vft_trainer.stages.{pod.task.stage}").run(pod)
    except Exception as error:
        outcome = diagnose(error, pod.task, rank=os.environ.get("RANK"))
        if not isinstance(error, ExplainedError) and outcome.verdict is not Verdict.DESERTED:
            log.exception("The stage crashed")
        return outcome
    return Outcome(verdict=Verdict.COMPLETE, plan=plan)


def main(task_file: Path) -> None:
    end_with_parent()
    faulthandler.register(signal.SIGUSR1)
    task = Task.model_validate_json(task_file.read_bytes())
    pod = Pod(task, int(os.environ[stages.INDEX_VARIABLE]), worker=int(os.environ.get("LOCAL_RANK", 0)))
    log_to_stderr(f"{task.stage}[{os.environ.get('RANK', pod.index)}] ")
    faulthandler.enable(pod.mailbox.fatal_log(pod.worker).open("w"))
    pod.mailbox.check_in(pod.worker)
    pod.mailbox.post_outcome(pod.worker, attempt(pod))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
