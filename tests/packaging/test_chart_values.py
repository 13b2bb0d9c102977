"""The chart's values and the operator's `Config` describe the same settings."""

import json
import re
import shutil
import typing

import pytest
from pydantic import BaseModel
from ruamel.yaml import YAML

from tests.compatibility.release import Release
from tests.harness.chart import CHART, REGISTRY, admit, config, config_json, helm, of_kind, rendered
from tests.harness.specs import manifest
from tests.harness.tiers import quick_only
from tests.harness.tools import ROOT
from vft.protocol.stages import Stage
from vft.protocol.status import Status
from vft.spec import Spec
from vft.spec.model import GpuType
from vft.spec.resolved import overlay
from vft_operator.config import Config, Limits, Pool, Scan
from vft_operator.render import render_job

SCHEMA = json.loads((CHART / "values.schema.json").read_text())
POOL, SCAN = SCHEMA["properties"]["pools"]["additionalProperties"], SCHEMA["properties"]["scan"]
EXAMPLES = sorted(
    str(path.relative_to(ROOT / "examples"))
    for folder in ("pools", "clusters")
    for path in ROOT.glob(f"examples/{folder}/*.yaml")
)
TEXTS = [
    "",
    "a",
    "a.b-c",
    "A/b",
    "a/B",
    "{{ $(b) }}",
    "EUR",
    "2",
    "0.5",
    "500m",
    "1Gi",
    "http://a:1/",
    "a" * 253,
]


def allowed_values(schema):
    """Values at the edges of what a part of the schema allows. Each object has all its settings."""
    if "$ref" in schema:
        schema = SCHEMA["definitions"][schema["$ref"].rpartition("/")[2]]
    if "enum" in schema:
        return schema["enum"]
    types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    return [value for kind in types for value in values_of_type(kind, schema)]


def values_of_type(kind, schema):
    if kind in {"integer", "number"}:
        fractions = [1e-7] if kind == "number" else []
        return [schema.get("minimum", 1), schema.get("maximum", 2**31), *fractions]
    if kind == "string":
        lengths = range(schema.get("minLength", 0), schema.get("maxLength", 999) + 1)
        return [text for text in TEXTS if len(text) in lengths and re.search(schema.get("pattern", ""), text)]
    if kind == "array":
        return [[], allowed_values(schema["items"])]
    if kind == "object" and "properties" in schema:
        choices = {name: allowed_values(inner) for name, inner in schema["properties"].items()}
        return [
            {name: values[index % len(values)] for name, values in choices.items()}
            for index in range(max(map(len, choices.values())))
        ]
    if kind == "object":
        inner = schema.get("additionalProperties")
        return [{"labels": value} for value in (allowed_values(inner) if inner else [{"a": "{{ b }}"}])]
    return {"boolean": [False, True], "null": [None]}[kind]


def settings_of_schema(schema):
    """The names of the settings, as a tree. A pod template is one setting."""
    return {name: settings_of_schema(inner) for name, inner in schema.get("properties", {}).items()}


def settings_of_model(annotation):
    for kind in typing.get_args(annotation) or [annotation]:
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return {field.alias: settings_of_model(field.annotation) for field in kind.model_fields.values()}
    return {}


def test_the_values_and_the_operator_know_the_same_settings():
    assert settings_of_schema(POOL) == settings_of_model(Pool)
    assert settings_of_schema(SCAN) == settings_of_model(Scan)
    assert {*POOL["properties"]["gpuType"]["enum"]} == {*typing.get_args(GpuType)}
    written = config_json(
        rendered(
            image=REGISTRY | {"pullPolicy": "Always"},
            operator={"replicas": 2},
            networkPolicy={"enabled": True},
        )
    )
    assert {*written, "webhookUrl"} == {*settings_of_model(Config)}, "the webhook's URL comes from a Secret"
    assert Config.model_validate(written).lease.name == "vft-operator"


def test_all_that_the_schema_allows_reaches_the_operator_which_can_use_it():
    pools = {f"pool-{index}": pool for index, pool in enumerate(allowed_values(POOL))}
    written = config_json(rendered(pools=pools))
    assert {name: written["pools"][name] for name in pools} == pools
    accepted = Config.model_validate_json(json.dumps(written))
    run = overlay(manifest(), {"metadata": {"namespace": "a", "uid": "1234"}})
    spec = Spec.model_validate(run["spec"])
    for name, pool in pools.items():
        # Limits, and two queues at once, refuse a run with a message of their own.
        unlimited = accepted.pools[name].but(limits=Limits(), volcano_queue=None)
        job = render_job(run, spec, Status(stage=Stage.TRAIN), accepted.but(pools={"h100": unlimited}))
        assert job["spec"]["template"]["spec"]["containers"][0]["image"] == pool["image"]


def emptied(values):
    """For each value, the values that set only it to null, as a YAML key with nothing after it does."""
    for name, value in values.items():
        yield {name: None}
        if isinstance(value, dict):
            yield from ({name: inner} for inner in emptied(value))


@pytest.mark.release
def test_a_value_that_is_left_empty_is_refused_by_the_chart_or_accepted_by_the_operator():
    for values in emptied(YAML(typ="safe").load(CHART / "values.yaml")):
        values = {"image": REGISTRY | values["image"]} if values.get("image") else values
        if complaint := helm("template", "vft", **values).stderr:
            assert re.search("missing propert|minProperties|Set image.registry|got null", complaint), values
        else:
            assert config(**values).default_pool == "h100"


@pytest.mark.parametrize("example", quick_only(EXAMPLES, ["clusters/eks.yaml", "clusters/dra.yaml"]))
def test_the_examples_give_pods_that_the_cluster_takes(kube, example):
    if example == "clusters/gke.yaml":  # It has a hostPath.
        kube("label", "namespace", kube.namespace, "pod-security.kubernetes.io/enforce-")
    bodies = rendered(**YAML(typ="safe").load(ROOT / "examples" / example))
    accepted = Config.model_validate(config_json(bodies))
    run = overlay(manifest(), {"metadata": {"namespace": kube.namespace, "uid": "1234"}})
    spec = Spec.model_validate(run["spec"])
    scan, train = (
        render_job(run, spec, Status(stage=stage), accepted) for stage in (Stage.SCAN, Stage.TRAIN)
    )
    (doctor,), (fabric,) = of_kind("Pod", bodies), of_kind("Job", bodies)
    admit(kube, [scan, train, doctor, fabric])

    def hardware(pod):
        (container,) = pod["containers"]
        limits = {name: str(count) for name, count in container["resources"].get("limits", {}).items()}
        return container["image"], limits, pod.get("resourceClaims"), pod.get("nodeSelector")

    pods = doctor["spec"], fabric["spec"]["template"]["spec"]
    assert [hardware(pod) for pod in pods] == [hardware(train["spec"]["template"]["spec"])] * 2


@pytest.mark.parametrize("release", [pytest.param("fd07bce", marks=pytest.mark.release), "0d2c6c4"])
def test_an_upgrade_that_reuses_a_releases_values_renders(release, tmp_path):
    """With --reuse-values, Helm takes the installed release's values in place of the new chart's defaults."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    Release(release).unpack_fixtures(chart, "./values.yaml")
    bodies = rendered(chart=chart)
    assert [body["kind"] for body in bodies] == [body["kind"] for body in rendered()]
    assert Config.model_validate(config_json(bodies)).default_pool == "h100"
    switched_on = {
        part: {"enabled": True} for part in ("alerts", "podMonitors", "dashboard", "networkPolicy")
    }
    assert len(of_kind("PodMonitor", rendered(chart=chart, **switched_on))) == 2
