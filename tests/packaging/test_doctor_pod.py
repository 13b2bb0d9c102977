"""The pod of `helm test` must have a train pod's RDMA devices, or its check of locked memory is skipped."""

import json
import subprocess

from ruamel.yaml import YAML

from tests.harness.tools import ROOT, programs


def test_the_doctor_gets_a_fabrics_devices_and_privileges_but_not_its_sidecar():
    trainer = {"name": "trainer", "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}}
    spec = {"securityContext": {"runAsUser": 0}, "containers": [{"name": "sidecar"}, trainer]}
    fabric = {"resources": {"rdma/ib": 1}, "podTemplate": {"spec": spec}}
    pools = {"cpu": {"gpusPerNode": 0, "fabric": fabric}, "h100": {"fabric": fabric}}
    rendered = subprocess.check_output(
        [programs() / "helm", "template", "vft", ROOT / "charts/videofinetune", "--values=-"],
        input=json.dumps({"image": {"registry": "registry.example.com/team"}, "pools": pools}),
        text=True,
    )
    cpu, h100 = (body["spec"] for body in YAML(typ="safe").load_all(rendered) if body["kind"] == "Pod")

    (container,) = h100["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 8, "rdma/ib": 1}
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["IPC_LOCK"]}
    assert h100["securityContext"]["runAsUser"] == 0
    assert "limits" not in cpu["containers"][0]["resources"], "only pods with GPUs get the fabric"
