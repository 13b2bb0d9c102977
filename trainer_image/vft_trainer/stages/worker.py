"""One process of a stage. Whatever happens in it ends as an outcome in the supervisor's mailbox."""

import faulthandler
import importlib
import logging
import os
import signal
import sys
from pathlib import Path

from vft import scratch, stages
from vft.errors import ExplainedError
from vft.logs import log_to_stderr
from vft.stages import Outcome, StageRequest, Verdict
from vft_trainer.stages.pod import Pod
from vft_trainer.supervisor.diagnose import diagnose
from vft_trainer.supervisor.mailbox import Mailbox
from vft_trainer.supervisor.parent_death import end_with_parent

log = logging.getLogger(__name__)


def run_stage(pod: Pod) -> Outcome:
    try:
        plan = importlib.import_module(f"vft_trainer.stages.{pod.request.stage}").run(pod)
    except Exception as error:
        outcome = diagnose(error, pod.request, rank=os.environ.get("RANK"))
        is_explained = isinstance(error, ExplainedError) or scratch.is_full(error)
        if not is_explained and outcome.verdict is not Verdict.PEER_LOST:
            log.exception("The stage crashed")
        return outcome
    return Outcome(verdict=Verdict.COMPLETE, plan=plan)


def main(request_file: Path) -> None:
    end_with_parent()
    faulthandler.register(signal.SIGUSR1)
    request = StageRequest.model_validate_json(request_file.read_bytes())
    index = int(os.environ[stages.INDEX_VARIABLE])
    worker = int(os.environ.get("LOCAL_RANK", 0))
    log_to_stderr(f"{request.stage}[{os.environ.get('RANK', index)}] ")
    mailbox = Mailbox.of(request, index)
    try:
        pod = Pod(request, index, worker=worker)
        faulthandler.enable(mailbox.fatal_log(worker).open("w"))
        mailbox.register(worker)
    except OSError as error:
        mailbox.post_outcome(worker, diagnose(error, request, rank=os.environ.get("RANK")))
    else:
        mailbox.post_outcome(worker, run_stage(pod))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
