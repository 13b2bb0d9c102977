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
from vft.spec.data import EMPTY_VALUES
from vft.spec.model import Spec
from vft.spec.overrides import with_override
from vft.spec.section import Section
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

    def as_yaml(self) -> str:
        """For `kubectl apply`."""
        head = {"apiVersion": self.api_version, "kind": self.kind, "metadata": self.metadata.to_dict()}
        spec = self.spec.as_written()
        for index, own in enumerate(spec["data"].get("sets", ())):
            _replace_nulls(own, spec["data"], f"data.sets[{index}]")
        return to_yaml(head | {"spec": spec})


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


def load_manifest(path: Path, overrides: Sequence[str] = ()) -> Manifest:
    """The file's one VideoFinetune. Other documents, such as its Secret, are passed over."""
    ours = documents_of_kind(path, names.KIND)
    if len(ours) != 1:
        raise UserError(f"{path} must hold one document with kind: {names.KIND}, and holds {len(ours)}")
    return validate_manifest(ours[0], overrides, origin=str(path))


def validate_manifest(document: dict[str, Any], overrides: Sequence[str] = (), *, origin: str) -> Manifest:
    """Applies the overrides to a document and validates it. An error calls the document `origin`."""
    try:
        return Manifest.model_validate(functools.reduce(with_override, overrides, document))
    except ValidationError as error:
        raise UserError(f"{origin}{', after --set' if overrides else ''}: {describe(error)}") from error
