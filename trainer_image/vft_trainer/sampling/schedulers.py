"""The noise levels of a sample's steps, and the rule by which a step goes from one to the next.

What the pipelines ask of a scheduler was checked against diffusers 0.43.
"""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import diffusers
import numpy as np
import torch

from vft.common.errors import UserError
from vft.spec.rendering import Rendering, SamplerName
from vft_trainer.families import Family
from vft_trainer.families.export import SelfScheduledFormat
from vft_trainer.families.objectives import RectifiedFlow
from vft_trainer.runtime.hashing import seed_for

_FEW_STEPS = 8
_LEAST_FIRST_LEVEL = 0.99
"""A sample starts as pure noise. Some distilled models call that level 0.999."""


def check_schedule(rendering: Rendering, family: Family) -> None:
    """Raises if the model cannot be sampled with the rendering's guidance, shift, sigmas or sampler."""
    if refusal := family.export.rendering_refusal(rendering):
        raise UserError(f"rendering cannot be used as it is: {family.name} {refusal}")
    if not _is_flow(family):
        if rendering.shift or rendering.sigmas:
            field = "shift" if rendering.shift else "sigmas"
            raise UserError(
                f"rendering.{field} is for flow models, and {family.name} is none; leave it unset"
            )
        if rendering.sampler and rendering.sampler not in family.export.diffusion_samplers:
            raise UserError(
                f"rendering.sampler is {rendering.sampler}, and {family.name} can be sampled only with its"
                " own scheduler; leave it unset"
            )
    if rendering.sampler == "lcm" and family.name == "ltx-2" and family.task.conditioner:
        raise UserError(
            f"rendering.sampler lcm would add noise to what {family.task.name} is given; use euler or unipc"
        )
    if levels := _given_levels(rendering):
        if levels[0] < _LEAST_FIRST_LEVEL or any(a <= b for a, b in itertools.pairwise([*levels, 0])):
            raise UserError(
                f"rendering.sigmas is {rendering.sigmas}, and must start at 1 and fall with each step"
            )
        if rendering.shift:
            raise UserError("rendering.sigmas are used as they are, so rendering.shift must be unset")
        if rendering.steps not in {None, len(levels)}:
            raise UserError(
                f"rendering.steps is {rendering.steps}, and rendering.sigmas has the levels of {len(levels)};"
                " leave steps unset"
            )


def set_schedulers(pipeline: Any, rendering: Rendering, family: Family, seed: int) -> int | None:
    """Sets the pipeline up for one sample, and gives its `num_inference_steps`, or None for its own."""
    if isinstance(family.export, SelfScheduledFormat):
        check_schedule(rendering, family)
        return family.export.schedule(pipeline, rendering, _given_levels(rendering))
    pipeline.scheduler = scheduler_for(pipeline.scheduler, rendering, family, seed)
    return step_count(rendering)


def step_count(rendering: Rendering) -> int | None:
    """None leaves the stock pipeline's."""
    return len(_given_levels(rendering)) or rendering.steps


def scheduler_for(stock: Any, rendering: Rendering, family: Family, seed: int) -> Any:
    """The scheduler for one sample, which is the `stock` one unless the rendering asks for another."""
    check_schedule(rendering, family)
    if not _is_flow(family):
        if not rendering.sampler:
            return stock
        kind = getattr(diffusers, family.export.diffusion_samplers[rendering.sampler])
        return kind.from_config(stock.config)
    levels, shift = _given_levels(rendering), rendering.shift
    has_few_steps = rendering.steps is not None and rendering.steps <= _FEW_STEPS
    if not shift and has_few_steps and (rendering.adapters or rendering.sampler):
        shift = family.export.shift_for_few_steps()
    if rendering.steps == 1 and stock.config.get("shift_terminal"):
        levels = [1.0]  # The stock scheduler would stretch its one level to the last, and divide by zero.
    own = _sampler_of(stock)
    if not (levels or shift) and rendering.sampler in {None, own}:
        return stock
    return FlowScheduler(stock, rendering.sampler or ("euler" if levels else own), levels, shift, seed)


class FlowScheduler:
    """Stands in for a flow pipeline's scheduler.

    Each pipeline gives its scheduler the levels in another way, or none, and the stock schedulers shift and
    stretch them again. This one has the last word, and leaves the steps themselves to diffusers' own.
    """

    order = 1

    def __init__(
        self, stock: Any, sampler: SamplerName, levels: Sequence[float], shift: float | None, seed: int
    ) -> None:
        """With neither `levels` nor a `shift` it has the levels of the `stock` scheduler."""
        self.config = stock.config
        self._stock = stock
        self._sampler = sampler
        self._levels = levels
        self._shift = shift
        self._seed = seed

    def set_timesteps(
        self,
        num_inference_steps: int | None = None,
        device: torch.device | None = None,
        sigmas: Any = None,
        timesteps: Any = None,
        mu: float | None = None,
    ) -> None:
        if self._levels:
            levels = np.array(self._levels, dtype=float)
        elif self._shift:
            steps = num_inference_steps or len(timesteps if sigmas is None else sigmas)
            even = np.linspace(1, 0, steps + 1)[:-1]
            levels = self._shift * even / (1 + (self._shift - 1) * even)
        else:
            given = {"sigmas": sigmas, "timesteps": timesteps, "mu": mu}
            stock = copy.deepcopy(self._stock)
            stock.set_timesteps(
                num_inference_steps, **{name: value for name, value in given.items() if value is not None}
            )
            levels = stock.sigmas[:-1].double().numpy()
        self._solver: Any = (
            diffusers.UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True)
            if self._sampler == "unipc"
            else diffusers.FlowMatchEulerDiscreteScheduler(stochastic_sampling=self._sampler == "lcm")
        )
        self._solver.set_timesteps(sigmas=levels, device=device)
        self._solver.set_begin_index(0)
        self.sigmas = self._solver.sigmas
        self.timesteps = torch.tensor(1000 * levels, dtype=torch.float32, device=device)
        if self._sampler == _sampler_of(self._stock):  # Wan's makers give UniPC's timesteps as whole numbers.
            self.timesteps = self._solver.timesteps

    def set_begin_index(self, begin_index: int = 0) -> None:
        self._solver.set_begin_index(begin_index)

    def step(
        self,
        velocity: torch.Tensor,
        timestep: torch.Tensor,
        sample: torch.Tensor,
        *,
        per_token_timesteps: torch.Tensor | None = None,
        return_dict: bool = False,
    ) -> tuple[torch.Tensor]:
        if per_token_timesteps is not None:
            # LTX's condition pipeline then turns the sign, and itself puts back the tokens that were given.
            velocity = -velocity
        options = {}
        if self._sampler == "lcm":  # No pipeline passes its generator on. LTX-2's sound has another shape.
            seed = seed_for(self._seed, self._solver.step_index, sample.shape)
            options["generator"] = torch.Generator().manual_seed(seed)
        (stepped,) = self._solver.step(
            velocity.float(), timestep, sample.float(), return_dict=False, **options
        )
        return (stepped.to(sample.dtype),)


def _sampler_of(stock: Any) -> SamplerName:
    return "unipc" if isinstance(stock, diffusers.UniPCMultistepScheduler) else "euler"


def _is_flow(family: Family) -> bool:
    return isinstance(family.noise.objective(), RectifiedFlow)


def _given_levels(rendering: Rendering) -> list[float]:
    """The rendering's sigmas, without the 0 with which ComfyUI's lists end. No step starts there."""
    sigmas = rendering.sigmas or []
    return sigmas[:-1] if len(sigmas) > 1 and sigmas[-1] == 0 else sigmas
