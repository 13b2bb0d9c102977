"""A window's motion, sharpness and brightness, from the cached analysis of its file."""

import functools
from collections.abc import Callable

from vft.spec.resolved import ResolvedSpec
from vft.store import OpenStore
from vft_trainer.cache.analyses import Analyses, may_need_analysis
from vft_trainer.data.example import Example, Target
from vft_trainer.decoding.analysis import Analysis
from vft_trainer.decoding.media_info import Rejected


def measurer(spec: ResolvedSpec, open_store: OpenStore) -> Callable[[Example], dict[str, float]]:
    """Gives an example's measures, if its file has been analyzed."""
    data = spec.data
    find = functools.lru_cache(1)(Analyses(open_store(spec.storage.cache), data).find)
    is_analyzed = list(map(may_need_analysis, data.all_sets))

    def measures(example: Example) -> dict[str, float]:
        analysis = find(example.target.media) if is_analyzed[example.set_index] else None
        return measures_between(analysis, example.target, data.fps)

    return measures


def measures_between(analysis: Analysis | Rejected | None, target: Target, fps: float) -> dict[str, float]:
    """The measures from a target's start to its end."""
    end = target.start + target.bucket.frames / fps
    return analysis.between(target.start, end).measures() if isinstance(analysis, Analysis) else {}
