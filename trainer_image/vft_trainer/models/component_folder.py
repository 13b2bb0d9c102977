"""The folder of one component of a model, and which of its files `from_pretrained` reads."""

import contextlib
import json
import re
from collections.abc import Collection, Iterable
from typing import Any

from vft.common.errors import UserError
from vft.runs.paths import TEXT_WEIGHTS_STEM, weights_index
from vft.runs.pinned_model import ModelFile
from vft_trainer.models.sources import Source

# No pickles and no code.
_WANTED = re.compile(r"[^./][^/]*\.(json|safetensors|model|txt|jinja)")
# Second copies of the weights in another precision.
_VARIANT = re.compile(r"\.(fp8|fp16|bf16|fp32|non_ema)[.-]")


class ComponentFolder:
    def __init__(self, source: Source, paths: Iterable[str], prefix: str, shown: str) -> None:
        """`paths` are all of the source's, `prefix` is the folder's, and messages call the source `shown`."""
        self._source = source
        self._prefix = prefix
        self._shown = shown
        inside = (path.removeprefix(prefix) for path in paths if path.startswith(prefix))
        self.names = sorted(name for name in inside if _WANTED.fullmatch(name) and not _VARIANT.search(name))

    def loaded(self, stem: str | None) -> list[str]:
        """The names that a loader reads, whose files of weights start with `stem`. Raises if one is absent.

        Published folders often have their weights twice, under another library's names or in other shards.
        """
        weights = self._weights(stem) if stem else set()
        return [name for name in self.names if ".safetensors" not in name or name in weights]

    def describe(self, names: Iterable[str], component: str) -> list[ModelFile]:
        """Describes the named files, under the paths that they have in the pinned model."""
        return [self._source.describe(self._prefix + name).but(path=f"{component}/{name}") for name in names]

    def describe_spare(self, loaded: Collection[str], component: str) -> list[ModelFile]:
        """The files that are not `loaded`. A broken one, such as a pointer of Git LFS, does no harm."""
        files = []
        for name in self.names:
            if name not in loaded:
                with contextlib.suppress(UserError):
                    files += self.describe([name], component)
        return files

    def read_json(self, name: str) -> dict[str, Any]:
        if name not in self.names:
            raise self._lacks(name)
        return read_json(self._source, self._prefix + name, self._shown)

    def _weights(self, stem: str) -> set[str]:
        """Where a folder has both, transformers reads the single file, and diffusers the shards."""
        single, index = f"{stem}.safetensors", weights_index(stem)
        preferred = (single, index) if stem == TEXT_WEIGHTS_STEM else (index, single)
        found = next((name for name in preferred if name in self.names), None)
        if found is None or "config.json" not in self.names:
            folder = f"{self._shown}/{self._prefix}".rstrip("/")
            raise UserError(
                f"{folder} needs a config.json and weights in safetensors format: {single}, or {index} and"
                " its shards"
            )
        if found == single:
            return {single}
        shards = set(self.read_json(index).get("weight_map", {}).values())
        if absent := shards.difference(self.names):
            raise self._lacks(min(absent))
        return {index, *shards}

    def _lacks(self, name: str) -> UserError:
        return UserError(f"the model {self._shown} lacks {self._prefix}{name}")


def read_json(source: Source, path: str, shown: str) -> dict[str, Any]:
    try:
        return dict(json.loads(source.read(path)))
    except (ValueError, TypeError) as error:
        raise UserError(f"{shown}/{path} is not a JSON object: {error}") from error
