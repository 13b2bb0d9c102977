"""The stock pipeline, with only the components that a stage needs."""

import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from vft.common.errors import UserError
from vft_trainer.families.part import Config
from vft_trainer.families.qwen_vl import PROCESSORS, load_processor
from vft_trainer.families.stock_pipeline import StockPipeline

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
    components = {
        name: (loaded or {}).get(name) or _load(pipeline.index, name, folders(name), dtype, device)
        for name, dtype in dtypes.items()
    }
    return pipeline.build(components)


def _load(index: Config, component: str, folder: Path, dtype: torch.dtype, device: torch.device) -> Any:
    """Unless it is told not to, transformers offers to run code that a configuration names."""
    if component in PROCESSORS:
        return load_processor(folder, trust_remote_code=False)
    loader = component_class(index, component)
    options = {"trust_remote_code": False} if index[component][0] == "transformers" else {}
    if not issubclass(loader, torch.nn.Module):
        return loader.from_pretrained(folder, **options)
    return loader.from_pretrained(folder, use_safetensors=True, dtype=dtype, **options).to(device)
