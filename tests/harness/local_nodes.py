"""Nodes for a control plane without kubelets, whose pods are processes of this machine.

The real scheduler places pods on them, by GPUs that they only advertise. Each pod has a loopback address of
its own, its Secrets and its files, a log that kubectl can read, and SIGTERM when it is deleted. Whatever
asks for GPUs is started on the CPU. Nothing needs root or an image.
"""

import base64
import contextlib
import json
import os
import random
import re
import ssl
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import urllib3

from tests.harness.background import repeating
from tests.harness.commands import warm_start
from vft.launch.machine import free_port
from vft.protocol import names
from vft_trainer.supervisor.mailbox import Mailbox

_H100 = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
_CAPACITY = {"cpu": 96, "memory": "2Ti", "ephemeral-storage": "2Ti", "pods": 110, "nvidia.com/gpu": 8}
_SECONDS_BETWEEN_SYNCS = 0.4
_SECONDS_BETWEEN_HEARTBEATS = 8


@dataclass
class _Container:
    process: subprocess.Popen
    folder: Path
    is_stopping: bool = False


class LocalNodes:
    def __init__(self, kube, folder, count):
        self._kube, self._folder = kube, folder
        self._config = json.loads(kube.config.read_text())
        cluster = self._config["clusters"][0]["cluster"]
        self._server, self.certificate = cluster["server"], Path(cluster["certificate-authority"])
        self._http = urllib3.PoolManager(ca_certs=str(self.certificate))
        self._nodes = [f"gpu-{number}" for number in range(count)]
        self._network = (
            f"127.{random.randrange(1, 255)}.{random.randrange(1, 255)}"  # Tests run side by side.
        )
        self._addresses, self._ports, self._containers = {}, {}, {}

    def log(self, namespace, pod):
        return self._folder / namespace / pod / "log"

    def first_rank(self, pod):
        scratch = self._containers[pod["metadata"]["uid"]].folder / "scratch"
        return psutil.Process(Mailbox(scratch / "pod-0/mailbox").pids()[0])

    def register(self, log_port):
        for node in self._nodes:
            status = {
                "capacity": _CAPACITY,
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
            }
            metadata = {"name": node, "labels": _H100 | {"kubernetes.io/hostname": node}}
            self._ask("POST", "nodes", {"metadata": metadata, "status": status})

    def beat(self):
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": _now()}
        for node in self._nodes:
            self._ask("PATCH", f"nodes/{node}/status", {"status": {"conditions": [ready]}})

    def sync(self):
        """Starts the pods that are new, stops those that are deleted, and reports those that have ended."""
        for pod in self._ask("GET", "pods?fieldSelector=spec.nodeName!=")["items"]:
            metadata = pod["metadata"]
            container, is_deleted = self._containers.get(metadata["uid"]), "deletionTimestamp" in metadata
            if container is None and not is_deleted:
                self._start(pod)
            elif container and container.process.poll() is None:
                if is_deleted and not container.is_stopping:
                    container.is_stopping = True
                    container.process.terminate()
            elif container and pod["status"]["phase"] == "Running":
                self._report_end(pod, container)
            elif is_deleted:
                self._ask("DELETE", f"{_path(pod)}?gracePeriodSeconds=0")

    def stop(self):
        for container in self._containers.values():
            container.process.terminate()
        for container in self._containers.values():
            container.process.wait()

    def _start(self, pod):
        metadata, spec = pod["metadata"], pod["spec"]
        (container,) = spec["containers"]
        log = self.log(metadata["namespace"], metadata["name"])
        (folder := log.parent).mkdir(parents=True, exist_ok=True)
        (folder / "termination-log").touch()
        address = self._address(spec.get("hostname", metadata["name"]))
        index = metadata.get("annotations", {}).get(names.JOB_INDEX_KEY, "0")
        env = {
            name: value for name, value in os.environ.items() if not name.startswith(("AWS_ACC", "AWS_SEC"))
        }
        env = {name: value for name, value in env.items() if not name.startswith("KUBERNETES_")}
        env |= {"JOB_COMPLETION_INDEX": index, "VFT_POD_IP": address, "GLOO_SOCKET_IFNAME": "lo"}
        for source in container.get("envFrom", []):
            secret = self._ask(
                "GET", f"namespaces/{metadata['namespace']}/secrets/{source['secretRef']['name']}"
            )
            env |= {name: base64.b64decode(value).decode() for name, value in secret["data"].items()}
        if container["name"] == "operator":
            arguments = self._operator_arguments(pod, folder, address)
            env["KUBECONFIG"] = str(self._service_account_config(pod, folder))
        elif container["command"][0] == "vft":
            arguments = self._doctor_arguments(container["command"], index)
        else:
            arguments = self._stage_arguments(pod, folder)
        with log.open("wb") as sink:
            command = [sys.executable, "-m", *arguments]
            process = subprocess.Popen(command, env=env | warm_start(), cwd=folder, stdout=sink, stderr=sink)
        self._containers[metadata["uid"]] = _Container(process, folder)
        ready = [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")]
        self._report(pod, "Running", {"running": {"startedAt": _now()}}, podIP=address, conditions=ready)

    def _operator_arguments(self, pod, folder, address):
        (volume,) = (volume["configMap"] for volume in pod["spec"]["volumes"] if "configMap" in volume)
        found = self._ask("GET", f"namespaces/{pod['metadata']['namespace']}/configmaps/{volume['name']}")
        (folder / "config.json").write_text(found["data"]["config.json"])
        given = pod["spec"]["containers"][0]["args"]
        return [
            "vft_operator",
            *(word.replace("/etc/vft", ".").replace("0.0.0.0", address) for word in given),
        ]

    def _service_account_config(self, pod, folder):
        account = (
            f"namespaces/{pod['metadata']['namespace']}/serviceaccounts/{pod['spec']['serviceAccountName']}"
        )
        token = self._ask("POST", f"{account}/token", {"spec": {}})["status"]["token"]
        users = [{"name": "admin", "user": {"token": token}}]
        (file := folder / "kubeconfig").write_text(json.dumps(self._config | {"users": users}))
        return file

    def _doctor_arguments(self, command, index):
        line = re.sub(r"--gpus \d+", "--gpus 0", " ".join(command)).replace("$(JOB_COMPLETION_INDEX)", index)
        return re.sub(r"--node (\S+)", lambda found: f"--node {self._address(found[1])}", line).split()

    def _stage_arguments(self, pod, folder):
        request = json.loads(pod["metadata"]["annotations"][names.REQUEST_ANNOTATION])
        request["spec"]["compute"]["gpusPerNode"] = 0
        request |= {"scratch": str(folder / "scratch"), "peers": list(map(self._address, request["peers"]))}
        if rendezvous := request["rendezvous"]:
            port = self._ports.setdefault(rendezvous["host"], free_port())
            request["rendezvous"] = {"host": "127.0.0.1", "port": port}
        (folder / "scratch").mkdir()
        (folder / "task.json").write_text(json.dumps(request))
        return ["vft_trainer.supervisor", str(folder / "task.json"), str(folder / "termination-log")]

    def _address(self, host):
        """A pod's name may come with its subdomain."""
        return self._addresses.setdefault(
            host.partition(".")[0], f"{self._network}.{len(self._addresses) + 1}"
        )

    def _report_end(self, pod, container):
        code = container.process.returncode
        end = {
            "exitCode": code if code >= 0 else 128 - code,
            "message": (container.folder / "termination-log").read_text(),
            "finishedAt": _now(),
        }
        unready = [{"type": kind, "status": "False"} for kind in ("Ready", "ContainersReady")]
        self._report(pod, "Failed" if code else "Succeeded", {"terminated": end}, conditions=unready)

    def _report(self, pod, phase, state, **others):
        (container,) = pod["spec"]["containers"]
        known = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0}
        statuses = [known | {"state": state, "ready": "running" in state}]
        status = {"phase": phase, "containerStatuses": statuses, **others}
        self._ask("PATCH", f"{_path(pod)}/status", {"status": status})

    def _ask(self, method, path, body=None):
        """A pod may go between two requests, so that is no error."""
        headers = {
            "Authorization": f"Bearer {self._config['users'][0]['user']['token']}",
            "Content-Type": f"application/{'strategic-merge-patch+json' if method == 'PATCH' else 'json'}",
        }
        answer = self._http.request(method, f"{self._server}/api/v1/{path}", json=body, headers=headers)
        assert answer.status < 300 or (answer.status == 404 and "/pods/" in path), answer.data
        return answer.json()


def _path(pod):
    return f"namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


@contextlib.contextmanager
def _serving_logs(nodes):
    """As a kubelet does, at /containerLogs/NAMESPACE/POD/CONTAINER. It gives the port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            _, _, namespace, pod, _ = urlsplit(self.path).path.split("/")
            self.send_response(200)
            self.send_header("Content-Length", str(len(content := nodes.log(namespace, pod).read_bytes())))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(nodes.certificate, nodes.certificate.with_name("key.pem"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@contextlib.contextmanager
def local_nodes(kube, folder, count):
    """So many nodes of eight H100s each. `kube` must be a control plane of the test's own."""
    nodes = LocalNodes(kube, folder, count)
    with _serving_logs(nodes) as port:
        nodes.register(port)
        try:
            with (
                repeating(nodes.beat, _SECONDS_BETWEEN_HEARTBEATS),
                repeating(nodes.sync, _SECONDS_BETWEEN_SYNCS),
            ):
                yield nodes
        finally:
            nodes.stop()
