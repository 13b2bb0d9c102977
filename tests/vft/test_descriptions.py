"""The fields' descriptions are all that `kubectl explain` shows, since the CRDs carry no defaults."""

import json
import re

import pytest

from tests.harness.schemas import fields
from vft.protocol.crd import crd, sweep_crd
from vft.spec.sweep import SweepSpec

MOST_ANNOTATION_BYTES = 256 * 1024
"""A client-side `kubectl apply` keeps the whole object in an annotation. etcd's own limit is 1.5 MiB."""


@pytest.mark.parametrize("definition", [crd, sweep_crd])
def test_every_field_is_described(definition):
    root = definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert [path for path, field in fields(root) if "." in path and not field.get("description")] == []


@pytest.mark.parametrize("definition", [crd, sweep_crd])
def test_a_definition_can_be_applied_client_side(definition):
    assert len(json.dumps(definition())) < MOST_ANNOTATION_BYTES


def test_a_description_names_its_fields_default():
    def names_it(field):
        said = re.search(r"(The default is|If unset,) (.*)", " ".join(field["description"].split()))
        words = {word.strip("`.,") for word in said[2].split()} if said else set()
        if isinstance(default := field["default"], bool | str):
            return ({"": "empty", "none": "nothing"}.get(default) or json.dumps(default).strip('"')) in words
        return default in {float(word) for word in words if re.fullmatch(r"\d[\d.e-]*", word)}

    schema = SweepSpec.model_json_schema()
    with_a_default = {
        f"{section['title']}.{name}": field
        for section in [schema, *schema["$defs"].values()]
        for name, field in section.get("properties", {}).items()
        if isinstance(field.get("default"), int | float | str)
    }
    assert "Lora.rank" in with_a_default
    assert [name for name, field in with_a_default.items() if not names_it(field)] == []
