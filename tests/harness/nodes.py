"""Real kubelets and containerd, for a process that has network, mount and PID namespaces of its own.

Nothing outside those namespaces is changed. In particular no cgroup is, so resource requests are
scheduled but not enforced.
"""

import contextlib
import json
import signal
import subprocess
from pathlib import Path

import psutil

from tests.harness import images
from tests.harness.kube import SERVICE_ADDRESS
from tests.harness.processes import eventually, running
from tests.harness.tools import programs

HOST = "10.244.0.1"
"""The bridge's address, at which pods reach the tests' servers."""

_BRIDGE = "pods0"
_WANTED_BY_KUBELET = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}
"""Decoys hold these from the start. Otherwise one kubelet may read a file that the other is rewriting."""


def _run(*command):
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def prepare_namespaces(folder):
    for path in ["/run", "/var/log", "/var/lib/cni", "/var/lib/kubelet"]:
        Path(path).mkdir(exist_ok=True)
        _run("mount", "-t", "tmpfs", "none", path)
    for line in Path("/proc/mounts").read_text().splitlines():
        _, point, kind, *_ = line.split()
        if point == "/sys/fs/cgroup/unified":  # crun will not start on a mix of both cgroup versions.
            _run("umount", point)
        elif kind in {"cgroup", "cgroup2"}:
            _run("mount", "-o", "remount,bind,ro", point)
    for name, value in _WANTED_BY_KUBELET.items():
        if (setting := Path("/proc/sys", name)).exists():
            decoy = folder / setting.name
            decoy.write_text(f"{value}\n")
            _run("mount", "--bind", decoy, setting)
    _run("mount", "--make-rshared", "/")
    # Without an address of its own the bridge borrows a pod's, and cuts off the others when that pod ends.
    _run("ip", "link", "add", _BRIDGE, "address", "02:00:00:00:00:01", "type", "bridge")
    # Holding the API's Service address on the bridge saves running kube-proxy.
    for address in [f"{HOST}/16", f"{SERVICE_ADDRESS}/32"]:
        _run("ip", "address", "add", address, "dev", _BRIDGE)
    for link in ["lo", _BRIDGE]:
        _run("ip", "link", "set", link, "up")


def cluster_dns(folder, kube):
    corefile = folder / "Corefile"
    corefile.write_text(f"""
        . {{
            bind {HOST}
            kubernetes cluster.local in-addr.arpa {{
                kubeconfig {kube.config} test
            }}
        }}
    """)
    return running([programs() / "coredns", "-conf", corefile], folder / "coredns.log")


@contextlib.contextmanager
def node(folder, number, kube, archives):
    name, socket = f"node{number}", f"/run/node{number}.sock"
    home = folder / name
    (home / "cni").mkdir(parents=True)
    _configure_containerd(home, number, socket)
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{socket}",
        "port": 10250 + number,
        "healthzPort": 0,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [HOST],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "podLogsDir": str(home / "logs"),
        # The machine is not this node's to manage.
        "featureGates": {"KubeletInUserNamespace": True},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "failSwapOn": False,
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": True,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
    }
    (home / "kubelet.json").write_text(json.dumps(kubelet))
    command = [
        *(programs() / "kubelet", f"--config={home}/kubelet.json", f"--kubeconfig={kube.config}"),
        *(f"--root-dir={home}/kubelet", f"--cert-dir={home}/pki"),
        *(f"--hostname-override={name}", f"--node-ip={HOST}"),
    ]
    with running(["containerd", "--config", home / "containerd.toml"], home / "containerd.log"):
        eventually(Path(socket).exists, explain=(home / "containerd.log").read_text)
        for archive in archives:
            _run("ctr", "--address", socket, "--namespace", "k8s.io", "images", "import", archive)
        with running(command, home / "kubelet.log"):
            eventually(
                lambda: (
                    kube.attempt("wait", "--for=condition=Ready", "--timeout=0", "node", name).returncode == 0
                ),
                explain=lambda: (home / "kubelet.log").read_text()[-3000:],
            )
            yield


def _configure_containerd(home, number, socket):
    span = {"rangeStart": f"10.244.{number}.1", "rangeEnd": f"10.244.{number}.254"}
    addresses = {
        "type": "host-local",
        "ranges": [[{"subnet": "10.244.0.0/16", "gateway": HOST, **span}]],
        "routes": [{"dst": f"{SERVICE_ADDRESS}/32", "gw": HOST}],
    }
    network = {"type": "bridge", "bridge": _BRIDGE, "ipam": addresses}
    (home / "cni/pods.conflist").write_text(
        json.dumps({"cniVersion": "0.4.0", "name": home.name, "plugins": [network]})
    )
    runtime = home / "crun"
    runtime.write_text('#!/bin/sh\nexec /usr/bin/crun --cgroup-manager=disabled "$@"\n')
    runtime.chmod(0o755)
    (home / "containerd.toml").write_text(f"""
        version = 2
        root = "{home}/containerd"
        state = "/run/{home.name}"
        grpc = {{ address = "{socket}" }}

        [plugins."io.containerd.internal.v1.opt"]
        path = "{home}/opt"

        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{images.SANDBOX}"
        disable_apparmor = true
        disable_cgroup = true
        restrict_oom_score_adj = true
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{home}/cni" }}

        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = {{ BinaryName = "{runtime}" }}
    """)


@contextlib.contextmanager
def frozen(name):
    """Stops one of this harness's nodes dead, with its pods, and wakes them all afterwards."""
    marks = {f"--hostname-override={name}", f"/run/{name}.sock"}  # Its kubelet, and its containers' shims.
    processes = []
    for process in psutil.process_iter(["cmdline"]):
        if marks & set(process.info["cmdline"] or ()):
            processes += [process, *process.children(recursive=True)]

    def tell_all(number):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    tell_all(signal.SIGSTOP)
    try:
        yield
    finally:
        tell_all(signal.SIGCONT)
