"""Writes the files that derive from the spec. Run it from the repository's root: `make generate`."""

import io
import json
from collections.abc import Iterator
from pathlib import Path

from ruamel.yaml import YAML

from vft.protocol import names
from vft.protocol.crd import Schema, crd, structural_schema, sweep_crd
from vft.spec.data import SetSettings
from vft.spec.model import Spec
from vft.spec.sweep import SweepSpec

_NOTICE = "Generated from vft/spec/ by `make generate`. Do not edit."
_PREAMBLE = f"""\
<!-- {_NOTICE} -->
# Spec reference

Unknown fields are refused. `metadata.name` {names.NAME_RULE}.

Fields marked *fixed* are the run's identity and cannot change. Any other may: the run saves a checkpoint,
scans again and continues. Defaults are resolved at the first scan and kept in `run.json`, so an upgrade
does not change a run.

`vft run` takes credentials from its environment and GPUs from its machine, so it ignores what only a cluster
has: Secrets, the pool, the image, the service account, queues, priorities and the time to live.

| Field | Type | Default | Meaning |
|---|---|---|---|
"""
_SWEEP_PREAMBLE = f"""
## {names.SWEEP_KIND}

[Sweeps](sweeps.md) has the guide. `metadata.name` {names.SWEEP_NAME_RULE}.

| Field | Type | Default | Meaning |
|---|---|---|---|
"""


def _crd_yaml(definition: Schema) -> str:
    yaml = YAML()
    text = io.StringIO()
    yaml.version = (1, 1)  # What kubectl and Helm read.
    yaml.width = 1000
    yaml.dump(json.loads(json.dumps(definition)), text)  # Through JSON, so that shared lists get no anchors.
    return f"# {_NOTICE}\n" + text.getvalue().partition("---\n")[2]


def _rows(schema: Schema, prefix: str = "") -> Iterator[str]:
    fixed = {".".join(path) for path, _ in Spec.identity_fields()}
    shared = [field.alias for field in SetSettings.model_fields.values()]
    properties = schema.get("properties", {})
    if prefix == "data.":  # The source comes first.
        properties = {key: properties[key] for key in ("source", "sets")} | properties
    for key, field in properties.items():
        path = prefix + key
        if prefix == "data.sets[]." and key in shared:
            continue
        if field["type"] != "object":
            kind = ", ".join(f"`{choice}`" for choice in field.get("enum", [])) or field["type"]
            default = "`{}`".format(json.dumps(field["default"]).strip('"')) if "default" in field else ""
            default = "required" if key in schema.get("required", []) else default
            meaning = field["description"].replace("\n", " ") + (" *Fixed.*" if path in fixed else "")
            yield f"| `{path}` | {kind} | {default} | {meaning} |\n"
        yield from _rows(field["items"], f"{path}[].") if "items" in field else _rows(field, f"{path}.")


def _sweep_rows() -> Iterator[str]:
    """The template gets one row, and each parameter's fields are shown under a name that stands for any."""
    schema = structural_schema(SweepSpec, with_defaults=True)
    fields = schema["properties"]
    parameters = fields["parameters"]
    own = {
        "template": {"type": "a run's spec", "description": fields["template"]["description"]},
        "parameters": {"type": "map", "description": parameters["description"]},
        "parameters.PATH": parameters["additionalProperties"],
    }
    return _rows(schema | {"properties": own | {key: fields[key] for key in fields if key not in own}})


def generated_files() -> dict[Path, str]:
    definitions = {
        definition["metadata"]["name"]: _crd_yaml(definition) for definition in (crd(), sweep_crd())
    }
    run_rows = _rows(structural_schema(Spec, with_defaults=True))
    return {
        Path(folder, f"{name}.yaml"): text
        for folder in ("crds", "charts/videofinetune/crds")
        for name, text in definitions.items()
    } | {Path("docs/spec.md"): "".join([_PREAMBLE, *run_rows, _SWEEP_PREAMBLE, *_sweep_rows()])}


if __name__ == "__main__":
    for file, content in generated_files().items():
        file.write_text(content)
