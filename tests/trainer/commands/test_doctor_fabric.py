"""`vft doctor --node`: real all-reduces between nodes that are processes of this machine."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.chart import of_kind, rendered
from tests.harness.commands import vft, warm_start
from tests.harness.pretend_cuda.settings import Machine
from vft.common.errors import UserError
from vft.launch.machine import free_port
from vft.protocol.stages import Network
from vft_trainer.commands import doctor
from vft_trainer.commands.doctor_checks.fabric import judge
from vft_trainer.commands.doctor_checks.nodes import Nodes, wait_for

PAIR = Nodes(hosts=("first", "second"), rank=1)


@pytest.fixture
def on_two_nodes(monkeypatch, tmp_path):
    """Gives each node's last check."""

    def check(gpus, machine=None, **demands):
        for name, value in warm_start({"GLOO_SOCKET_IFNAME": "lo"} | (machine or {})).items():
            monkeypatch.setenv(name, value)
        nodes = Nodes(hosts=("127.0.0.1", "127.0.0.1"), port=free_port(), wait_seconds=0, **demands)

        def on_node(rank):
            (scratch := tmp_path / str(rank)).mkdir()
            return list(doctor.check_fabric(nodes.but(rank=rank), gpus[rank], scratch))[-1]

        with ThreadPoolExecutor() as threads:
            return list(threads.map(on_node, range(2)))

    return check


@pytest.mark.slow
@pytest.mark.parametrize(
    ("floor", "result"), [(1e-6, "passed"), pytest.param(1e6, "failed", marks=pytest.mark.release)]
)
def test_the_command_of_helm_test_gives_two_nodes_the_same_verdict(floor, result):
    pool = {"gpusPerNode": 0, "health": {"minGigabytesPerSecond": floor}}
    (job,) = of_kind("Job", rendered(pools={"h100": pool}))
    command = " ".join(job["spec"]["template"]["spec"]["containers"][0]["command"][1:])
    command = re.sub(r"--node \S+", "--node 127.0.0.1", command) + f" --port {free_port()} --json"
    env = warm_start({"GLOO_SOCKET_IFNAME": "lo"})

    def on_node(rank):
        done = vft(*command.replace("$(JOB_COMPLETION_INDEX)", str(rank)).split(), env=env)
        assert done.returncode == (result == "failed"), done.stderr
        return json.loads(done.stdout)["checks"][-1]

    with ThreadPoolExecutor() as threads:
        first, second = threads.map(on_node, range(2))
    assert (first["name"], first["result"], first) == ("fabric", result, second)
    assert re.match(r"all-reduce between 2 CPU ranks on 2 nodes at [\d.]+ GB/s over gloo", first["detail"])


@pytest.mark.release
def test_a_demand_on_the_fabric_is_refused_without_nodes():
    done = vft("doctor", "--rdma")
    assert (done.returncode, "give --node once for each" in done.stderr) == (1, True)


@pytest.mark.release
def test_gpus_that_fall_back_to_tcp_fail_even_where_the_pool_takes_nccls_log(on_two_nodes):
    first, second = on_two_nodes([2, 2], Machine().environment() | {"NCCL_DEBUG": "WARN"}, needs_rdma=True)
    assert (first.result, first) == ("failed", second)
    assert re.match(r"all-reduce between 4 GPUs on 2 nodes at .* over Socket, which is TCP", first.detail)


@pytest.mark.release
def test_nodes_with_different_numbers_of_gpus_fail_at_once(on_two_nodes):
    first, second = on_two_nodes([0, 1], Machine(gpus=1).environment())
    assert (first.result, second.result, "have [0, 1] GPUs" in first.detail) == ("failed", "failed", True)


@pytest.mark.parametrize(
    ("demands", "is_tcp", "result", "words"),
    [
        ({}, True, "passed", "16 GPUs on 2 nodes at 40 GB/s over X"),
        ({"needs_rdma": True}, True, "failed", "TCP and not RDMA"),
        ({"needs_rdma": True, "min_gigabytes_per_second": 40}, False, "passed", "40 GB/s"),
        ({"min_gigabytes_per_second": 40.5}, False, "failed", "the floor is 40.5 GB/s"),
    ],
)
def test_the_fabric_is_held_to_the_pools_demands(demands, is_tcp, result, words):
    measured = Network(transport="X", is_tcp=is_tcp, gigabytes_per_second=40)
    check = judge(measured, PAIR.but(**demands), "16 GPUs")
    assert (check.result, words in check.detail) == (result, True), check


def resolve_only(monkeypatch, known, then=()):
    """The names in `then` get their addresses after their first lookup."""
    known = {*known}

    def look_up(host, _):
        if host not in known:
            known.update(then)
            raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", look_up)


@pytest.mark.parametrize(
    ("known", "result", "words"),
    [(["second"], "skipped", "first has no address"), ([], "failed", "own name, second, has no address")],
)
def test_a_node_that_stays_alone_skips_the_fabric_unless_dns_is_broken(
    monkeypatch, tmp_path, known, result, words
):
    resolve_only(monkeypatch, known)
    (check,) = doctor.check_fabric(PAIR.but(wait_seconds=0), 0, tmp_path)
    assert (check.result, words in check.detail) == (result, True), check


def test_a_node_that_comes_late_is_waited_for(monkeypatch):
    resolve_only(monkeypatch, ["second"], then=["first"])
    monkeypatch.setattr("time.sleep", lambda _: None)
    assert wait_for(PAIR).result == "passed"


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (Nodes(needs_rdma=True), "give --node once for each"),
        (PAIR.but(rank=None), "from 0 to 1"),
        (PAIR.but(rank=2), "from 0 to 1"),
        (PAIR.but(hosts=("a..b", "c..d")), "'a..b' is neither"),
    ],
)
def test_wrong_options_are_refused(nodes, words):
    with pytest.raises(UserError, match=words):
        wait_for(nodes)
