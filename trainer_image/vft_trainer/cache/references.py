"""A run's list of the entries that it needs, which keeps `vft cache --collect` away from them."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager

from vft.common.errors import ExplainedError
from vft.runs.cache import SAMPLES, CacheReferences
from vft.runs.pinned_model import FEATURE_MODEL
from vft.runs.run_record import Run
from vft.store import Store, absolute
from vft_trainer.cache.analyses import may_need_analysis
from vft_trainer.cache.keys import CacheKeys, analysis_key, generated_caption_key, scoring_key
from vft_trainer.data.example import Example
from vft_trainer.models.identity import mirror_key
from vft_trainer.outputs.sample_folder import SampleFolder
from vft_trainer.outputs.sample_grid import cells_of, key_in_cache
from vft_trainer.runtime.periodic import repeating

log = logging.getLogger(__name__)

SECONDS_BETWEEN_RENEWALS = 6 * 3600


def write_references(run: Run, examples: Sequence[Example], cache: Store) -> None:
    keys = CacheKeys(run)
    output = absolute(run.spec.storage.output)
    references = CacheReferences(output=output, scans=keys.scans[0], other_scans=keys.scans[1:])
    references.add(
        key
        for example in examples
        for key in (*example.latent_keys, *(caption.key for caption in keys.captions(example)))
    )
    if any(map(may_need_analysis, run.spec.data.all_sets)):
        references.add(analysis_key(example.target.media, run.spec.data.fps) for example in examples)
    if run.captioner:
        references.add(
            generated_caption_key(run.captioner, run.spec.data, example.target) for example in examples
        )
    if run.spec.validation.prompts or run.scoring_models:
        for model in (None, *filter(None, [run.scoring_models.get(FEATURE_MODEL)])):
            references.add(scoring_key(example.target, run.spec.data.fps, model) for example in examples)
    pins = (run.model, run.captioner, *run.scoring_models.values())
    models = (pinned for pinned in pins if pinned and pinned.commit)
    mirrored = (file for model in models for file in model.files if not file.location)
    references.add([keys.caption("").key, *map(mirror_key, mirrored)])
    samples = SampleFolder(cache, SAMPLES)
    references.add(key for cell in cells_of(run, None) for key in samples.keys_of(key_in_cache(cell, run)))
    cache.write(keys.references, references.model_dump_json().encode())


def renewing_references(run: Run, cache: Store) -> AbstractContextManager[None]:
    key = CacheKeys(run).references

    def renew() -> None:
        try:
            cache.write(key, cache.read(key))
        except ExplainedError as error:
            log.warning("The run's list in the cache was not renewed: %s", error)

    return repeating(renew, seconds=SECONDS_BETWEEN_RENEWALS)
