"""Makes the text of docs/spec.md from the spec's schema: a heading and a table for each section."""

from collections.abc import Iterator

from vft.protocol import names
from vft.protocol.crd import Schema, structural_schema
from vft.spec.data import SetSettings
from vft.spec.model import Spec
from vft.spec.sweep import SweepSpec

_INTRODUCTION = f"""\
# Spec reference

This page lists every field under `spec` in a job file. `kubectl explain vft.spec` prints the same
descriptions. A field that is not listed is refused.
`metadata.name` {names.NAME_RULE}.

A field marked *Fixed* is part of the run's identity, and cannot change once the run exists. Any other field
may be edited: the run saves a checkpoint, checks the new spec and continues. A run fills in its defaults
once, at its first scan, and keeps them in `run.json`, so an upgrade does not change them.

`vft run` takes credentials from its environment and GPUs from its machine. It therefore ignores the fields
that only a cluster needs: Secrets, the pool, the image, the service account, queues, priorities and the time
to live.
"""
_SWEEP_INTRODUCTION = f"""\
These are the fields under `spec` in a [sweep](sweeps.md). `metadata.name` {names.SWEEP_NAME_RULE}.\
"""
_TABLE_HEAD = "| Field | Values | Meaning |\n|---|---|---|\n"
_FIXED = {".".join(path) for path, _ in Spec.identity_fields()}


def _values(field: Schema) -> str:
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    if "items" in field:
        item = field["items"]
        return f"list of {_values(item)}" if "enum" in item else f"list of {item.get('type', 'value')}s"
    limits = []
    if "minimum" in field:
        limits.append(f"{'above' if field.get('exclusiveMinimum') else 'at least'} {field['minimum']:,}")
    if "maximum" in field:
        limits.append(f"{'below' if field.get('exclusiveMaximum') else 'at most'} {field['maximum']:,}")
    return f"{field['type']}, {' and '.join(limits)}" if limits else str(field["type"])


def _meaning(path: str, field: Schema) -> str:
    """The description on one line, since a line break would end a table."""
    return " ".join(field["description"].split()) + (" *Fixed.*" if path in _FIXED else "")


def _row(path: str, field: Schema, *, is_required: bool) -> str:
    cells = [f"`{path}`", _values(field), ("**Required.** " if is_required else "") + _meaning(path, field)]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


def _is_section(field: Schema) -> bool:
    return "properties" in field.get("items", field)


def _table(schema: Schema, prefix: str) -> str:
    return _TABLE_HEAD + "".join(
        _row(prefix + key, field, is_required=key in schema.get("required", []))
        for key, field in schema["properties"].items()
        if not _is_section(field)
    )


def _sections(schema: Schema, prefix: str, heading: str) -> Iterator[str]:
    """The sections inside `schema`, at any depth. A section is an object, or a list of objects."""
    for key, field in schema["properties"].items():
        if _is_section(field):
            path, section = prefix + key, field.get("items", field)
            inner_prefix = f"{path}[]." if "items" in field else f"{path}."
            yield f"{heading} `{path}`\n\n{_meaning(path, field)}\n\n{_table(section, inner_prefix)}"
            yield from _sections(section, inner_prefix, "###")


def _run_schema() -> Schema:
    """The source leads `data`, and a set shows only the fields that `data` itself lacks."""
    schema = structural_schema(Spec)
    data = schema["properties"]["data"]
    data["properties"] = {key: data["properties"][key] for key in ("source", "sets")} | data["properties"]
    for field in SetSettings.model_fields.values():
        del data["properties"]["sets"]["items"]["properties"][field.alias]
    return schema


def _sweep_schema() -> Schema:
    """The template gets one row, and a parameter's fields are shown under a name that stands for any."""
    schema = structural_schema(SweepSpec)
    fields = schema["properties"]
    fields["template"] = {"type": "a run's spec", "description": fields["template"]["description"]}
    parameters = fields["parameters"]
    fields["parameters"] = {"type": "map", "description": parameters["description"]}
    fields["parameters.PATH"] = parameters["additionalProperties"] | {
        "description": "The values that trials take for the field at `PATH`, such as `train.learningRate`."
    }
    return schema


def spec_reference() -> str:
    run, sweep = _run_schema(), _sweep_schema()
    return "\n".join(
        [
            _INTRODUCTION,
            *_sections(run, "", "##"),
            f"## Pausing and ending a run\n\n{_table(run, '')}",
            f"## {names.SWEEP_KIND}\n\n{_SWEEP_INTRODUCTION}\n\n{_table(sweep, '')}",
            *_sections(sweep, "", "###"),
        ]
    )
