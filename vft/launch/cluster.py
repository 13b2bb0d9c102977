"""What the client asks of a cluster. It goes through kubectl, which knows the user's context and login."""

import contextlib
import json
import re
import subprocess
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from vft.common.errors import ExplainedError, Unavailable, UserError
from vft.protocol import names, stages
from vft.protocol.pool_defaults import StorageDefaults
from vft.protocol.stages import Outcome, Verdict
from vft.protocol.status import ENDED, Phase, Status
from vft.protocol.sweep_status import SweepStatus
from vft.protocol.sweep_trials import Sweep
from vft.runs import paths
from vft.runs.sweep_record import SweepRecord
from vft.runs.sweep_summary import SweepSummary
from vft.spec import Storage
from vft.spec.sweep import SweepSpec
from vft.store import Store

Body = dict[str, Any]

_KIND = f"{names.PLURAL}.{names.GROUP}"
_SWEEP_KIND = f"{names.SWEEP_PLURAL}.{names.GROUP}"
_REFUSALS = re.compile(
    r"\((NotFound|Forbidden|BadRequest|Invalid)\)|You must be logged in| is invalid|CRDs are installed"
    r"|does not match the namespace|unable to decode|invalid (namespace|resource name)|name may not be empty"
)
"""kubectl's words for an answer that asking again will not change."""
_ANSWER_SECONDS = 300
"""kubectl itself waits for ever on a server that has stalled. A login in a browser fits in this time."""


@dataclass(frozen=True)
class Pod:
    name: str
    attempt: int
    created_at: datetime


@dataclass
class Resource:
    """A run, or else the sweep of that name."""

    name: str
    namespace: str | None
    kind: str | None = field(default=None, compare=False)
    """Which of the two it is, once it has been found. A deleted run must not turn into a sweep."""

    def storage(self) -> Storage:
        """The spec's, with the defaults of its pool that the operator has noted in the status."""
        body = self._body()
        if (status := self._failure_at_the_start(body)) and not status.pool:  # So its store is not known.
            raise UserError(f"{self.name} has no files, since it was refused: {status.message}")
        noted = body.get("status", {}).get("storage") or {}
        known = {setting.alias for setting in StorageDefaults.model_fields.values()}
        defaults = StorageDefaults.model_validate({key: noted[key] for key in noted.keys() & known})
        return Storage.model_validate(defaults.under(body["spec"].get("template", body["spec"])["storage"]))

    def refuse_anothers_files(self, output: Store) -> None:
        """Raises if the output has a run, which cannot be this one because this one never began."""
        try:
            status = self._failure_at_the_start(self._body())
        except ExplainedError:  # A resource that is gone leaves its files where they were last found.
            return
        if status and output.present([paths.RUN]):
            raise UserError(
                f"{self.name} failed before it took up the run in {output.url()}; if you mean that run, name"
                f" its location instead. The failure: {status.message}"
            )

    def _failure_at_the_start(self, body: Body) -> Status | None:
        if self.kind == _SWEEP_KIND:
            return None
        status = Status.model_validate(body.get("status", {}))
        return status if status.has_failed_before_it_began else None

    def status(self) -> Status:
        """The resource's status, or Pending until the operator has seen the last edit or retry."""
        body = self._body()
        status = (
            _sweep_status(body) if self.kind == _SWEEP_KIND else Status.model_validate(body.get("status", {}))
        )
        retry = body["metadata"].get("annotations", {}).get(names.RETRY_ANNOTATION)
        is_retried = status.phase in ENDED and retry != status.observed_retry
        if status.observed_generation == body["metadata"]["generation"] and not is_retried:
            return status
        return status.but(phase=Phase.PENDING, message="Waiting for the operator", export=None)

    def apply(self, document: str) -> "Resource":
        """Creates or changes the resource, and gives it with the namespace that it is in."""
        body = self._ask("apply", "--filename=-", given=document)
        return Resource(self.name, body["metadata"]["namespace"], _kind_of(body))

    def retry(self) -> None:
        annotation = f"{names.RETRY_ANNOTATION}={time.time_ns()}"
        kind = self.kind or _kind_of(self._body())
        self._ask("annotate", "--overwrite", "--", kind, self.name, annotation)

    def pods(self) -> list[Body]:
        """The run's own pods. A user may have given its label to others."""
        pods = self._ask("get", f"--selector={names.RUN_LABEL}={self.name}", "pods")["items"]
        return [pod for pod in pods if names.REQUEST_ANNOTATION in pod["metadata"].get("annotations", {})]

    def show_log(self, pod: Pod, *, follow: bool) -> int:
        options = [f"--container={names.CONTAINER}", f"--follow={str(follow).lower()}"]
        return subprocess.call([*self._kubectl("logs"), *options, "--", pod.name])

    def _body(self) -> Body:
        body = self._ask("get", "--", self.kind, self.name) if self.kind else self._run_or_sweep()
        self.kind = _kind_of(body)
        return body

    def _run_or_sweep(self) -> Body:
        try:
            return self._ask("get", "--", _KIND, self.name)
        except UserError as error:
            if "(NotFound)" in str(error):
                with contextlib.suppress(ExplainedError):  # The cluster may know nothing of sweeps.
                    return self._ask("get", "--", _SWEEP_KIND, self.name)
            raise

    def _kubectl(self, verb: str) -> list[str]:
        return ["kubectl", verb, *([f"--namespace={self.namespace}"] if self.namespace else [])]

    def _ask(self, verb: str, *what: str, given: str | None = None) -> Body:
        command = [*self._kubectl(verb), "--output=json", *what]
        advice = "; a job file, an s3:// URL or a path such as ./output works without a cluster"
        try:
            answer = subprocess.run(
                command, input=given, capture_output=True, text=True, check=True, timeout=_ANSWER_SECONDS
            )
        except subprocess.TimeoutExpired as error:
            raise Unavailable(f"kubectl could not {verb} {self.name} (no answer came)") from error
        except FileNotFoundError as error:
            if verb != "get":
                raise UserError(f"kubectl is not installed, and is needed to {verb} {self.name}") from error
            raise UserError(f"finding {self.name} by name needs kubectl{advice}") from error
        except subprocess.CalledProcessError as error:
            lines = error.stderr.strip().split("\n")
            # The API server gives each broken rule of a spec a line.
            reason, remedy = (lines[-1], advice) if verb == "get" else (" ".join(lines[-5:]), "")
            kind = UserError if _REFUSALS.search(reason) else Unavailable
            raise kind(f"kubectl could not {verb} {self.name} ({reason}){remedy}") from error
        return dict(json.loads(answer.stdout))


