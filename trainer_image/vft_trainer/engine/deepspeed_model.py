"""Loads a model as its ZeRO stage holds it. Its uses of internals were checked against DeepSpeed 0.20.3."""

import collections
import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import deepspeed
import torch
from deepspeed.runtime.zero.partition_parameters import ZeroParamStatus
from deepspeed.utils import set_z3_leaf_module
from torch.utils._pytree import tree_leaves

from vft.spec.resolved import Train
from vft.spec.resolved_data import Data
from vft_trainer.engine.deepspeed_config import can_train_in_fp32, deepspeed_config
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.model import Model, ModelPlan
from vft_trainer.models.denoiser import borrow_weights, load_weights, set_tensor, trained_shapes, wants_fp32
from vft_trainer.models.weights import WeightSource
from vft_trainer.runtime.devices import DTYPES


class LoadedModel:
    """A model with its weights, and the configuration with which DeepSpeed is to run it."""

    def __init__(
        self, plan: ModelPlan, data: Data, weights: WeightSource, lent: Mapping[str, Any], gang: Gang
    ) -> None:
        """`lent` are the frozen parameters of other models on the same base, which this one shares."""
        train = plan.train
        self.model = plan.empty_model(data, gang.device, gang.context)
        module = self.model.module
        self.shapes = trained_shapes(module)
        self.in_fp32 = {name for name, _ in module.named_parameters() if wants_fp32(module, name)}
        self.config = deepspeed_config(
            train,
            gang,
            parameters=sum(parameter.numel() for parameter in module.parameters()),
            trained=sum(shape.numel() for shape in self.shapes.values()),
            in_fp32=self.in_fp32,
        )
        borrowed = borrow_weights(module, lent)
        if train.zero.stage < 3:
            load_weights(module, weights, train.seed, gang.device, lambda _: None, borrowed)
            return
        partitioner = _Partitioner(self.config, train)
        for name in sorted(borrowed):
            set_tensor(module, name, partitioner.with_the_share_of(module.get_parameter(name)))
        for block in self.model.blocks:
            _gather_as_one(block)
        load_weights(module, weights, train.seed, gang.device, partitioner.keep_a_share, borrowed)

    def frozen(self) -> Model:
        """The model, if nothing trains it. Under ZeRO-3 it needs an engine to gather its weights."""
        if self.model.plan.train.zero.stage < 3:
            return self.model
        engine, *_ = deepspeed.initialize(model=self.model.module, config=self.config)
        return replace(self.model, forward=engine)


class _Partitioner:
    """Divides parameters among the ranks of ZeRO-3."""

    def __init__(self, config: dict[str, Any], train: Train) -> None:
        host = config["zero_optimization"].get("offload_param", {})
        self._train = train
        self._context = deepspeed.zero.Init(
            module=torch.nn.Module(),
            config_dict_or_path=config,
            remote_device=host.get("device"),
            pin_memory=host.get("pin_memory", False),
        )

    def keep_a_share(self, parameter: Any) -> None:
        if parameter.requires_grad and not can_train_in_fp32(self._train):
            parameter.data = parameter.data.to(DTYPES[self._train.precision])
        self._context._convert_to_zero_parameters([parameter])

    def with_the_share_of(self, lent: Any) -> Any:
        """A second parameter over the same share. An engine must have its own, to gather and release it."""
        parameter: Any = torch.nn.Parameter(lent.new_empty(()).expand(lent.ds_shape), requires_grad=False)
        self._context._convert_to_deepspeed_param(parameter)
        parameter.data = lent.new_empty(0)
        parameter.ds_tensor = lent.ds_tensor
        parameter.ds_status = ZeroParamStatus.NOT_AVAILABLE
        return parameter


def _gather_as_one(block: Any) -> None:
    """Has ZeRO-3 fetch a whole block before it runs. Hooks on its layers would cut its graph apart."""
    set_z3_leaf_module(block, True)
    signature = inspect.signature(type(block).forward)

    def hook(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Gradients are reduced, and weights released, once a positional argument has its gradient."""
        bound = signature.bind(block, *args, **kwargs)
        bound.apply_defaults()
        _, states, *others = bound.args
        if torch.is_grad_enabled() and not states.requires_grad:
            states = states.detach().requires_grad_()
        return (states, *others), bound.kwargs

    block.register_forward_pre_hook(hook, with_kwargs=True)


def allow_several_passes(blocks: Sequence[Any]) -> collections.Counter[Any]:
    """Lets a loss go through these blocks more than once under ZeRO-3, after DeepSpeed has hooked them.

    DeepSpeed would reduce a block's gradients after each pass, and so count some twice. It would also keep
    the weights gathered in all backward passes but one. The result counts each block's passes whose gradients
    are still to come.
    """
    open_passes = collections.Counter[Any]()

    def after_forward(block: Any, _: Any, outputs: Any) -> None:
        if not torch.is_grad_enabled():
            return
        open_passes[block] += bool(block._backward_hooks)  # A block that trains nothing has no such hook.
        awaited = block.ds_grads_remaining  # The weights are released when this many have come.
        for output in tree_leaves(outputs):
            if torch.is_tensor(output) and output.requires_grad:
                output.register_hook(lambda _: setattr(block, "ds_grads_remaining", awaited))

    def after_backward(reduce: Any, block: Any, *gradients: Any) -> None:
        open_passes[block] -= 1
        if not open_passes[block]:
            reduce(block, *gradients)

    for block in blocks:
        block.register_forward_hook(after_forward)
        for key, reduce in block._backward_hooks.items():
            block._backward_hooks[key] = functools.partial(after_backward, reduce)
    return open_passes
