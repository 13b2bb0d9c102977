"""What the command line asks of a cluster: through kubectl, which knows the user's context and login."""

import contextlib
import json
import subprocess
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from vft import names, stages
from vft.errors import UserError
from vft.spec import Storage
from vft.stages import Outcome, Verdict
from vft.status import Phase, Status

Body = dict[str, Any]


@dataclass(frozen=True)
class Resource:
    name: str
    namespace: str | None

    def storage(self) -> Storage:
        return Storage.model_validate(self._body()["spec"]["storage"])

    def status(self) -> Status:
        """The resource's status, or Pending until the operator has seen the spec as it now is."""
        body = self._body()
        status = Status.model_validate(body.get("status", {}))
        if status.observed_generation == body["metadata"]["generation"]:
            return status
        return status.but(phase=Phase.PENDING, message="Waiting for the operator")

    def show_logs(self, *, follow: bool, failed: bool) -> int:
        status = self.status()
        pods = self._get(f"--selector={names.RUN_LABEL}={self.name}", "pods")["items"]
        pod = pod_to_read(self.name, status, pods, failed=failed)
        options = [f"--container={names.CONTAINER}", f"--follow={str(follow).lower()}"]
        return subprocess.call([*self._kubectl("logs"), *options, "--", pod])

    def _body(self) -> Body:
        return self._get("--", f"{names.PLURAL}.{names.GROUP}", self.name)

    def _kubectl(self, verb: str) -> list[str]:
        return ["kubectl", verb, *([f"--namespace={self.namespace}"] if self.namespace else [])]

    def _get(self, *what: str) -> Body:
        command = [*self._kubectl("get"), "--output=json", *what]
        advice = "a job file, an s3:// URL or a path such as ./output works without a cluster"
        try:
            answer = subprocess.run(command, capture_output=True, text=True, check=True)
        except FileNotFoundError as error:
            raise UserError(f"finding {self.name} by name needs kubectl; {advice}") from error
        except subprocess.CalledProcessError as error:
            reason = error.stderr.strip().rpartition("\n")[2]
            raise UserError(f"kubectl could not get {self.name} ({reason}); {advice}") from error
        return dict(json.loads(answer.stdout))


def pod_to_read(run: str, status: Status, pods: list[Body], *, failed: bool) -> str:
    """The first pod of the newest attempt; or, after a failure, the pod that caused it."""
    attempts: dict[int, list[Body]] = {}
    for pod in sorted(pods, key=lambda pod: int(pod["metadata"]["labels"].get(names.JOB_INDEX_KEY, 0))):
        labels = pod["metadata"]["labels"]
        number = int(labels[names.JOB_NAME_LABEL].rpartition("-")[2])
        if labels[names.JOB_NAME_LABEL] == names.job_name(run, labels[names.STAGE_LABEL], number):
            attempts.setdefault(number, []).append(pod)
    if failed or status.phase in {Phase.FAILED, Phase.RESTARTING}:
        for number in sorted(attempts, reverse=True):
            failures = {each: pod["metadata"]["name"] for pod in attempts[number] if (each := _failure(pod))}
            if failures:
                return str(failures[stages.first_cause(failures)])
    if failed or not attempts:
        raise UserError(f"{run} has no {'failed ' * failed}pod; it is {status.phase}: {status.message}")
    return str(attempts[max(attempts)][0]["metadata"]["name"])


def _failure(pod: Body) -> Outcome | None:
    states = {each["name"]: each["state"] for each in pod["status"].get("containerStatuses", [])}
    end = states.get(names.CONTAINER, {}).get("terminated")
    if not end or not end["exitCode"]:
        return None
    with contextlib.suppress(ValidationError):
        return Outcome.model_validate_json(end.get("message", "")).but(progress=None)
    return Outcome(verdict=Verdict.CRASHED, at=end.get("finishedAt") or pod["metadata"]["creationTimestamp"])