def _kind_of(body: Body) -> str:
    return _SWEEP_KIND if body.get("kind") == names.SWEEP_KIND else _KIND


def _sweep_status(body: Body) -> Status:
    status = SweepStatus.model_validate(body.get("status", {}))
    seen = {"observed_generation": status.observed_generation, "observed_retry": status.observed_retry}
    name, spec = body["metadata"]["name"], SweepSpec.model_validate(body["spec"])
    try:
        sweep = Sweep.of(name, spec, started=len(status.trials))
    except UserError:  # The status says why.
        sweep = Sweep(name, spec, ())
    created = datetime.fromisoformat(body["metadata"]["creationTimestamp"])
    record = SweepRecord.of(sweep, status, status.finished_at or created)
    return SweepSummary.of(record).model_copy(update=seen)


def pod_to_read(run: str, status: Status, pods: list[Body], *, failed: bool) -> Pod | None:
    """The first pod of the newest attempt that has started; or, after a failure, the pod that caused it."""
    attempts: dict[int, list[Body]] = {}
    for pod in sorted(pods, key=lambda pod: int(pod["metadata"]["labels"].get(names.JOB_INDEX_KEY, 0))):
        labels = pod["metadata"]["labels"]
        is_a_stages = labels[names.JOB_NAME_LABEL] == names.job_name(
            run, labels[names.STAGE_LABEL], _attempt(pod)
        )
        if is_a_stages and _trainer_state(pod).keys() & {"running", "terminated"}:
            attempts.setdefault(_attempt(pod), []).append(pod)
    if failed or status.phase in {Phase.FAILED, Phase.RESTARTING}:
        for number in sorted(attempts, reverse=True):
            if failures := {outcome: pod for pod in attempts[number] if (outcome := _failure(pod))}:
                return _as_pod(failures[stages.first_cause(failures)])
    return None if failed or not attempts else _as_pod(attempts[max(attempts)][0])


def _as_pod(pod: Body) -> Pod:
    metadata = pod["metadata"]
    return Pod(metadata["name"], _attempt(pod), datetime.fromisoformat(metadata["creationTimestamp"]))


def _attempt(pod: Body) -> int:
    return int(pod["metadata"]["labels"][names.JOB_NAME_LABEL].rpartition("-")[2])


def _trainer_state(pod: Body) -> Body:
    containers = pod["status"].get("containerStatuses", [])
    return next((container["state"] for container in containers if container["name"] == names.CONTAINER), {})


def _failure(pod: Body) -> Outcome | None:
    end = _trainer_state(pod).get("terminated")
    if not end or not end["exitCode"]:
        return None
    with contextlib.suppress(ValidationError):
        return Outcome.model_validate_json(end.get("message", "")).but(progress=None)
    return Outcome(verdict=Verdict.CRASHED, at=end.get("finishedAt") or pod["metadata"]["creationTimestamp"])
