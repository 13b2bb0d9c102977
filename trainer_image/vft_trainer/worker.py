"""One process of a stage. Whatever happens in it ends as an outcome in the supervisor's mailbox."""

import faulthandler
import importlib
import logging
import os
import signal
import sys
from pathlib import Path

from vft import stages
from vft.errors import ExplainedError, Interrupted, Stale, UserError
from vft.logs import log_to_stderr
from vft.stages import Outcome, Task, Verdict
from vft_trainer.pod import Pod
from vft_trainer.supervisor.lifeline import end_with_parent

log = logging.getLogger(__name__)

_VERDICTS = {
    UserError: Verdict.REFUSED,
    Stale: Verdict.STALE,
    Interrupted: Verdict.INTERRUPTED,
    ExplainedError: Verdict.CRASHED,
}


def attempt(pod: Pod) -> Outcome:
    try:
        plan = importlib.import_module(f"vft_trainer.stages.{pod.task.stage}").run(pod)
    except Exception as error:
        for kind, verdict in _VERDICTS.items():
            if isinstance(error, kind):
                return Outcome(verdict=verdict, message=str(error))
        log.exception("The stage crashed")
        who = f"rank {os.environ['RANK']}: " if "RANK" in os.environ else ""
        return Outcome(verdict=Verdict.CRASHED, message=f"{who}{type(error).__name__}: {error}")
    return Outcome(verdict=Verdict.COMPLETE, plan=plan)


def main(task_file: Path) -> None:
    end_with_parent()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    task = Task.model_validate_json(task_file.read_bytes())
    pod = Pod(task, int(os.environ[stages.INDEX_VARIABLE]), worker=int(os.environ.get("LOCAL_RANK", 0)))
    log_to_stderr(f"{task.stage}[{os.environ.get('RANK', pod.index)}] ")
    pod.mailbox.check_in(pod.worker)
    pod.mailbox.post_outcome(pod.worker, attempt(pod))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
