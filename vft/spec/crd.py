"""Derives the CustomResourceDefinition from the spec and status models."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from vft import names
from vft.spec import model
from vft.spec.section import Section
from vft.status import Status

Schema = dict[str, Any]

_KEPT = ("description", "type", "format", "enum", "pattern", "required", "minimum", "maximum")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems")
_COLUMNS = [
    ("Phase", "string", ".status.phase"),
    ("Progress", "string", ".status.progress"),
    ("Loss", "number", ".status.loss"),
    ("Left", "string", ".status.timeLeft"),
    ("Age", "date", ".metadata.creationTimestamp"),
    ("Message", "string", ".status.message"),
]


def structural_schema(root: type[BaseModel], *, with_defaults: bool = False) -> Schema:
    """Pydantic's JSON Schema in the dialect that Kubernetes takes: no references and no unions."""
    source = root.model_json_schema()

    def convert(node: Schema) -> Schema:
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
        if with_defaults and node.get("default") is not None and "properties" not in node:
            schema["default"] = node["default"]
        if "items" in node:
            schema["items"] = convert(node["items"])
        if "properties" in node:
            schema["properties"] = {name: convert(child) for name, child in node["properties"].items()}
        return schema

    return convert(source)


def _add_rules(schema: Schema, section: type[Section]) -> None:
    if section.rules:
        schema["x-kubernetes-validations"] = [{"rule": r.cel, "message": r.message} for r in section.rules]
    for field in section.model_fields.values():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            _add_rules(schema["properties"][field.alias], field.annotation)


def _identity_rules() -> Iterator[Schema]:
    """They sit on the spec, because a rule on the field would not see it being added or removed."""
    for path, field in model.Spec.identity_fields():
        value = "".join(f".?{key}" for key in path)
        if not field.is_required() and field.default is not None:
            value += f".orValue({json.dumps(field.default)})"
        yield {
            "rule": f"self{value} == oldSelf{value}",
            "fieldPath": "." + ".".join(path),
            "message": "is part of the run's identity and cannot change; create a new VideoFinetune",
        }


def _location_rules() -> Iterator[Schema]:
    """`vft run` also takes paths relative to the job file, which mean nothing to a pod."""
    for section, key in [("data", "source"), ("storage", "output"), ("storage", "cache")]:
        yield {
            "rule": f"self.{section}.?{key}.orValue('/').matches('^(s3://[^/]|/)')",
            "fieldPath": f".{section}.{key}",
            "message": "must be an s3:// URL, or an absolute path on a volume that the pods mount",
        }


def crd() -> Schema:
    spec = structural_schema(model.Spec)
    _add_rules(spec, model.Spec)
    spec["x-kubernetes-validations"] += [*_location_rules(), *_identity_rules()]
    schema = {
        "description": "One fine-tuning run of a video diffusion model.",
        "type": "object",
        "required": ["spec"],
        "properties": {"spec": spec, "status": structural_schema(Status)},
        "x-kubernetes-validations": [
            {
                "rule": f"self.metadata.name.matches('{names.NAME_PATTERN}')",
                "message": f"metadata.name {names.NAME_RULE}",
            }
        ],
    }
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [{"name": n, "type": t, "jsonPath": p} for n, t, p in _COLUMNS],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names.PLURAL}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": names.KIND,
                "plural": names.PLURAL,
                "singular": names.KIND.lower(),
                "shortNames": [names.SHORT_NAME],
            },
            "versions": [version],
        },
    }
