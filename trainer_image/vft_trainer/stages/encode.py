"""Fills this pod's share of the cache. Pods are independent, and a killed one loses only what is in flight.

Clips are fetched and decoded ahead of the encoder, and entries are uploaded behind it.
"""

import logging
from collections.abc import Callable, Mapping, Sequence

import torch

from vft.runs import paths
from vft_trainer.cache.claims import Claims
from vft_trainer.cache.inventory import Inventory
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.data.example import Example
from vft_trainer.encoding.decoder_pool import DecoderPool
from vft_trainer.encoding.encoders import Encoders
from vft_trainer.encoding.example_reader import ExampleReader
from vft_trainer.encoding.uploader import Uploader
from vft_trainer.engine.fast_paths.selector import FastPathSelector
from vft_trainer.families import family_of
from vft_trainer.methods import method_of
from vft_trainer.stages.gpu import compiler_cache_of, device_of
from vft_trainer.stages.pod import Pod

log = logging.getLogger(__name__)


def run(pod: Pod) -> None:
    fast_paths = FastPathSelector(device_of(pod), pod.run.fast_path_timings)
    examples = pod.examples(paths.CANDIDATES)
    texts = CacheKeys(pod.run).by_text_key(examples)
    # The work is dealt out before the cache is consulted, so pods agree without talking to each other.
    mine = slice(pod.index, None, pod.request.pods)
    own_keys = set(list(dict.fromkeys(map(_dealt_by, examples)))[mine])
    examples = [example for example in examples if _dealt_by(example) in own_keys]
    claims = Claims(pod.cache, pod.run.id)
    _encode(
        pod, fast_paths, examples, {key: texts[key] for key in list(texts)[mine]}, claims.take, claims.release
    )
    claims.wait_for_others(pod.progress.beat)
    if claims.left_to_others:
        log.info(
            "Other runs had claimed %d clips; encoding any that they have not", len(claims.left_to_others)
        )
        _encode(pod, fast_paths, examples, {}, lambda _: True, claims.release)


def _dealt_by(example: Example) -> str:
    """The key that decides which pod encodes an example. Prompts all share a few blank targets."""
    listed = (condition.key for condition in example.conditions.values() if condition.media)
    return next(listed, example.target.key) if example.target.media.is_blank else example.target.key


def _encode(
    pod: Pod,
    fast_paths: FastPathSelector,
    examples: Sequence[Example],
    texts: Mapping[str, Example],
    claim: Callable[[Sequence[str]], bool],
    release: Callable[[str], None],
) -> None:
    """Encodes what the cache lacks of these."""
    spec = pod.run.spec
    family = family_of(pod.run.model)
    keys = CacheKeys(pod.run)
    inventory = Inventory(pod.run, pod.cache)
    status = inventory.list_missing_entries(examples, texts)
    captions = [
        (caption, example)
        for key, example in status.missing_texts.items()
        for caption in set(keys.captions(example))
        if caption.key == key
    ]
    encoders = Encoders(family, spec, pod.model.folder, fast_paths, pod.progress.keep_alive)
    reader = ExampleReader(spec.data, pod.store)
    roles = method_of(family, spec.train).roles()
    decoders = DecoderPool(reader, inventory, roles, status.missing_latents, encoders.batch_size, claim)
    uploader = Uploader(pod.cache, pod.output, fast_paths, pod.progress, status.missing, release)
    with torch.inference_mode(), uploader:
        uploader.add(encoders.texts(captions, reader))
        uploader.add(encoders.latents(decoders, compiler_cache_of(pod)))
    waited = decoders.seconds_waited + uploader.seconds_waited
    log.info("The encoders worked for %.1f s, and waited for %.1f s", encoders.seconds_worked, waited)
