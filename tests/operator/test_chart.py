import base64
import tomllib

import pytest

from tests.harness.chart import REGISTRY, admit, config, config_json, helm, of_kind, rendered, rights
from tests.harness.processes import eventually
from tests.harness.tools import ROOT
from vft_operator.companions import render_network_policy


def test_the_chart_passes_lint():
    assert "0 chart(s) failed" in helm("lint", "--strict").stdout


def test_the_defaults_are_an_h100_pool_and_this_version_of_the_trainer():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    defaults = config()
    assert defaults.trainer_image == f"registry.example.com/team/videofinetune-trainer:{version}"
    assert (defaults.default_pool, defaults.pools["h100"].gpus_per_node) == ("h100", 8)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": {}}, "Set image.registry"),
        ({"defaultPool": "a100"}, "defaultPool is a100"),
        ({"pools": {"h100": {"gpusPerNod": 8}}}, "gpusPerNod"),
        ({"pools": {"new": {}}}, "gpusPerNode"),
        ({"scan": {"memory": "4GB"}}, "/scan/memory"),
        ({"image": REGISTRY | {"digests": {"trainer": "abc"}}}, "/image/digests/trainer"),
        ({"pools": {"h100": {"gpuType": "H10"}}}, "/pools/h100/gpuType"),
        ({"pools": {"h100": {"health": {"nodeLabel": "a b"}}}}, "/pools/h100/health/nodeLabel"),
        ({"webhook": {"url": "https://example.com", "secretName": "hook"}}, "only one of webhook.url"),
    ],
)
def test_wrong_values_are_refused(values, words):
    assert words in helm("template", "vft", **values).stderr


def test_the_usual_values_reach_the_operators_pod(kube):
    digests = {"operator": "sha256:" + "a" * 64, "trainer": "sha256:" + "b" * 64}
    zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone]}}
    }
    proxy = {"name": "HTTPS_PROXY", "value": "http://proxy:3128"}
    bodies = rendered(
        image=REGISTRY | {"tag": "1", "digests": digests, "pullPolicy": "Always"},
        commonLabels={"team": "123", "app.kubernetes.io/name": "other"},
        operator={
            "affinity": affinity,
            "podAnnotations": {"a": "b"},
            "priorityClassName": "high",
            "env": [proxy],
        },
        **{part: {"enabled": True} for part in ("alerts", "podMonitors", "dashboard")},
    )
    (deployment,) = of_kind("Deployment", bodies)
    admit(kube, [deployment])
    metadata, pod = deployment["spec"]["template"]["metadata"], deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["image"] == f"registry.example.com/team/videofinetune-operator:1@{digests['operator']}"
    assert (container["imagePullPolicy"], container["env"]) == ("Always", [proxy])
    assert (pod["affinity"], pod["priorityClassName"]) == (affinity, "high")
    assert metadata["annotations"].keys() == {"a", "checksum/config"}
    assert {body["metadata"]["labels"]["team"] for body in [*bodies, {"metadata": metadata}]} == {"123"}
    assert metadata["labels"]["app.kubernetes.io/name"] == "videofinetune"
    settings = config_json(bodies)
    assert settings["trainerImage"].endswith(f"/videofinetune-trainer:1@{digests['trainer']}")
    assert settings["imagePullPolicy"] == "Always"


def test_the_webhooks_url_comes_from_a_secret_and_a_new_one_restarts_the_operator():
    def operator_pod(bodies):
        return of_kind("Deployment", bodies)[0]["spec"]["template"]

    def from_secret(name):
        return [{"name": "VFT_WEBHOOK_URL", "valueFrom": {"secretKeyRef": {"name": name, "key": "url"}}}]

    given, named = (
        rendered(webhook={"url": "https://example.com/a"}),
        rendered(webhook={"secretName": "mine"}),
    )
    (secret,) = of_kind("Secret", given)
    assert base64.b64decode(secret["data"]["url"]) == b"https://example.com/a"
    assert operator_pod(given)["spec"]["containers"][0]["env"] == from_secret(secret["metadata"]["name"])
    assert operator_pod(named)["spec"]["containers"][0]["env"] == from_secret("mine")
    assert not of_kind("Secret", named)
    assert operator_pod(given)["metadata"]["annotations"] != operator_pod(named)["metadata"]["annotations"]


