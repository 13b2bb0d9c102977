"""Serves the pod's progress: /progress for the operator, /state for its peers, /metrics for Prometheus."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from vft.protocol.stages import Progress, Stage
from vft_trainer.supervisor.peers import PodState

_GAUGES = {
    "done": "Clips scanned, cache entries encoded, steps trained or samples rendered.",
    "total": "What vft_stage_done will reach.",
    "saved": "How much of vft_stage_done would survive the pod.",
    "loss": "The training loss, averaged over recent steps.",
    "held_out_loss": "The last loss at fixed noise and timesteps.",
    "seconds_left": "Until the stage ends, at its recent pace.",
}


class _ProgressCollector(Collector):
    def __init__(self, progress: Callable[[], Progress | None], stage: Stage) -> None:
        self._progress = progress
        self._stage = stage

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if not (progress := self._progress()):
            return
        for name, meaning in _GAUGES.items():
            if (value := getattr(progress, name)) is not None:
                yield _gauge(f"vft_stage_{name}", meaning, "stage", {self._stage: value})
        if restart := progress.restart:
            yield GaugeMetricFamily(
                "vft_restarts_in_place", "Times the ranks were started anew.", restart.count
            )
        if slow := progress.straggler:
            meaning = "The time that a steadily slow rank needs, over that of its peers."
            yield _gauge("vft_straggler_slowdown", meaning, "rank", {str(slow.rank): slow.slowdown})
        if progress.gpu_time:
            yield _gauge("vft_gpu_time_share", "Of the run's GPU time so far.", "use", progress.gpu_time)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge


def serve(
    progress: Callable[[], Progress | None],
    state: Callable[[], PodState],
    stage: Stage,
    address: tuple[str, int],
) -> None:
    records: dict[str, Callable[[], Progress | PodState | None]] = {"/progress": progress, "/state": state}

    class Handler(MetricsHandler):
        registry = CollectorRegistry()

        def do_GET(self) -> None:  # noqa: N802
            if self.path not in records:
                super().do_GET()
            elif record := records[self.path]():
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(record.model_dump_json().encode())
            else:
                self.send_error(HTTPStatus.NOT_FOUND, "the stage is still starting")

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

    Handler.registry.register(_ProgressCollector(progress, stage))
    threading.Thread(target=Server(address, Handler).serve_forever, daemon=True).start()
