"""Recognises a few-step student, also when its file has been copied away from its manifest."""

import contextlib
import json

from vft.common.errors import UserError
from vft.runs.manifests import Recipe
from vft.spec.rendering import Rendering
from vft.store import OpenStore
from vft_trainer.models.lora_folder import LoraFolder
from vft_trainer.models.recipes import recipes_at

SIGMAS_KEY = "videofinetune.sigmas"
"""The key under which a student's safetensors header has its noise levels."""
_MOST_HEADERS = 2


def student_sigmas(
    location: str, open_store: OpenStore, recipes: list[Recipe] | None = None
) -> list[float] | None:
    """The noise levels for which the weights at this location were distilled, or None if they were not.

    `recipes` are the location's, if the caller has read them.
    """
    if recipes is None:
        recipes = list(recipes_at(location, open_store))
    if recipes:
        return next((recipe.sigmas for recipe in recipes if recipe.sigmas), None)
    # Whoever loads the weights says what is wrong with them.
    with contextlib.suppress(UserError, ValueError):
        folder = LoraFolder.at(location, open_store, location)
        for file in folder.weight_files()[:_MOST_HEADERS]:
            if written := folder.header(file)[1].get(SIGMAS_KEY):
                return Rendering(sigmas=json.loads(written)).sigmas
    return None
