"""A valid job, from a file or from a dictionary, and copies of it with other settings."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vft.protocol import names
from vft.protocol.job_file import Manifest, load_manifest, validate_manifest
from vft.spec import Spec


@dataclass(frozen=True)
class Job:
    """A VideoFinetune that has passed the checks of `kubectl apply`."""

    manifest: Manifest
    folder: Path
    """Where the spec's relative paths start when the job runs on this machine."""

    @property
    def name(self) -> str:
        return self.manifest.metadata.name

    @property
    def spec(self) -> Spec:
        return self.manifest.spec

    def with_settings(self, settings: Mapping[str, Any]) -> "Job":
        """A copy with other values at these paths, which are those of `--set`. None unsets a field."""
        overrides = [f"{path}={_as_json(value)}" for path, value in settings.items()]
        return Job(validate_manifest(self.manifest.as_written(), overrides, origin=self.name), self.folder)

    def as_yaml(self) -> str:
        """The resource, as `kubectl apply` takes it."""
        return self.manifest.as_yaml()


JobLike = Job | Path | str
"""A job, or the path of its file."""


def load_job(file: Path | str, overrides: Sequence[str] = ()) -> Job:
    """Reads a job file. Each override is a `PATH=VALUE`, as `--set` takes it."""
    return Job(load_manifest(Path(file), overrides), Path(file).parent.absolute())


def new_job(name: str, spec: Mapping[str, Any]) -> Job:
    """Makes a job of a spec that is spelt as in a job file. Relative paths start at the working directory."""
    document = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": name}}
    return Job(validate_manifest(document | {"spec": json.loads(_as_json(spec))}, origin=name), Path.cwd())


def as_job(job: JobLike) -> Job:
    return job if isinstance(job, Job) else load_job(job)


def _as_json(value: object) -> str:
    """A value that JSON lacks, such as a `Path`, becomes its text."""
    return json.dumps(value, ensure_ascii=False, default=str)
