"""The stock pipeline, with only the components that a stage needs."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from vft.common.errors import UserError
from vft_trainer.families.base import StockPipeline
from vft_trainer.families.part import Config
from vft_trainer.families.qwen_vl import PROCESSORS, load_processor

Folders = Callable[[str], Path]
"""Gives a component's folder, fetching it on first use."""


def component_class(pipeline: Config, component: str) -> Any:
    """A component's class: only of the two libraries, so that a model cannot name code to run."""
    library, name = pipeline.get(component) or (None, None)
    module = {"diffusers": diffusers, "transformers": transformers}.get(str(library))
    if library == "ltx2":  # diffusers names the classes that only a pipeline has by its folder.
        module = importlib.import_module("diffusers.pipelines.ltx2")
    if not hasattr(found := getattr(module, str(name), None), "from_pretrained"):
        raise UserError(
            f"the model's {component} is {name} of {library}, which is no class that can be loaded"
        )
    return found


def assemble(
    pipeline: StockPipeline,
    folders: Folders,
    dtypes: Mapping[str, torch.dtype],
    device: torch.device,
    loaded: Mapping[str, Any] | None = None,
) -> Any:
    """Loads the components that `dtypes` names into the stock pipeline, but for those that are `loaded`."""
    index = pipeline.index
    kind = getattr(diffusers, pipeline.class_name)
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    parts = {
        option.name: None if option.default is option.empty else index.get(option.name, option.default)
        for option in parameters
    }
    parts = {name: None if isinstance(value, list) else value for name, value in parts.items()}
    stand_ins = {name: stand_in for name, stand_in in pipeline.stand_ins.items() if name not in dtypes}
    parts |= stand_ins
    for component, dtype in dtypes.items():
        parts[component] = (loaded or {}).get(component) or _load(
            index, component, folders(component), dtype, device
        )
    assembled = kind(**parts)
    for name in stand_ins:
        setattr(assembled, name, None)
    return assembled


def _load(index: Config, component: str, folder: Path, dtype: torch.dtype, device: torch.device) -> Any:
    if component in PROCESSORS:
        return load_processor(folder)
    loader = component_class(index, component)
    if not issubclass(loader, torch.nn.Module):
        return loader.from_pretrained(folder)
    return loader.from_pretrained(folder, use_safetensors=True, dtype=dtype).to(device)
