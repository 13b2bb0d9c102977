"""One process of a stage. Whatever happens in it ends as an outcome in the supervisor's mailbox."""

import faulthandler
import gc
import importlib
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from vft.common import pod_environment, scratch
from vft.common.errors import ExplainedError
from vft.common.logs import log_to_stderr
from vft.protocol.stages import Outcome, Stage, StageRequest, Verdict
from vft_trainer.stages.pod import Pod
from vft_trainer.supervisor.diagnose import diagnose
from vft_trainer.supervisor.mailbox import Mailbox
from vft_trainer.supervisor.native_log import divert_native_stderr
from vft_trainer.supervisor.parent_death import end_with_parent

log = logging.getLogger(__name__)


def _import_stage(request: StageRequest) -> ModuleType:
    return importlib.import_module(f"vft_trainer.stages.{request.stage}")


def run_stage(pod: Pod, import_stage: Callable[[StageRequest], ModuleType] = _import_stage) -> Outcome:
    try:
        plan = import_stage(pod.request).run(pod)
    except Exception as error:
        outcome = diagnose(error, pod.request, pod=pod.index, rank=os.environ.get("RANK"))
        is_explained = isinstance(error, ExplainedError) or scratch.is_full(error)
        if not is_explained and outcome.verdict is not Verdict.PEER_LOST:
            log.exception("The stage crashed")
        return outcome
    return Outcome(verdict=Verdict.COMPLETE, plan=plan)


def import_sparingly(request: StageRequest) -> ModuleType:
    """Imports no more than the stage needs, and quickly, since a restarting gang's GPUs wait for it."""
    if request.stage is not Stage.TRAIN or request.spec.train.optimizer.name != "adamw8bit":
        # peft and diffusers would import it unasked, and with it the compiler: a second, and 50 MB.
        sys.modules.setdefault("bitsandbytes", None)  # type: ignore[arg-type]
    gc.disable()  # Imports make a million objects that all stay.
    try:
        return _import_stage(request)
    finally:
        gc.freeze()
        gc.enable()


def main(request_file: Path) -> None:
    end_with_parent()
    request = StageRequest.model_validate_json(request_file.read_bytes())
    index = int(os.environ[pod_environment.INDEX_VARIABLE])
    worker = int(os.environ.get("LOCAL_RANK", 0))
    mailbox = Mailbox.of(request, index)
    try:
        divert_native_stderr(mailbox.native_log(worker))  # First, since what follows holds on to stderr.
        faulthandler.register(signal.SIGUSR1)
        log_to_stderr(f"{request.stage}[{os.environ.get('RANK', index)}] ")
        pod = Pod(request, index, worker=worker)
        faulthandler.enable(mailbox.fatal_log(worker).open("w"))
        mailbox.register(worker)
    except OSError as error:
        mailbox.post_outcome(worker, diagnose(error, request, pod=index, rank=os.environ.get("RANK")))
    else:
        mailbox.post_outcome(worker, run_stage(pod, import_sparingly))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
