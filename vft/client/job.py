"""A valid job, from a file or from a dictionary, and copies of it with other settings."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vft.client.arguments import local_path, plain
from vft.common.errors import UserError
from vft.protocol import names
from vft.protocol.job_file import AnyManifest, SweepManifest, load_manifest, validate_manifest
from vft.protocol.sweep_trials import Sweep
from vft.spec import Spec
from vft.spec.overrides import with_override

_ALTERED_BY_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
"""The characters that JSON leaves as they are, and that YAML refuses or takes for line breaks."""


@dataclass(frozen=True)
class Job:
    """A VideoFinetune or a VideoFinetuneSweep that has passed the checks of `kubectl apply`."""

    manifest: AnyManifest
    folder: Path
    """Where the spec's relative paths start when the job runs on this machine."""

    @property
    def name(self) -> str:
        return self.manifest.metadata.name

    @property
    def spec(self) -> Spec:
        """The run's spec, or a sweep's template."""
        return self.manifest.run_spec

    @property
    def sweep(self) -> Sweep | None:
        """The trials, if the job is a sweep."""
        return self.manifest.sweep() if isinstance(self.manifest, SweepManifest) else None

    def with_settings(self, settings: Mapping[str, Any]) -> "Job":
        """A copy with other values at these paths, which are those of `--set`. None unsets a field."""
        document = self.manifest.as_written()
        for path, value in settings.items():
            try:
                document = with_override(document, f"{path}={_as_yaml(plain(value, path))}")
            except UserError as error:
                raise UserError(f"{self.name}: {str(error).removeprefix('--set ')}") from error
        return Job(validate_manifest(document, origin=self.name), self.folder)

    def as_yaml(self) -> str:
        """The resource, as `kubectl apply` takes it."""
        return self.manifest.as_yaml()


JobLike = Job | Path | str
"""A job, or the path of its file."""


def load_job(file: Path | str, overrides: Sequence[str] = ()) -> Job:
    """Reads a job file. Each override is a `PATH=VALUE`, as `--set` takes it."""
    if isinstance(overrides, str | Mapping):
        raise UserError('overrides is a list, such as ["train.steps=800"]; with_settings takes a dictionary')
    file = local_path(file)
    return Job(load_manifest(file, overrides), file.parent.absolute())


def new_job(name: str, spec: Mapping[str, Any]) -> Job:
    """Makes a job of a spec that is spelt as in a job file. Relative paths start at the working directory.

    A spec that has a `template` is that of a sweep.
    """
    kind = names.SWEEP_KIND if isinstance(spec, Mapping) and "template" in spec else names.KIND
    document = {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}}
    return Job(validate_manifest(document | {"spec": plain(spec, "spec")}, origin=name), Path.cwd())


def as_job(job: JobLike) -> Job:
    return job if isinstance(job, Job) else load_job(job)


def _as_yaml(value: object) -> str:
    """One line that YAML reads as this very value."""
    text = json.dumps(value, ensure_ascii=False)
    return _ALTERED_BY_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
