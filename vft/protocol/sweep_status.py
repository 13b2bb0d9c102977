"""The status of a sweep."""

from enum import StrEnum


class SweepPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class TrialState(StrEnum):
    RUNNING = "Running"
    PAUSED = "Paused"
    """It waits at a rung with no GPUs, and goes on if it turns out to be among the best."""
    FINISHED = "Finished"
    REJECTED = "Rejected"
    """It finished, but its verdict recommends no step, so it cannot win."""
    FAILED = "Failed"
    DELETED = "Deleted"
    """Its resource was deleted before it had finished."""
