"""The part of a family that knows what its model was trained on, and what it can take."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from vft.runs.distilled_base import DistilledBase
from vft.spec import Bucket, Precision
from vft.spec.methods.guided_target import GuidedTarget
from vft.spec.resolved_data import Data
from vft.spec.train import Distribution
from vft_trainer.families.part import Geometry, ModelConfig, Part
from vft_trainer.families.tasks.base import TrainingTask

ATTENTION = ("to_q", "to_k", "to_v", "to_out.0")
TEXT_ATTENTION = ("add_q_proj", "add_k_proj", "add_v_proj", "to_add_out")
"""The text stream's own projections, in a denoiser whose text and picture attend together."""


def feed_forward(*modules: str) -> tuple[str, ...]:
    """The two linear layers of each of these feed-forward modules."""
    return tuple(f"{module}.{layer}" for module in modules for layer in ("net.0.proj", "net.2"))


@dataclass(frozen=True)
class Defaults:
    bucket: Bucket
    fps: float
    text_tokens: int
    vae_precision: Precision = "bf16"
    timesteps: Distribution = "logitNormal"
    lora_targets: tuple[str, ...] = ATTENTION
    """The layers that the family's makers, or its usual trainers, adapt."""
    guided_target: GuidedTarget | None = None
    """Set if the model's guidance is distilled, and a run keeps it in this way unless it names another."""


@dataclass(frozen=True)
class Distilled:
    """What is known of a model that is sampled without guidance, and perhaps in a few steps."""

    sign: str
    """What shows that it is distilled."""
    sampling: DistilledBase
    may_have_other_weights: bool = False
    """Whether weights that are not distilled can be trained and sampled with the model's other files."""


class Limits(Part, ABC):
    def __init__(self, config: ModelConfig, geometry: Geometry, task: TrainingTask) -> None:
        super().__init__(config, geometry)
        self._task = task

    @property
    @abstractmethod
    def defaults(self) -> Defaults: ...

    @property
    def frame_multiple(self) -> int:
        """A clip has a multiple of this many frames, and one more."""
        return self.geometry.stride

    def nearest_bucket(self, bucket: Bucket) -> Bucket:
        """The nearest bucket that the model can take, which may be this one."""
        side = self.geometry.cell * self.geometry.patch[1]
        height, width = (max(round(pixels / side), 1) * side for pixels in (bucket.height, bucket.width))
        frames = self._task.nearest_frames(bucket.frames, self.frame_multiple)
        return Bucket(frames=frames, height=height, width=width)

    def refusal(self, data: Data) -> str | None:
        """Why this model cannot be trained, or not with these settings, buckets apart."""
        return None

    def _unless_default_tokens(self, data: Data, reason: str) -> str | None:
        """The refusal of a model that takes no other `data.textTokens` than its default."""
        tokens = self.defaults.text_tokens
        return None if data.text_tokens == tokens else f"data.textTokens must be {tokens}, {reason}"

    def distilled(self) -> Distilled | None:
        """None unless the model's files show that its own denoiser is distilled."""
        return None

    def warning(self, bucket: Bucket) -> str | None:
        """What the model was trained on, if this valid bucket lies outside it."""
        return None
