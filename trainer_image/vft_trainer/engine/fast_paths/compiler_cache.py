"""Carries what torch has compiled over to a run's next pods, whose disks start empty.

Loading it runs the code in it. It is therefore signed with a key that the store never sees, so that being
able to write to a run's output is not enough to run code in its pods.
"""

import hmac
import logging

import torch

from vft.common.errors import ExplainedError
from vft.runs import paths
from vft.store import Missing, Store
from vft_trainer.engine.fast_paths.compiler import graphs_compiled

log = logging.getLogger(__name__)


class CompilerCache:
    """One worker's file. Nothing that goes wrong here costs more than a compilation."""

    def __init__(self, output: Store, name: str, signing_key: str | None, *, saves: bool) -> None:
        """Without a `signing_key` it does nothing. `vft run` gives none: there torch's own folder lasts."""
        self._output = output
        self._key = f"{paths.COMPILER_CACHE}/v1/{name}.bin"
        self._signing_key = (signing_key or "").encode()
        self._saves = saves and bool(signing_key)
        self._graphs_saved = graphs_compiled()

    def load(self) -> None:
        try:
            content = self._output.read(self._key) if self._signing_key else b""
        except Missing:
            return
        except ExplainedError as error:
            log.warning("The compiler's cache was not read: %s", error)
            return
        signature = content[:32]
        artifacts = content[32:]
        if hmac.compare_digest(signature, self._signature(artifacts)):
            torch.compiler.load_cache_artifacts(artifacts)

    def save_if_grown(self) -> None:
        if not self._saves or self._graphs_saved == graphs_compiled():
            return
        self._graphs_saved = graphs_compiled()
        if saved := torch.compiler.save_cache_artifacts():
            artifacts, _ = saved
            try:
                self._output.write(self._key, self._signature(artifacts) + artifacts)
            except ExplainedError as error:
                log.warning("The compiler's cache was not saved: %s", error)

    def _signature(self, artifacts: bytes) -> bytes:
        return hmac.digest(self._signing_key, artifacts, "sha256")
