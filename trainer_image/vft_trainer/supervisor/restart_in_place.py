"""Whether a gang starts its ranks anew in its pods. All pods have the same facts, and so agree."""

from collections.abc import Sequence
from dataclasses import dataclass

from vft.protocol import stages
from vft.protocol.stages import Culprit, Outcome, RestartInPlace, StageRequest, Verdict
from vft_trainer.supervisor.peers import Ending

CURABLE = {Verdict.CRASHED, Verdict.HUNG, Verdict.PEER_LOST}


@dataclass
class RestartPolicy:
    """Restarts once for each new checkpoint. A second failure may be the pods' fault, and gets new ones."""

    request: StageRequest
    last: RestartInPlace | None = None
    _late_pod: int | None = None

    def after(self, endings: Sequence[Ending]) -> RestartInPlace | Outcome:
        """A restart, or the outcome with which the pods end."""
        cause = stages.first_cause(ending.outcome for ending in endings)
        if cause.verdict is Verdict.HUNG and (late := late_rank(endings)):
            pod, rank = late
            cause = cause.but(message=f"rank {rank} did not arrive: {cause.message}")
            if pod == self._late_pod and len(endings) > 1:
                return cause.but(verdict=Verdict.HARDWARE_FAULT, culprit=Culprit(pod=pod, is_certain=False))
            self._late_pod = pod
        before = self.last.saved if self.last else self.request.saved_step
        saved = max(
            [before, *(ending.outcome.progress.saved for ending in endings if ending.outcome.progress)]
        )
        if saved == before and (self.last or self.request.failures):
            return cause
        self.last = RestartInPlace(
            count=self.last.count + 1 if self.last else 1, cause=cause.message, saved=saved
        )
        return self.last


def late_rank(endings: Sequence[Ending]) -> tuple[int, int] | None:
    """The pod and the rank that the others were waiting for, if only one pod's ranks are that far behind."""
    counts = [(count, pod) for pod, ending in enumerate(endings) for count in ending.collectives]
    least, pod = min(counts)
    behind = [pod for count, pod in counts if count == least]
    return (pod, counts.index((least, pod))) if set(behind) == {pod} and len(behind) < len(counts) else None
