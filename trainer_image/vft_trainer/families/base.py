"""A model family: the parts that the stages need, put together. docs/families.md says how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from vft.errors import UserError
from vft.spec.model import Expert, TaskName
from vft_trainer.families.denoiser import Denoiser
from vft_trainer.families.encoders import TextEncoder, Vae
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.limits import Limits
from vft_trainer.families.objectives import NoiseSchedule
from vft_trainer.families.part import Config, Geometry, ModelConfig
from vft_trainer.families.tasks.base import TrainingTask
from vft_trainer.families.tasks.loss_mask import loss_mask


@dataclass(frozen=True)
class Parts:
    """The classes of a family's parts."""

    text_encoder: type[TextEncoder]
    vae: type[Vae]
    denoiser: type[Denoiser]
    limits: type[Limits]
    noise: type[NoiseSchedule] = NoiseSchedule
    export: type[ExportFormat] = ExportFormat


@dataclass(frozen=True)
class StockPipeline:
    """The diffusers pipeline of a model and its task, and which of its components do what."""

    class_name: str
    index: Config
    """Its model_index.json."""
    text_components: tuple[str, ...]
    video_components: tuple[str, ...]
    """Those that encode targets and conditions."""
    denoisers: tuple[str, ...]
    """All that it needs, trained or not."""

    @property
    def components(self) -> tuple[str, ...]:
        return (*self.text_components, *self.video_components, *self.denoisers, "scheduler")


class Family(ABC):
    name: ClassVar[str]
    pipelines: ClassVar[tuple[str, ...]]
    """The classes that a model of this family may name."""
    parts: ClassVar[Parts]
    encoder_version: ClassVar[int] = 1
    """Part of every cache key. Raise it when an encoder would give other tensors."""

    def __init__(self, configs: Mapping[str, Config], task: TaskName | None, denoiser: str) -> None:
        """`configs` has the `pipeline`, `vae`, `scheduler` and `denoiser`, which is in that folder."""
        self.config = config = ModelConfig(**configs, denoiser_folder=denoiser)
        self.geometry = geometry = self._geometry()
        self.text_encoder = self.parts.text_encoder(config, geometry)
        self.vae = self.parts.vae(config, geometry)
        self.denoiser = self.parts.denoiser(config, geometry)
        self.noise = self.parts.noise(config, geometry)
        self.tasks = {each.name: each for each in self._tasks()}
        self.task = self.tasks[task or next(iter(self.tasks))]
        self.roles = (*self.task.roles, loss_mask(self.vae))
        """Those of the denoiser's conditions, and of the loss's."""
        self.limits = self.parts.limits(config, geometry, self.task)
        self.export = self.parts.export(config, self.task)
        self.pipeline = StockPipeline(
            self.task.pipeline,
            config.pipeline,
            self.text_encoder.components,
            ("vae", *(name for role in self.task.roles for name in role.encoder.components)),
            self._denoiser_folders(),
        )

    @classmethod
    def denoiser_folder(cls, pipeline: Config, expert: Expert | None) -> str:
        """The folder of the denoiser that is trained."""
        if expert:
            raise UserError("model.expert applies only to a model with two denoisers, such as Wan 2.2 A14B")
        return "transformer"

    @abstractmethod
    def _geometry(self) -> Geometry: ...

    @abstractmethod
    def _tasks(self) -> list[TrainingTask]:
        """What this model can be trained for, its default first."""

    def _denoiser_folders(self) -> tuple[str, ...]:
        return (self.config.denoiser_folder,)
