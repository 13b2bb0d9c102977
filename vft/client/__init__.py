"""The Python interface: start runs on a cluster or on this machine, follow them, and take their weights.

Its functions return records and raise an `ExplainedError`. They never print or exit, and importing this
package imports no torch. docs/python.md has examples.
"""

from vft.client.footage import CaptionConflictError, Footage, list_footage, open_footage
from vft.client.job import Job, load_job, new_job
from vft.client.launching import run_here, submit
from vft.client.many_runs import ComparisonPage, cache_usage, compare, list_all, list_runs
from vft.client.run_handle import (
    DeletionPlan,
    FetchedExport,
    RunFailedError,
    RunHandle,
    WaitTimeoutError,
    open_run,
)
from vft.client.trainer.jobs import check, prepare
from vft.client.trainer.sampling import sample
from vft.client.trainer.scoring import score
from vft.client.trainer.weights import convert, merge, publish
from vft.common.errors import ExplainedError, Interrupted, Unavailable, UserError
from vft.protocol.stages import Stage
from vft.protocol.status import Phase, Status
from vft.protocol.sweep_status import SweepPhase, TrialState
from vft.runs.cache import CacheUsage
from vft.runs.history import StepMetrics
from vft.runs.run_list import ListedRun, ListedSweep, Listing
from vft.runs.scores import ScoredVideos
from vft.runs.sweep_record import SweepRecord, TrialRecord

__all__ = [
    "CacheUsage",
    "CaptionConflictError",
    "ComparisonPage",
    "DeletionPlan",
    "ExplainedError",
    "FetchedExport",
    "Footage",
    "Interrupted",
    "Job",
    "ListedRun",
    "ListedSweep",
    "Listing",
    "Phase",
    "RunFailedError",
    "RunHandle",
    "ScoredVideos",
    "Stage",
    "Status",
    "StepMetrics",
    "SweepPhase",
    "SweepRecord",
    "TrialRecord",
    "TrialState",
    "Unavailable",
    "UserError",
    "WaitTimeoutError",
    "cache_usage",
    "check",
    "compare",
    "convert",
    "list_all",
    "list_footage",
    "list_runs",
    "load_job",
    "merge",
    "new_job",
    "open_footage",
    "open_run",
    "prepare",
    "publish",
    "run_here",
    "sample",
    "score",
    "submit",
]
