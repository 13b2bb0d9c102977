"""The part of a family that knows what its model was trained on, and what it can take."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from vft.spec import Bucket, Precision
from vft.spec.resolved_data import Data
from vft_trainer.families.part import Geometry, ModelConfig, Part
from vft_trainer.families.tasks.base import TrainingTask


@dataclass(frozen=True)
class Defaults:
    bucket: Bucket
    fps: float
    text_tokens: int
    vae_precision: Precision = "bf16"
    timesteps: str = "logitNormal"
    lora_targets: tuple[str, ...] = ("to_q", "to_k", "to_v", "to_out.0")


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

    def warning(self, bucket: Bucket) -> str | None:
        """What the model was trained on, if this valid bucket lies outside it."""
        return None
