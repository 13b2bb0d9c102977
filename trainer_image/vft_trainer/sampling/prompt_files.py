"""Pins the pictures and videos that prompts name, so that a changed one is rendered from anew."""

from collections.abc import Iterable, Mapping

from vft.common.errors import Stale
from vft.spec.rendering import Prompt
from vft.store import OpenStore, split
from vft_trainer.outputs.sample_grid import files_of


def pin_prompt_files(prompts: Iterable[Prompt], open_store: OpenStore) -> dict[str, str]:
    """The identity of each file, by its location."""
    identities = {}
    for location in dict.fromkeys(location for prompt in prompts for _, location in files_of(prompt)):
        folder, name = split(location)
        store = open_store(folder)
        identities[location] = store.identity(name, store.stat(name).stamp)
    return identities


def refuse_changed_files(prompt: Prompt, pinned: Mapping[str, str], open_store: OpenStore) -> None:
    for location, identity in pin_prompt_files([prompt], open_store).items():
        if identity != pinned.get(location):
            raise Stale(f"{location} has changed since the scan")
