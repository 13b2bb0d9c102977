"""The captioner's answers in the cache, by the window that it was shown."""

from dataclasses import dataclass

from vft.common.records import Versioned
from vft.runs import record_files
from vft.runs.pinned_model import PinnedFiles
from vft.spec.resolved_data import Data
from vft.store import Store
from vft_trainer.cache.keys import generated_caption_key
from vft_trainer.data.example import Target


class GeneratedCaption(Versioned):
    text: str = ""
    rejection: str | None = None
    """Why the window could not be decoded."""
    decode_timeout_seconds: int | None = None
    """The time limit under which the window was rejected. Another limit gives it another try."""


@dataclass(frozen=True)
class GeneratedCaptions:
    cache: Store
    captioner: PinnedFiles | None
    data: Data

    def find(self, target: Target) -> GeneratedCaption | None:
        found = record_files.find_intact(
            self.cache, generated_caption_key(self.captioner, self.data, target), GeneratedCaption
        )
        holds = found and found.decode_timeout_seconds in {None, self.data.decode_timeout_seconds}
        return found if holds else None

    def add(self, target: Target, caption: GeneratedCaption) -> None:
        """The first answer stays. Another GPU might round differently, and so choose other words."""
        key = generated_caption_key(self.captioner, self.data, target)
        if not self.cache.create(key, record_files.to_json(caption)) and not self.find(target):
            self.cache.write(key, record_files.to_json(caption))
