"""What an encode pod and a whole run record when they finish."""

from vft.common.records import Versioned
from vft.protocol.stages import Evaluation, Progress, Recommendation, Standing
from vft.runs.run_record import Timing


class EncodeStats(Versioned):
    """What one encode pod has added to the cache."""

    latents_encoded: int = 0
    conditions_encoded: int = 0
    texts_encoded: int = 0
    fast_paths: dict[str, str] = {}
    fast_path_timings: dict[str, Timing] = {}


class Result(Versioned):
    latents_encoded: int
    conditions_encoded: int = 0
    texts_encoded: int
    step: int
    held_out: Evaluation | None = None
    loss: float | None = None
    gradient_norm: float | None = None

    def progress(self, recommendation: Recommendation | None, standing: Standing | None = None) -> Progress:
        return Progress(
            done=self.step,
            total=self.step,
            saved=self.step,
            loss=self.loss,
            held_out=self.held_out,
            recommendation=recommendation,
            standing=standing,
        )
