"""Logs in a run's output, as pods would have left them."""

from datetime import UTC, datetime, timedelta

from vft.protocol.stages import Outcome, Stage
from vft.runs import record_files
from vft.runs.kept_logs import KeptLog, PodState


def minutes_ago(minutes):
    return datetime.now(UTC) - timedelta(minutes=minutes)


def keep_log(output, attempt, index, *, start, end, verdict=None):
    """`attempt` is named like train-2, and the times are in minutes ago. Its one line is like train-2-0."""
    log = KeptLog(minutes_ago(start), Stage(attempt.partition("-")[0]), index)
    outcome = verdict and Outcome(verdict=verdict, at=minutes_ago(end))
    state = PodState(host="node", request_hash=attempt, updated_at=minutes_ago(end), outcome=outcome)
    output.write(log.state_key, record_files.to_json(state))
    output.write(log.part_key(0), f"{attempt}-{index}\n".encode())
    return log
