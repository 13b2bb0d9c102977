"""Builds the denoiser without weights, chooses what is trained, and fills it one tensor at a time."""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import accelerate
import peft
import torch

from vft.common.errors import UserError
from vft.spec.resolved import Lora, Train
from vft_trainer.families import Family
from vft_trainer.families.denoiser import Denoiser
from vft_trainer.models import text_encoder
from vft_trainer.models.quantized import Quantization, QuantizedLayer
from vft_trainer.models.rounding import with_change
from vft_trainer.models.weights import AdaptedWeights, WeightSource
from vft_trainer.runtime.devices import DTYPES
from vft_trainer.runtime.hashing import seed_for


class _UnscaledLora(peft.tuners.lora.Linear):  # type: ignore[misc]
    """peft's layer without its multiplication by 1, which reads and writes the whole output in each pass."""

    def forward(self, states: torch.Tensor) -> Any:
        (name,) = self.active_adapters
        result = self.base_layer(states)
        down = self.lora_A[name]
        update = self.lora_B[name](down(self.lora_dropout[name](states.to(down.weight.dtype))))
        return (result + update).to(result.dtype)


def build_stock(denoiser: Denoiser) -> Any:
    """diffusers' module, its parameters on the meta device. Tables that no weights file holds are real."""
    with accelerate.init_empty_weights(include_buffers=False):
        return denoiser.module_class().from_config(dict(denoiser.config.denoiser))


def build_empty(family: Family, train: Train, *, is_trained: bool = True) -> Any:
    """The module with the run's types and any text encoder, and with its adapter if it is trained."""
    has_adapter = is_trained and train.mode == "lora"
    denoiser = family.denoiser
    module = build_stock(denoiser)
    denoiser.prepare(module)
    with accelerate.init_empty_weights(include_buffers=False):
        if has_adapter:
            _add_adapter(module, train.lora)
        if train.modules:
            _train_only(module, train.modules)
        if train.text_encoder:
            part = text_encoder.part_of(family)
            encoder = text_encoder.build_text_encoder(family)
            if has_adapter:
                _add_adapter(encoder, train.lora.but(targets=list(part.lora_targets)))
            text_encoder.attach(encoder, module, part)
    if not is_trained:  # Only frozen layers are quantized.
        module.requires_grad_(False)
    _set_types(module, DTYPES[train.precision])
    if train.base_precision:  # The layers outside the blocks are few, and all else passes through them.
        Quantization(train.base_precision, train.fp8_matmul).apply_to(denoiser.blocks(module))
    return module.train(is_trained)


def wants_fp32(module: Any, name: str) -> bool:
    return not set(name.split(".")).isdisjoint(module._keep_in_fp32_modules or ())


def trained_shapes(module: Any) -> dict[str, torch.Size]:
    return {name: parameter.shape for name, parameter in module.named_parameters() if parameter.requires_grad}


def largest_block_bytes(denoiser: Denoiser, module: Any) -> int:
    """The most that ZeRO-3 gathers at once, which may be the text encoder's embedding."""
    blocks = (sum(parameter.nbytes for parameter in block.parameters()) for block in denoiser.blocks(module))
    return int(max(*blocks, *(parameter.nbytes for parameter in module.parameters())))


def load_stock(denoiser: Denoiser, weights: WeightSource, dtype: torch.dtype) -> Any:
    """What `from_pretrained` would give, for weights that it cannot read."""
    module = build_stock(denoiser)
    _set_types(module, dtype)
    load_weights(module, weights, 0, torch.device("cpu"), lambda _: None)
    return module.eval()


def _set_types(module: Any, dtype: torch.dtype) -> None:
    for name, parameter in module.named_parameters():
        parameter.data = parameter.data.to(torch.float32 if wants_fp32(module, name) else dtype)


def frozen_parameters(module: Any) -> dict[str, Any]:
    """The parameters that are not trained, by the names that they would have without an adapter."""
    found = module.named_parameters()
    return {_stock_name(name): parameter for name, parameter in found if not parameter.requires_grad}


def borrow_weights(module: Any, lent: Mapping[str, Any]) -> set[str]:
    """Gives an empty module those of another's frozen parameters that it does not train, and names them."""
    borrowed = {
        name
        for name, parameter in module.named_parameters()
        if _stock_name(name) in lent and not parameter.requires_grad
    }
    for name in borrowed:
        set_tensor(module, name, lent[_stock_name(name)])
    return borrowed


