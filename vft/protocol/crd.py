"""Derives the CustomResourceDefinition from the spec and status models."""

import functools
import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from vft.protocol import names
from vft.protocol.status import Status
from vft.spec import model
from vft.spec.data import DataSet
from vft.spec.section import Section

Schema = dict[str, Any]

_KEPT = ("description", "type", "format", "enum", "pattern", "required", "minimum", "maximum")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems")
_COLUMNS = [
    ("Phase", "string", ".status.phase"),
    ("Progress", "string", ".status.progress"),
    ("Loss", "number", ".status.loss"),
    ("Held-out", "string", ".status.heldOut"),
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


def crd() -> Schema:
    spec = structural_schema(model.Spec)
    _add_rules(spec, model.Spec)
    _add_rules(spec["properties"]["data"]["properties"]["sets"]["items"], DataSet)
    _forbid_relative_paths(spec)
    spec["x-kubernetes-validations"] += _identity_rules()
    # Helm and Flux pass a resource that has no status, as each does until the operator has seen it.
    status = structural_schema(Status) | {"default": {"observedGeneration": 0}}
    schema = {
        "description": "One fine-tuning run of a video diffusion model.",
        "type": "object",
        "required": ["spec"],
        "properties": {"spec": spec, "status": status},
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
