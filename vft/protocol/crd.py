"""Derives the CustomResourceDefinition from the spec and status models."""

import functools
import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from vft.protocol import names
from vft.protocol.status import Status
from vft.protocol.sweep_status import SweepStatus
from vft.spec import model
from vft.spec.data import DataSet
from vft.spec.section import Section
from vft.spec.sweep import Parameter, SweepSpec

Schema = dict[str, Any]

_KEPT = ("description", "type", "format", "enum", "pattern", "required", "minimum", "maximum")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_COLUMNS = [
    ("Phase", "string", ".status.phase"),
    ("Progress", "string", ".status.progress"),
    ("Loss", "number", ".status.loss"),
    ("Held-out", "string", ".status.heldOut"),
    ("Left", "string", ".status.timeLeft"),
    ("Age", "date", ".metadata.creationTimestamp"),
    ("Message", "string", ".status.message"),
]
_SWEEP_COLUMNS = [
    ("Phase", "string", ".status.phase"),
    ("Trials", "string", ".status.progress"),
    ("GPU-hours", "number", ".status.gpuHours"),
    ("Budget", "number", ".spec.budgetGpuHours"),
    ("Leader", "string", ".status.leader"),
    ("Held-out", "string", ".status.heldOut"),
    ("Age", "date", ".metadata.creationTimestamp"),
    ("Message", "string", ".status.message"),
]
_ANY_VALUE = {"x-kubernetes-preserve-unknown-fields": True, "nullable": True}


def structural_schema(root: type[BaseModel]) -> Schema:
    """Pydantic's JSON Schema in the dialect that Kubernetes takes: no references and no unions."""
    source = root.model_json_schema()

    def convert(node: Schema) -> Schema:
        if not node:
            return dict(_ANY_VALUE)
        if "anyOf" in node:
            (choice,) = (option for option in node["anyOf"] if option != {"type": "null"})
            node = choice | node
        if "$ref" in node:
            node = source["$defs"][node["$ref"].rpartition("/")[2]] | node
        schema = {key: node[key] for key in (*_KEPT, *_SIZES) if key in node}
        if "const" in node:
            schema["enum"] = [node["const"]]
        for bound in ("Minimum", "Maximum"):
            if f"exclusive{bound}" in node:
                schema |= {bound.lower(): node[f"exclusive{bound}"], f"exclusive{bound}": True}
        if "items" in node:
            schema["items"] = convert(node["items"])
        if isinstance(node.get("additionalProperties"), dict):
            schema["additionalProperties"] = convert(node["additionalProperties"])
        if "properties" in node:
            schema["properties"] = {name: convert(child) for name, child in node["properties"].items()}
        return schema

    return convert(source)


def _add_rules(schema: Schema, section: type[Section]) -> None:
    if section.rules:
        schema["x-kubernetes-validations"] = [{"rule": r.cel, "message": r.message} for r in section.rules]
    for name in section.nullable:
        schema["properties"][name]["nullable"] = True
    for field in section.model_fields.values():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            _add_rules(schema["properties"][field.alias], field.annotation)


def _identity_rules() -> Iterator[Schema]:
    """The rules that keep fixed fields from changing.

    They sit on the spec, because a rule on the field would not see it being added or removed.
    """
    for path, field in model.Spec.identity_fields():
        new, old = (".".join([root, *path]) for root in ("self", "oldSelf"))
        # Only presence is tested with `.?`: through it, the API server cannot bound a comparison's cost.
        has_new, has_old = (".?".join([root, *path]) + ".hasValue()" for root in ("self", "oldSelf"))
        # Writing out a default, or dropping it, changes nothing.
        plain = None if field.is_required() else field.default
        added, dropped = (f"{v} == {json.dumps(plain)}" if plain is not None else "false" for v in (new, old))
        yield {
            "rule": f"{has_new} ? ({has_old} ? {new} == {old} : {added}) : !{has_old} || {dropped}",
            "fieldPath": "." + ".".join(path),
            "message": "is part of the run's identity and cannot change; create a new VideoFinetune",
        }


def _forbid_relative_paths(spec: Schema) -> None:
    """Adds rules against relative paths, which `vft run` takes but which mean nothing to a pod."""
    message = "must be an s3:// URL, or an absolute path on a volume that the pods mount"
    paths = [f"{place}.{name}" for place in ("data", "data.sets") for name in ("source", "videoRoot")]
    files = ("image", "lastImage", "video", "controlVideo", "controlMask", "references")
    paths += [f"validation.prompts.{name}" for name in files]
    paths += ["model.adapters.source", "validation.rendering.adapters.source"]
    paths += ["model.denoiser", "train.from.run", "train.lora.initial", "storage.output", "storage.cache"]
    for path in paths:
        field = functools.reduce(
            lambda at, name: at.get("items", at)["properties"][name], path.split("."), spec
        )
        field = field.get("items", field)
        field["x-kubernetes-validations"] = [{"rule": "self.matches('^(s3://[^/]|/)')", "message": message}]


def _finish_run_spec(spec: Schema) -> None:
    """Adds the rules that `_add_rules` does not reach."""
    _add_rules(spec["properties"]["data"]["properties"]["sets"]["items"], DataSet)
    _forbid_relative_paths(spec)


def crd() -> Schema:
    spec = structural_schema(model.Spec)
    _add_rules(spec, model.Spec)
    _finish_run_spec(spec)
    spec["x-kubernetes-validations"] += _identity_rules()
    description = "One fine-tuning run of a video diffusion model."
    schema = _resource(description, spec, Status, names.NAME_PATTERN, names.NAME_RULE)
    return _definition(names.KIND, names.PLURAL, names.SHORT_NAME, schema, _COLUMNS)


def sweep_crd() -> Schema:
    spec = structural_schema(SweepSpec)
    _add_rules(spec, SweepSpec)
    parameter = spec["properties"]["parameters"]["additionalProperties"]
    _add_rules(parameter, Parameter)
    parameter["oneOf"] = [
        {"required": ["values"]},
        {"required": ["min"]},
    ]  # CEL cannot see a list of no type.
    _finish_run_spec(spec["properties"]["template"])
    spec["x-kubernetes-validations"].append(
        {
            "rule": "self.template.storage.output == oldSelf.template.storage.output",
            "fieldPath": ".template.storage.output",
            "message": f"cannot change; create a new {names.SWEEP_KIND}",
        }
    )
    description = "Runs that differ in some settings, and are ranked by their held-out loss."
    schema = _resource(description, spec, SweepStatus, names.SWEEP_NAME_PATTERN, names.SWEEP_NAME_RULE)
    return _definition(names.SWEEP_KIND, names.SWEEP_PLURAL, names.SWEEP_SHORT_NAME, schema, _SWEEP_COLUMNS)


def _resource(
    description: str, spec: Schema, status: type[BaseModel], pattern: str, name_rule: str
) -> Schema:
    # Helm and Flux pass a resource that has no status, as each does until the operator has seen it.
    with_default = structural_schema(status) | {"default": {"observedGeneration": 0}}
    return {
        "description": description,
        "type": "object",
        "required": ["spec"],
        "properties": {"spec": spec, "status": with_default},
        "x-kubernetes-validations": [
            {"rule": f"self.metadata.name.matches('{pattern}')", "message": f"metadata.name {name_rule}"}
        ],
    }


def _definition(
    kind: str, plural: str, short_name: str, schema: Schema, columns: list[tuple[str, str, str]]
) -> Schema:
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [{"name": n, "type": t, "jsonPath": p} for n, t, p in columns],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "singular": kind.lower(), "shortNames": [short_name]},
            "versions": [version],
        },
    }
