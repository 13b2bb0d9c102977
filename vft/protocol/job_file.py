"""Reads a job file, refusing what `kubectl apply` would refuse."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError, field_validator

from vft.common.errors import UserError, describe
from vft.common.records import Record
from vft.protocol import names
from vft.protocol.sweep_trials import Sweep
from vft.spec.data import EMPTY_VALUES
from vft.spec.model import Spec
from vft.spec.overrides import with_override
from vft.spec.section import Section
from vft.spec.sweep import SweepSpec
from vft.spec.yaml_file import documents_of_kind, to_yaml


class Metadata(Record):
    name: str
    namespace: Any = None
    labels: Any = None
    annotations: Any = None

    @field_validator("name")
    @classmethod
    def _fits_a_host_name(cls, name: str) -> str:
        if not re.fullmatch(names.NAME_PATTERN, name):
            raise ValueError(names.NAME_RULE)
        return name


class Manifest(Section):
    api_version: Literal["videofinetune.dev/v1alpha1"]
    kind: Literal["VideoFinetune"]
    metadata: Metadata
    spec: Spec
    status: Any = None
    """Present in the output of `kubectl get -o yaml`, and ignored."""

    @property
    def run_spec(self) -> Spec:
        return self.spec

    def as_yaml(self) -> str:
        """For `kubectl apply`."""
        return _as_yaml(self, _without_nulls(self.spec))


class SweepManifest(Section):
    api_version: Literal["videofinetune.dev/v1alpha1"]
    kind: Literal["VideoFinetuneSweep"]
    metadata: Metadata
    spec: SweepSpec
    status: Any = None

    @property
    def run_spec(self) -> Spec:
        """The template, whose output is that of the whole sweep."""
        return self.spec.template

    def sweep(self) -> Sweep:
        if not re.fullmatch(names.SWEEP_NAME_PATTERN, self.metadata.name):
            raise UserError(f"metadata.name: {names.SWEEP_NAME_RULE}")
        return Sweep.of(self.metadata.name, self.spec)

    def as_yaml(self) -> str:
        return _as_yaml(self, self.spec.as_written() | {"template": _without_nulls(self.spec.template)})


AnyManifest = Manifest | SweepManifest


def _as_yaml(manifest: AnyManifest, spec: dict[str, Any]) -> str:
    head = {"apiVersion": manifest.api_version, "kind": manifest.kind}
    return to_yaml(head | {"metadata": manifest.metadata.to_dict(), "spec": spec})


def _without_nulls(spec: Spec) -> dict[str, Any]:
    written = spec.as_written()
    for index, own in enumerate(written["data"].get("sets", ())):
        _replace_nulls(own, written["data"], f"data.sets[{index}]")
    return written


def _replace_nulls(own: dict[str, Any], outside: dict[str, Any], path: str) -> None:
    """`kubectl apply` drops a null, and the set would then inherit the very setting that it cancels."""
    for key in [key for key, value in own.items() if value is None]:
        if key not in outside:
            del own[key]
        elif key in EMPTY_VALUES:
            own[key] = EMPTY_VALUES[key]
        else:
            raise UserError(
                f"{path}.{key} is null, which kubectl apply drops; move data.{key} into the sets that use it"
            )


def load_manifest(path: Path, overrides: Sequence[str] = ()) -> AnyManifest:
    """The file's one VideoFinetune or sweep. Other documents, such as its Secret, are passed over."""
    sweeps = documents_of_kind(path, names.SWEEP_KIND)
    ours = documents_of_kind(path, names.KIND) + sweeps
    if len(ours) != 1:
        kinds = f"{names.KIND} or {names.SWEEP_KIND}" if sweeps else names.KIND
        raise UserError(f"{path} must hold one document with kind: {kinds}, and holds {len(ours)}")
    return validate_manifest(ours[0], overrides, origin=str(path))


def validate_manifest(document: dict[str, Any], overrides: Sequence[str] = (), *, origin: str) -> AnyManifest:
    """Applies the overrides to a document and validates it. An error calls the document `origin`."""
    document = functools.reduce(with_override, overrides, document)
    try:
        if document.get("kind") != names.SWEEP_KIND:
            return Manifest.model_validate(document)
        manifest = SweepManifest.model_validate(document)
        manifest.sweep()  # It refuses trials that are not valid.
    except (UserError, ValidationError) as error:
        reason = describe(error) if isinstance(error, ValidationError) else error
        raise UserError(f"{origin}{', after --set' if overrides else ''}: {reason}") from error
    return manifest
