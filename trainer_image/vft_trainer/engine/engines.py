"""All of a method's models as one: a step of its phases, and the state that a checkpoint holds."""

import collections
import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from vft.common.errors import Interrupted, Stale
from vft.runs.manifests import OptimizerState
from vft.spec.resolved import ResolvedSpec
from vft_trainer.engine.batch import MicroBatch, Views
from vft_trainer.engine.deepspeed_engine import Engine
from vft_trainer.engine.deepspeed_model import LoadedModel
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.method import Phase
from vft_trainer.engine.model import Model, ModelPlan, Models
from vft_trainer.engine.sharded_state import Snapshot
from vft_trainer.models.denoiser import frozen_parameters
from vft_trainer.models.weights import WeightSource

T = TypeVar("T")


@dataclass(frozen=True)
class StepResult:
    losses: torch.Tensor
    """The loss of each of this rank's examples, phase after phase."""
    levels: list[float]
    """The noise level of each of those losses."""
    gradient_norm: float | None
    """The norm over all phases, before clipping. None if one was not finite, and its update was skipped."""
    learning_rate: float
    """The rate of the first phase."""
    figures: dict[str, list[float]]
    """The values that the losses gave beside themselves, for each of this rank's examples."""


class Engines:
    """Each trained model has an engine, and so its own clipping, optimizer and moving average."""

    def __init__(
        self,
        plans: Mapping[str, ModelPlan],
        spec: ResolvedSpec,
        weights_of: Callable[[str], WeightSource],
        gang: Gang,
        *,
        fused: bool,
    ) -> None:
        """`weights_of` gives the weights of the denoiser in a folder."""
        self._train = spec.train
        self._gang = gang
        self.models: dict[str, Model] = {}
        self.trained: dict[str, Engine] = {}
        lent = collections.defaultdict[object, dict[str, Any]](dict)
        for name, plan in plans.items():
            loaded = LoadedModel(plan, spec.data, weights_of(plan.base), lent[plan.frozen_weights], gang)
            lent[plan.frozen_weights] |= frozen_parameters(loaded.model.module)
            if plan.is_trained:
                self.trained[name] = Engine(loaded, gang, fused=fused)
            self.models[name] = self.trained[name].model if plan.is_trained else loaded.frozen()
        self.prefixes = {name: f"{name}/" if index else "" for index, name in enumerate(self.trained)}
        """What each trained model's parameters start with, in a snapshot and so in a checkpoint."""
        self.shapes = self._merged(lambda engine: engine.shapes)
        self.owners = self._merged(lambda engine: engine.state.owners)
        """The rank that saves each parameter."""
        self.in_fp32 = set(self._merged(lambda engine: dict.fromkeys(engine.in_fp32)))
        self.parts = self.first.state.parts
        self.exported_part = self.first.state.exported_part
        assert all(engine.state.parts == self.parts for engine in self.trained.values()), "optimizers differ"

    @property
    def first(self) -> Engine:
        return next(iter(self.trained.values()))

    def stored_names(self, model: str) -> dict[str, str]:
        """For each parameter that this model trains, its name in a snapshot."""
        return {name: self.prefixes[model] + name for name in self.trained[model].shapes}

    def train(self, phases: Sequence[Phase], micro_batches: Sequence[MicroBatch], rate: float) -> StepResult:
        """Takes one step. A model with a learning rate of its own follows the schedule in proportion."""
        updates = []
        figures = collections.defaultdict[str, list[torch.Tensor]](list)

        def losses_in(phase: Phase, batch: MicroBatch) -> torch.Tensor:
            losses = phase.losses(self.models, batch)
            for name, values in losses.figures.items():
                figures[name].append(values.detach()[: 0 if batch.is_padding else None])
            return losses.values

        for phase in phases:
            proportion = self.models[phase.model].plan.train.learning_rate / self._train.learning_rate
            losses_of = functools.partial(losses_in, phase)
            updates.append(self.trained[phase.model].train(micro_batches, losses_of, rate * proportion))
        norms = [update.gradient_norm for update in updates if update.gradient_norm is not None]
        counted = [batch for batch in micro_batches if not batch.is_padding]
        return StepResult(
            losses=torch.cat([update.losses for update in updates]),
            levels=[
                level for phase in phases for batch in counted for level in batch.views[phase.views[0]].levels
            ],
            gradient_norm=math.hypot(*norms) if len(norms) == len(updates) else None,
            learning_rate=updates[0].learning_rate,
            figures={name: torch.cat(values).tolist() for name, values in figures.items()},
        )

    @torch.no_grad()
    def evaluate(self, measure: Callable[[Models, Views], T], batch: MicroBatch) -> T:
        """Measures a batch without dropout. All ranks must call this equally often."""
        views = {
            name: view.on(self._gang.device, self._train.precision) for name, view in batch.views.items()
        }
        for engine in self.trained.values():
            engine.model.module.eval()
        measured = measure(self.models, views)
        for engine in self.trained.values():
            engine.model.module.train()
        return measured

    @contextlib.contextmanager
    def exported_weights(self) -> Iterator[None]:
        """Evaluates with any moving average. After a crash no peer may be left to undo it."""
        self._swap_with_averages()
        try:
            yield
        except (Interrupted, Stale):
            self._swap_with_averages()
            raise
        self._swap_with_averages()

    def snapshot(self, parts: Sequence[str]) -> Snapshot:
        of_engine = {engine: engine.state.snapshot(parts) for engine in self.trained.values()}

        def pieces(part: str) -> dict[str, torch.Tensor]:
            return self._merged(lambda engine: of_engine[engine].pieces[part])

        fragments = self._merged(lambda engine: of_engine[engine].fragments)
        return Snapshot(fragments, {part: pieces(part) for part in parts}, self.shapes, self._gang)

    def optimizer_states(self) -> dict[str, OptimizerState]:
        return {name: engine.optimizer_state() for name, engine in self.trained.items()}

    def restore(self, read: Callable[[str, str], torch.Tensor], states: Mapping[str, OptimizerState]) -> None:
        """Sets every trained model's state. All ranks call `read(parameter, part)` in the same order."""

        def read_after(prefix: str, parameter: str, part: str) -> torch.Tensor:
            return read(prefix + parameter, part)

        for name, engine in self.trained.items():
            engine.restore(functools.partial(read_after, self.prefixes[name]), states[name])

    def _swap_with_averages(self) -> None:
        for engine in self.trained.values():
            engine.swap_with_average()

    def _merged(self, values_of: Callable[[Engine], Mapping[str, T]]) -> dict[str, T]:
        return {
            self.prefixes[name] + parameter: value
            for name, engine in self.trained.items()
            for parameter, value in values_of(engine).items()
        }
