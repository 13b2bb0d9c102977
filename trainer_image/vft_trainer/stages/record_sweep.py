"""python -m vft_trainer.stages.record_sweep REQUEST_FILE OUTCOME_FILE

Writes sweep.json for the operator, which has no credentials. It is so short that it needs no supervisor.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

from vft.common.errors import ExplainedError, UserError
from vft.protocol.stages import Outcome, Verdict
from vft.protocol.sweep_request import RecordRequest
from vft.protocol.sweep_trials import Sweep
from vft.runs.sweep_record import write_record
from vft.store import open_store

_MESSAGE_CHARACTERS = 600


def record(request: RecordRequest) -> Outcome:
    storage = request.spec.storage
    try:
        sweep = Sweep.of(request.name, request.sweep, started=len(request.status.trials))
        write_record(
            open_store(storage.output, storage, patient=False), sweep, request.status, datetime.now(UTC)
        )
    except ExplainedError as error:
        verdict = Verdict.REFUSED if isinstance(error, UserError) else Verdict.CRASHED
        return Outcome(verdict=verdict, message=str(error)[:_MESSAGE_CHARACTERS])
    return Outcome(verdict=Verdict.COMPLETE)


if __name__ == "__main__":
    outcome = record(RecordRequest.model_validate_json(Path(sys.argv[1]).read_bytes()))
    Path(sys.argv[2]).write_text(outcome.model_dump_json(exclude_none=True), encoding="utf-8")
    sys.exit(outcome.verdict.exit_code)