def _stock_name(name: str) -> str:
    return name.replace(".base_layer.", ".")


def load_weights(
    module: Any,
    weights: WeightSource,
    seed: int,
    device: torch.device,
    place: Callable[[Any], None],
    borrowed: Container[str] = (),
) -> None:
    """Fills an empty denoiser. `place` gets each parameter as it is read, and may keep only a share of it."""
    for name, value in _initial_values(module, weights, seed, device, borrowed):
        parameter = torch.nn.Parameter(value, module.get_parameter(name).requires_grad)
        place(parameter)
        set_tensor(module, name, parameter)
    for name, buffer in list(module.named_buffers()):
        value = weights.read(name, buffer.shape) if name in weights else buffer
        set_tensor(module, name, value.to(device, copy=True))


def _initial_values(
    module: Any, weights: WeightSource, seed: int, device: torch.device, borrowed: Container[str]
) -> Iterator[tuple[str, torch.Tensor]]:
    for name, empty in [(name, empty) for name, empty in module.named_parameters() if name not in borrowed]:
        owner, _, attribute = name.rpartition(".")
        layer = module.get_submodule(owner)
        stored = _stock_name(name)
        if ".lora_B." in name:
            yield name, torch.zeros(empty.shape, dtype=empty.dtype, device=device)
        elif ".lora_A." in name:
            yield name, first_down(name, empty.shape, seed).to(device, empty.dtype)
        elif not isinstance(layer, QuantizedLayer) or attribute == "bias":
            weight = weights.read(stored, empty.shape).to(device, empty.dtype, copy=True)
            change = _change_to(weights, stored, empty.shape, device)
            yield name, weight if change is None else with_change(weight, change)
        elif attribute == "weight":
            weight = weights.read(stored, empty.shape).to(device)
            change = _change_to(weights, stored, empty.shape, device)
            codes, scale = layer.quantization.quantize(weight, layer.scale.dtype, change)
            yield name, codes
            yield f"{owner}.scale", scale


def _change_to(
    weights: WeightSource, name: str, shape: torch.Size, device: torch.device
) -> torch.Tensor | None:
    return weights.change_to(name, shape, device) if isinstance(weights, AdaptedWeights) else None


def first_down(name: str, shape: torch.Size, seed: int) -> torch.Tensor:
    """An adapter's first matrix: as torch starts a linear layer, but the same for any set of targets."""
    generator = torch.Generator().manual_seed(seed_for(seed, "adapter", name))
    return (2 * torch.rand(shape, generator=generator) - 1) / math.sqrt(shape[1])


def selects(target: str, layer: str) -> bool:
    return fnmatchcase(f".{layer}", f"*.{target}")


def set_tensor(module: Any, name: str, tensor: torch.Tensor) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(module.get_submodule(owner), attribute, tensor)


def _add_adapter(module: Any, lora: Lora) -> None:
    linear = [name for name, module in module.named_modules() if isinstance(module, torch.nn.Linear)]
    chosen: set[str] = set()
    for target in lora.targets:
        if not (matches := {name for name in linear if selects(target, name)}):
            raise UserError(
                f"train.lora.targets has {target!r}, which ends the name of no linear layer;"
                f" the names look like {linear[len(linear) // 2]}"
            )
        chosen |= matches
    # As a pattern, because peft takes the names in a list for endings.
    whole_names = "|".join(sorted(chosen)).replace(".", r"\.")
    config = peft.LoraConfig(
        r=lora.rank, lora_alpha=lora.alpha, lora_dropout=lora.dropout, target_modules=whole_names
    )
    peft.inject_adapter_in_model(config, module, low_cpu_mem_usage=True)
    if lora.alpha == lora.rank:
        for name in chosen:
            module.get_submodule(name).__class__ = _UnscaledLora


def _train_only(module: Any, patterns: list[str]) -> None:
    parameters = dict(module.requires_grad_(False).named_parameters())
    for pattern in patterns:
        if not (matches := [name for name in parameters if fnmatchcase(f".{name}.", f"*.{pattern}.*")]):
            raise UserError(
                f"train.modules has {pattern!r}, which is part of no parameter's name;"
                f" the names look like {list(parameters)[len(parameters) // 2]}"
            )
        for name in matches:
            parameters[name].requires_grad_(True)
