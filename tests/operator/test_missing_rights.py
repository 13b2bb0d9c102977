"""Under a role that our chart did not make, the operator does without what it may not read."""

import contextlib
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import kubernetes
import pytest

from vft_operator import exclusions, nodes
from vft_operator.api import Api, ApiError
from vft_operator.blockers import why_blocked
from vft_operator.config import ObjectName, Pool
from vft_operator.observed import Admission

JOB = {"metadata": {"namespace": "team", "uid": "1"}, "spec": {}}
READS = {
    "a pool's nodes": (lambda api: nodes.pool_nodes(api, Pool(gpus_per_node=8)), {}),
    "whether a node is gone": (lambda api: nodes.is_gone(api, "gpu-0"), False),
    "the excluded nodes": (lambda api: exclusions.read(api, ObjectName(namespace="vft", name="bad")), None),
    "why a Job has no pods": (lambda api: why_blocked(api, JOB), (None, Admission())),
}


@contextlib.contextmanager
def api_that_answers(status):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield Api(kubernetes.client.Configuration(host=f"http://127.0.0.1:{server.server_port}"))


@pytest.mark.parametrize(("read", "unknown"), READS.values(), ids=READS)
def test_what_is_forbidden_is_unknown_and_any_other_error_fails_the_pass(read, unknown):
    with api_that_answers(HTTPStatus.FORBIDDEN) as api:
        assert read(api) == unknown
    with api_that_answers(HTTPStatus.INTERNAL_SERVER_ERROR) as api, pytest.raises(ApiError):
        read(api)
