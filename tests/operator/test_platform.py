"""The webhook, a standby replica and each run's network policy, against a real API server."""

import pytest
import urllib3

from tests.harness.processes import eventually
from tests.harness.simulated_runs import end_pods, names, pods_of, status_with
from tests.harness.specs import manifest, spec_with
from vft.launch.machine import free_port
from vft.protocol.stages import Plan, Verdict
from vft.protocol.status import Status
from vft_operator.companions import render_network_policy
from vft_operator.config import NetworkPolicy
from vft_operator.webhook import announce

pytestmark = pytest.mark.slow


def test_the_webhook_is_told_of_a_runs_end_across_a_failure_and_a_restart(kube, operator, webhook, tmp_path):
    url, posts = webhook
    with operator(env={"VFT_WEBHOOK_URL": url}):
        kube.apply(manifest(spec_with(ttlSecondsAfterFinished=0)))
        end_pods(kube, "scan-1", Verdict.REFUSED, message="<!channel> no such bucket")
        eventually(lambda: "it answered 503" in (tmp_path / "log").read_text())
    assert "secret-token" not in (tmp_path / "log").read_text()
    with operator(env={"VFT_WEBHOOK_URL": url}):
        eventually(lambda: not names(kube, "vft"))
    _, told = posts
    assert (told["text"], told["message"]) == (
        f"VideoFinetune {kube.namespace}/harbour: Failed",
        "<!channel> no such bucket",
    )


def test_a_run_gets_a_network_policy_in_its_own_namespace_and_a_cleared_exclusion_leaves_the_metrics(
    kube, operator
):
    scraper = {"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}
    url = f"http://127.0.0.1:{free_port()}"
    kube("create", "configmap", "excluded", "--from-literal=gpu-7=ECC")
    with operator("--metrics", url, settings={"networkPolicy": {"from": [scraper]}}):
        kube.apply(manifest())
        end_pods(kube, "scan-1", plan=Plan(complete=True))
        status_with(kube, phase="Succeeded")
        assert b"vft_excluded_nodes 1.0" in urllib3.request("GET", url).data
        kube("delete", "configmap", "excluded")
        assert b"vft_excluded_nodes 0.0" in urllib3.request("GET", url).data
    (policy,) = kube.get("networkpolicies")["items"]
    assert policy["spec"]["podSelector"] == {"matchLabels": {"videofinetune.dev/run": "harbour"}}
    assert policy["spec"]["ingress"][1]["from"] == [scraper]
    assert policy["metadata"]["ownerReferences"][0]["name"] == "harbour"


@pytest.mark.release
def test_a_job_that_is_older_than_the_network_policy_gets_one_which_is_written_once(kube, operator):
    with operator():
        kube.apply(manifest())
        pods_of(kube, "scan-1")
    with operator(settings={"networkPolicy": {"from": [{"podSelector": {}}]}}):
        (policy,) = eventually(lambda: kube.get("networkpolicies")["items"])
    wanted = render_network_policy(kube.get("vft", "harbour"), NetworkPolicy(peers=[{"podSelector": {}}]))
    assert policy["spec"] == wanted["spec"], "a default that the server adds would be patched at every pass"


def test_the_webhook_goes_through_the_environments_proxy(webhook, monkeypatch):
    url, posts = webhook
    monkeypatch.setenv("http_proxy", url.removesuffix("/secret-token"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    announce(f"http://127.0.0.1:{free_port()}/hook", "studio", "harbour", Status())
    assert [post["name"] for post in posts] == ["harbour"]


@pytest.mark.release
def test_a_standby_does_nothing_until_the_leader_has_died(kube, operator):
    settings = {"lease": {"namespace": kube.namespace, "name": "leader"}}
    url = f"http://127.0.0.1:{free_port()}"
    with operator(settings=settings) as leader:
        kube.apply(manifest())
        status_with(kube, stage="scan")
        with operator(
            "--metrics", url, "--liveness", health := f"http://127.0.0.1:{free_port()}/", settings=settings
        ):
            assert urllib3.request("GET", health, retries=urllib3.Retry(20, backoff_factor=0.2)).status == 200
            assert b"vft_pass_seconds_count" in (metrics := urllib3.request("GET", url).data)
            assert (b"vft_leader 0.0" in metrics, b'vft_runs{phase="Scanning"} 0.0' in metrics) == (
                True,
                True,
            )
            leader.kill()
            end_pods(kube, "scan-1", plan=Plan(complete=True))
            status_with(kube, phase="Succeeded", seconds=40)
            assert b"vft_leader 1.0" in urllib3.request("GET", url).data
