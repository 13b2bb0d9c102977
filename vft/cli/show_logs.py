"""`vft logs`: from the pod while the cluster has it, and otherwise from the run's output."""

import logging
from dataclasses import dataclass

from vft.common.errors import ExplainedError, UserError
from vft.launch.cluster import Resource, pod_to_read
from vft.launch.locate import open_output
from vft.protocol.stages import Stage
from vft.runs import summary
from vft.runs.kept_logs import KeptLog, read_lines
from vft.runs.log_choice import LogChoice
from vft.runs.sweep_record import refuse_a_sweep
from vft.spec import Storage
from vft.store import Store

log = logging.getLogger(__name__)

_KUBECTL_FAILED = 1


@dataclass(frozen=True)
class LogRequest:
    place: Resource | Storage
    endpoint: str | None
    follow: bool
    failed: bool
    stage: Stage | None
    index: int | None

    def show(self) -> int:
        """Prints the log, and gives the command's exit code."""
        if isinstance(self.place, Resource) and self.stage is None and self.index is None:
            return self._show_by_name(self.place)
        return self._print(*self._find_kept())

    def _show_by_name(self, resource: Resource) -> int:
        """A pod of the current attempt needs no access to the store. An older one may not be the last."""
        status = resource.status()
        pod = pod_to_read(resource.name, status, resource.pods(), failed=self.failed)
        if pod and pod.attempt >= status.attempt:
            if (exit_code := resource.show_log(pod, follow=self.follow)) != _KUBECTL_FAILED:
                return exit_code
            return self._print(*self._find_kept())  # As when its node has died.
        try:
            output, kept = self._find_kept()
        except ExplainedError as error:
            if not pod:
                lacks = f"{resource.name} has no {'failed pod' if self.failed else 'pod'}"
                raise UserError(f"{lacks} ({status.phase}: {status.message}), and {error}") from error
            log.warning("Showing the pod %s, which may not be the last, since %s", pod.name, error)
            return resource.show_log(pod, follow=self.follow)
        if pod and kept.started_at < pod.created_at:  # It kept no log, as a scan that is refused does not.
            return resource.show_log(pod, follow=self.follow)
        return self._print(output, kept)

    def _find_kept(self) -> tuple[Store, KeptLog]:
        output = open_output(self.place, endpoint=self.endpoint)
        refuse_a_sweep(output)
        return output, LogChoice(output).choose(failed=self.failed, stage=self.stage, index=self.index)

    def _print(self, output: Store, kept: KeptLog) -> int:
        started = summary.moment(kept.started_at)
        log.info("The log of %s pod %d, which started at %s:", kept.stage, kept.index, started)
        for line in read_lines(output, kept, follow=self.follow):
            print(line, flush=True)
        return 0