def test_a_standby_brings_a_lease_and_only_the_rights_to_it():
    single, pair = rendered(), rendered(operator={"replicas": 2})
    assert [of_kind("Deployment", bodies)[0]["spec"]["replicas"] for bodies in (single, pair)] == [1, 2]
    assert "lease" not in config_json(single)
    assert config_json(pair)["lease"] == {"namespace": "default", "name": "vft-operator"}
    assert rights(pair) - rights(single) == {
        ("default", "leases", verb) for verb in ("create", "get", "update")
    }


@pytest.mark.parametrize("is_monitored", [False, True])
def test_the_network_policy_is_the_charts_in_chosen_namespaces_and_otherwise_the_operators(
    kube, is_monitored
):
    scraper = {"podSelector": {"matchLabels": {"app": "prometheus"}}}
    enabled = {"networkPolicy": {"from": [scraper]}, "podMonitors": {"enabled": is_monitored}}
    off = rendered(networkPolicy={"enabled": False})
    chosen, everywhere = rendered(namespaces=["a"], **enabled), rendered(**enabled)
    assert of_kind("NetworkPolicy", off) == of_kind("NetworkPolicy", everywhere) == []
    (policy,) = of_kind("NetworkPolicy", chosen)
    admit(kube, [policy])
    operator, other = readers = policy["spec"]["ingress"][1]["from"]
    assert (operator["podSelector"], other) == (of_kind("Deployment", chosen)[0]["spec"]["selector"], scraper)
    assert config_json(everywhere)["networkPolicy"] == {"from": readers}
    assert "networkPolicy" not in config_json(off) | config_json(chosen)
    assert rights(everywhere) - rights(off) == {
        (None, "networkpolicies", verb) for verb in ("get", "create", "patch")
    }


@pytest.mark.parametrize(("is_monitored", "scrapers"), [(False, []), (True, [{"namespaceSelector": {}}])])
def test_by_default_only_a_runs_own_ranks_can_reach_more_than_its_metrics(is_monitored, scrapers):
    run = {
        "apiVersion": "v1",
        "kind": "Run",
        "metadata": {"name": "harbour", "namespace": "team", "uid": "1"},
    }
    settings = config(podMonitors={"enabled": is_monitored}).network_policy
    ranks, readers = render_network_policy(run, settings)["spec"]["ingress"]
    own_ranks = {"videofinetune.dev/run": "harbour", "videofinetune.dev/stage": "train"}
    assert ranks == {"from": [{"podSelector": {"matchLabels": own_ranks}}]}
    assert (readers["from"][1:], readers["ports"]) == (scrapers, [{"port": "progress", "protocol": "TCP"}])


def test_previews_get_a_priority_class_that_preempts_nothing():
    (made,) = (body for body in rendered() if body["kind"] == "PriorityClass")
    assert (config().preview_priority_class, made["preemptionPolicy"]) == (made["metadata"]["name"], "Never")
    assert config(namespaces=["a"]).preview_priority_class is None
    assert config(namespaces=["a"], clusterObjects=True).preview_priority_class
    assert config(clusterObjects=False).preview_priority_class is None


@pytest.mark.slow
def test_kubernetes_own_roles_cover_runs(kube):
    for role in (body for body in rendered() if body["kind"] == "ClusterRole"):
        kube.apply(role)
    for role in ("admin", "view"):
        kube("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}-user")

    def may(user, *what):
        return kube.attempt("auth", "can-i", *what, f"--as={user}-user").stdout == "yes\n"

    eventually(
        lambda: may("admin", "create", "vft") and may("admin", "list", "vft") and may("view", "get", "vft")
    )
    assert not may("view", "create", "vft")
    assert not may("admin", "update", "vft", "--subresource=status")
