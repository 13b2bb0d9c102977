"""What is left to encode for a list of samples."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from vft.runfiles import Run
from vft.store import Store
from vft_trainer.data.inventory import Inventory
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.samples import Sample


@dataclass(frozen=True)
class Work:
    clips: list[Sample]
    captions: dict[str, str]
    """By their cache keys."""

    def __len__(self) -> int:
        return len(self.clips) + len(self.captions)


def work_left(run: Run, samples: Sequence[Sample], cache: Store, *, pod: int = 0, pods: int = 1) -> Work:
    """Entries are dealt out before the cache is consulted, so pods agree without talking to each other."""
    clips = {sample.latent_key: sample for sample in samples}
    captions = {sample.text_key: sample.caption for sample in samples} | CacheKeys(run).extra_texts()
    inventory = Inventory(cache, [*clips, *captions])
    mine = {key for key in itertools.islice([*clips, *captions], pod, None, pods) if inventory.lacks(key)}
    return Work(
        clips=[sample for key, sample in clips.items() if key in mine],
        captions={key: caption for key, caption in captions.items() if key in mine},
    )
