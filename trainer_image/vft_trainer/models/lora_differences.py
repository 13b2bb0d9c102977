"""Reads the full differences that speed LoRAs have for biases, norms and other small parameters."""

import re
from collections.abc import Sequence
from typing import Any

from vft.common.errors import UserError
from vft.common.formatting import some_of
from vft_trainer.families.naming import Counterpart, Naming, canonical
from vft_trainer.families.part import Tensors
from vft_trainer.models.lora_kinds import KEY_PREFIXES

_PARAMETERS = {
    "diff": (".weight", ""),
    "diff_b": (".bias",),
    "diff_m": (".modulation",),
    "w_norm": (".weight",),
    "b_norm": (".bias",),
}
"""How a difference's key ends, and how the name of its parameter may end in that place. `diff_m` is
lightx2v's, and ComfyUI writes the same as `modulation.diff`. The last two are LyCORIS's."""
_KEY = re.compile(rf"{KEY_PREFIXES}(?P<layer>.+)\.(?P<kind>{'|'.join(_PARAMETERS)})")


def is_difference(key: str) -> bool:
    return bool(_KEY.fullmatch(key))


class DifferenceReader:
    def __init__(self, denoiser: Any, namings: Sequence[Naming]) -> None:
        self._shapes = {name: parameter.shape for name, parameter in denoiser.named_parameters()}
        self._parameters = {
            canonical(theirs): counterpart
            for naming in reversed(namings)
            for theirs, counterpart in naming.counterparts(self._shapes).items()
        }

    def read(self, tensors: Tensors, shown: str) -> Tensors:
        """A file's differences by the names of the denoiser's parameters. Raises unless they all fit."""
        found = {key: counterpart for key in tensors if (counterpart := self._counterpart(key))}
        spellings = {counterpart: key for key, counterpart in found.items()}
        faults = {
            "are for no parameter of this model": [key for key in tensors if key not in found],
            "are in the file under two names": [key for key in found if spellings[found[key]] != key],
            "are for a model of another size": [
                key for key in found if list(tensors[key].shape) != found[key].shape(self._shapes)
            ],
        }
        if problems := [f"{some_of(keys)} {fault}" for fault, keys in faults.items() if keys]:
            raise UserError(f"{shown} cannot be loaded whole: {'; '.join(problems)}")
        return {
            name: difference
            for key, counterpart in found.items()
            for name, difference in counterpart.parts(tensors[key], self._shapes).items()
        }

    def _counterpart(self, key: str) -> Counterpart | None:
        parsed = _KEY.fullmatch(key)
        assert parsed
        names = (canonical(parsed["layer"] + ending) for ending in _PARAMETERS[parsed["kind"]])
        return next((self._parameters[name] for name in names if name in self._parameters), None)
