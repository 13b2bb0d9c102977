"""The stock pipeline, with only the components that a stage needs."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from vft.errors import UserError
from vft_trainer.families.base import StockPipeline
from vft_trainer.families.part import Config

Folders = Callable[[str], Path]
"""Gives a component's folder, fetching it on first use."""


def component_class(pipeline: Config, component: str) -> Any:
    """A component's class: only of the two libraries, so that a model cannot name code to run."""
    library, name = pipeline.get(component) or (None, None)
    module = {"diffusers": diffusers, "transformers": transformers}.get(str(library))
    if not hasattr(found := getattr(module, str(name), None), "from_pretrained"):
        raise UserError(
            f"the model's {component} is {name} of {library}, which is no class that can be loaded"
        )
    return found


def assemble(
    pipeline: StockPipeline, folders: Folders, dtypes: Mapping[str, torch.dtype], device: torch.device
) -> Any:
    """Loads the components that `dtypes` names into the stock pipeline."""
    index = pipeline.index
    kind = getattr(diffusers, pipeline.class_name)
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    parts = {
        each.name: None if each.default is each.empty else index.get(each.name, each.default)
        for each in parameters
    }
    parts = {name: None if isinstance(value, list) else value for name, value in parts.items()}
    for component, dtype in dtypes.items():
        loader = component_class(index, component)
        if not issubclass(loader, torch.nn.Module):
            parts[component] = loader.from_pretrained(folders(component))
            continue
        model = loader.from_pretrained(folders(component), use_safetensors=True, dtype=dtype)
        parts[component] = model.to(device)
    return kind(**parts)
