"""Base classes for data that is stored, or that passes between processes, as camelCase JSON."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel


class Record(BaseModel):
    """An immutable model that ignores unknown fields, since a newer release may have written them."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )

    def but(self, **changes: Any) -> Self:
        """A copy with these fields changed. mypy checks their names and types: see tools/mypy_records.py."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        return self.model_copy(update=changes)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


class Versioned(Record):
    """A file's whole content. A class raises the default when older releases would misread it."""

    format_version: int = 1

    @staticmethod
    def migrated(stored: dict[str, Any]) -> dict[str, Any]:
        """The content of a file of an earlier version, in today's format."""
        return stored

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        current = cls.model_fields["format_version"].default
        if not isinstance(data, dict) or data.get("formatVersion") not in range(1, current):
            return data
        try:
            return cls.migrated(data) | {"formatVersion": current}
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"it is not in format version {data['formatVersion']} ({error!r})") from error
