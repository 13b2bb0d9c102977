"""Serves the pod's progress: JSON at /progress for the operator, and /metrics for Prometheus."""

import socket
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from vft.stages import Stage
from vft_trainer.supervisor.mailbox import Mailbox

_GAUGES = {
    "done": "Clips scanned, cache entries encoded, steps trained or samples rendered.",
    "total": "What vft_stage_done will reach.",
    "saved": "How much of vft_stage_done would survive the pod.",
    "loss": "The training loss, averaged over recent steps.",
    "held_out_loss": "The last loss at fixed noise and timesteps.",
    "seconds_left": "Until the stage ends, at its recent pace.",
}


class _ProgressCollector(Collector):
    def __init__(self, mailbox: Mailbox, stage: Stage) -> None:
        self._mailbox = mailbox
        self._stage = stage

    def collect(self) -> Iterator[GaugeMetricFamily]:
        progress = self._mailbox.progress()
        for name, meaning in _GAUGES.items():
            if (value := getattr(progress, name, None)) is not None:
                gauge = GaugeMetricFamily(f"vft_stage_{name}", meaning, labels=["stage"])
                gauge.add_metric([self._stage], value)
                yield gauge


def serve(mailbox: Mailbox, stage: Stage, *, host: str, port: int) -> None:
    class Handler(MetricsHandler):
        registry = CollectorRegistry()

        def do_GET(self) -> None:  # noqa: N802
            if self.path != "/progress":
                super().do_GET()
            elif progress := mailbox.progress():
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(progress.model_dump_json().encode())
            else:
                self.send_error(HTTPStatus.NOT_FOUND, "the stage is still starting")

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    Handler.registry.register(_ProgressCollector(mailbox, stage))
    threading.Thread(target=Server((host, port), Handler).serve_forever, daemon=True).start()
