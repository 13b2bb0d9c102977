"""python -m vft_trainer.supervisor REQUEST_FILE OUTCOME_FILE"""

import logging
import os
import signal
import sys
import threading
from pathlib import Path

from pydantic import ValidationError

from vft.common import pod_environment, scratch
from vft.common.errors import unknown_settings
from vft.common.logs import log_to_stderr
from vft.protocol import stages
from vft.protocol.stages import Outcome, StageRequest, Verdict
from vft_trainer.supervisor.diagnose import diagnose
from vft_trainer.supervisor.log_keeper import LogKeeper
from vft_trainer.supervisor.output_tap import tapped
from vft_trainer.supervisor.parent_death import end_with_parent
from vft_trainer.supervisor.supervisor import Supervisor, shortened

log = logging.getLogger(__name__)

_MESSAGE_CHARACTERS = 600
"""At four bytes each, the outcome still fits a termination message."""


def main(request_file: Path, outcome_file: Path) -> int:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    end_with_parent(signal.SIGTERM)
    try:
        request = StageRequest.model_validate_json(request_file.read_bytes())
    except ValidationError as error:
        if not (unknown := unknown_settings(error)):
            raise
        return _report(stages.image_is_too_old(unknown), outcome_file).verdict.exit_code
    index = int(os.environ[pod_environment.INDEX_VARIABLE])
    log_to_stderr(f"{request.stage}[{index}] ")
    keeper = LogKeeper(request, index)
    with tapped(keeper.hold):
        keeper.start()
        try:
            outcome = Supervisor(request, request_file, index).run(
                stop, on_causing_restart=keeper.note_restart
            )
        except Exception as error:
            if not scratch.is_full(error):
                log.exception("The supervisor crashed")
            outcome = diagnose(error, request, pod=index, rank=None)
        outcome = _report(outcome, outcome_file)
    keeper.finish(outcome)
    return outcome.verdict.exit_code


def _report(outcome: Outcome, outcome_file: Path) -> Outcome:
    """Tells the launcher the outcome, and gives it as it was told."""
    outcome = outcome.but(message=shortened(outcome.message, _MESSAGE_CHARACTERS))
    scratch.write_in_place(outcome_file, outcome.model_dump_json(exclude_none=True))
    if outcome.verdict is not Verdict.COMPLETE:
        log.error("%s: %s", outcome.verdict, outcome.message)
    return outcome


if __name__ == "__main__":
    # The keeper's thread may be in a request, and Python's own shutdown would free what that is using.
    os._exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
