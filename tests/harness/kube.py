"""A real Kubernetes control plane, which needs no root, and kubectl and helm pointed at a cluster."""

import contextlib
import json
import secrets
import subprocess
import urllib.request
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

from tests.harness.processes import eventually, running
from tests.harness.tools import programs
from vft.launch.machine import free_port

SERVICE_ADDRESS = "10.96.0.1"


@dataclass(frozen=True)
class Kube:
    config: Path
    namespace: str = "default"

    def attempt(self, *args, given=None, program="kubectl"):
        command = [
            programs() / program,
            f"--kubeconfig={self.config}",
            f"--namespace={self.namespace}",
            *args,
        ]
        text = given if given is None or isinstance(given, str) else json.dumps(given)
        return subprocess.run(command, input=text, capture_output=True, text=True)

    def __call__(self, *args, **options):
        done = self.attempt(*args, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, body):
        return self("apply", "-f", "-", given=body)

    def get(self, *args):
        return json.loads(self("get", *args, "-o", "json"))

    def patch(self, kind, name, change, *options):
        return self("patch", kind, name, "--type=merge", "-p", json.dumps(change), *options)

    def in_new_namespace(self):
        name = f"test-{uuid.uuid4().hex[:8]}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        return replace(self, namespace=name)


@contextlib.contextmanager
def control_plane(folder, *, address="127.0.0.1", port=None):
    """etcd, the API server, the controllers and the scheduler."""
    port, token = port or free_port(), secrets.token_hex(16)
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=api"),
            *("-addext", f"subjectAltName=IP:{address}", "-keyout", key, "-out", certificate),
        ],
        check=True,
        capture_output=True,
    )
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    kube = Kube(folder / "kubeconfig")
    cluster = {"server": f"https://{address}:{port}", "certificate-authority": str(certificate)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    kube.config.write_text(json.dumps(config))
    etcd = f"http://127.0.0.1:{free_port()}"

    with contextlib.ExitStack() as stack:

        def start(program, **flags):
            options = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
            stack.enter_context(running([programs() / program, *options], folder / f"{program}.log"))

        start(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=f"http://127.0.0.1:{free_port()}",
            unsafe_no_fsync="true",  # A sync would wait behind the images that have just been written.
        )
        # The API server gives up on etcd after 20 seconds.
        etcd_log = folder / "etcd.log"
        eventually(
            lambda: _answers(f"{etcd}/health"), seconds=180, explain=lambda: etcd_log.read_text()[-3000:]
        )
        start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address=address,
            secure_port=port,
            advertise_address=SERVICE_ADDRESS,
            endpoint_reconciler_type="none",
            service_cluster_ip_range=f"{SERVICE_ADDRESS}/24",
            tls_cert_file=certificate,
            tls_private_key_file=key,
            token_auth_file=folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=certificate,
            service_account_signing_key_file=key,
            kubelet_preferred_address_types="InternalIP",
        )
        api_log = folder / "kube-apiserver.log"
        eventually(
            lambda: kube.attempt("get", "--raw=/readyz").returncode == 0,
            explain=lambda: api_log.read_text()[-3000:],
        )
        client = {"kubeconfig": kube.config, "leader_elect": "false", "secure_port": 0}
        start("kube-controller-manager", root_ca_file=certificate, **client)
        start("kube-scheduler", **client)
        eventually(lambda: kube.attempt("get", "serviceaccount", "default").returncode == 0)
        yield kube


def _answers(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=1):
        return True
    return False
