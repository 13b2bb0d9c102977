"""What every part of the spec has in common: strict fields, rules across fields, and identity."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import ConfigDict, ValidationInfo, field_validator, model_validator
from pydantic.fields import FieldInfo

from vft.common.records import Record
from vft.spec.yaml_file import YesOrNo

IDENTITY = "identity"
"""Annotates a field that makes a run the run it is, and so cannot change once it has started."""


@dataclass(frozen=True)
class Rule:
    """One constraint across fields, stated for the API server and for `vft run` side by side."""

    message: str
    cel: str
    holds: Callable[[Any], bool]
    is_about_written_fields: bool = False
    """Whether it asks which fields the user wrote. Such a rule does not apply once defaults are filled in."""
    involves_the_batch: bool = False
    """Whether a run's default for the global batch can break it, though the user's spec has no batch."""


class BrokenRuleError(ValueError):
    def __init__(self, rule: Rule) -> None:
        super().__init__(rule.message)
        self.rule = rule


class Section(Record):
    model_config = ConfigDict(extra="forbid", validate_by_name=False, allow_inf_nan=False)

    rules: ClassVar[tuple[Rule, ...]] = ()
    nullable: ClassVar[frozenset[str]] = frozenset()
    """The fields in which null means "none, whatever would be inherited", and so is kept."""

    @model_validator(mode="before")
    @classmethod
    def _null_means_unset(cls, data: Any) -> Any:
        """Drops null fields, as the API server does.

        An unknown key stays to be refused, since `{rank:16}` makes one.
        """
        if not isinstance(data, dict):
            return data
        known = {field.alias for field in cls.model_fields.values()} - cls.nullable
        return {key: value for key, value in data.items() if value is not None or key not in known}

    @field_validator("*", mode="before")
    @classmethod
    def _booleans_where_expected(cls, value: Any, info: ValidationInfo) -> Any:
        """Allows booleans only in boolean fields.

        Fractions are parsed leniently, since PyYAML makes a string of 1e-4, but true is no number.
        """
        is_expected = cls.model_fields[info.field_name or ""].annotation is bool
        if isinstance(value, YesOrNo):
            return value.truth if is_expected else str(value)
        if isinstance(value, bool) and not is_expected:
            raise ValueError("cannot be true or false")
        return value

    @model_validator(mode="after")
    def _obey_rules(self) -> Self:
        for rule in self.rules:
            if not rule.holds(self):
                raise BrokenRuleError(rule)
        return self

    def as_written(self) -> dict[str, Any]:
        """Only what the user set, so that the reader's defaults apply to the rest."""
        return self.model_dump(mode="json", exclude_unset=True)

    @classmethod
    def identity_fields(cls) -> Iterator[tuple[tuple[str, ...], FieldInfo]]:
        for name, field in cls.model_fields.items():
            key = field.alias or name
            if IDENTITY in field.metadata:
                yield (key,), field
            elif isinstance(field.annotation, type) and issubclass(field.annotation, Section):
                yield from (((key, *path), inner) for path, inner in field.annotation.identity_fields())
