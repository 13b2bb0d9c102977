"""Fills this pod's share of the cache. Pods are independent, and a killed one loses only what is in flight.

Clips are fetched and decoded ahead of the encoder, and entries are uploaded behind it.
"""

import logging

import torch

from vft import paths
from vft_trainer.cache.inventory import Inventory
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.encoding.decoder_pool import DecoderPool
from vft_trainer.encoding.encoders import Encoders
from vft_trainer.encoding.example_reader import ExampleReader
from vft_trainer.encoding.uploader import Uploader
from vft_trainer.engine.fast_paths.selector import FastPathSelector
from vft_trainer.families import family_of
from vft_trainer.stages.gpu import compiler_cache_of, device_of
from vft_trainer.stages.pod import Pod

log = logging.getLogger(__name__)


def run(pod: Pod) -> None:
    fast_paths = FastPathSelector(device_of(pod), pod.run.fast_path_timings)
    spec = pod.run.spec
    family = family_of(pod.run.model)
    inventory = Inventory(pod.run, pod.cache)
    examples = pod.examples(paths.CANDIDATES)
    keys = CacheKeys(pod.run)
    texts = keys.by_text_key(examples)
    # The work is dealt out before the cache is consulted, so pods agree without talking to each other.
    mine = slice(pod.index, None, pod.request.pods)
    targets = set(list(dict.fromkeys(example.target.key for example in examples))[mine])
    examples = [example for example in examples if example.target.key in targets]
    status = inventory.list_missing_entries(examples, {key: texts[key] for key in list(texts)[mine]})

    captions = [
        (caption, example)
        for key, example in status.missing_texts.items()
        for caption in set(keys.captions(example))
        if caption.key == key
    ]

    encoders = Encoders(family, spec, pod.model.folder, fast_paths, pod.progress.keep_alive)
    reader = ExampleReader(spec.data, pod.store)
    decoders = DecoderPool(reader, inventory, family.roles, status.missing_latents, encoders.batch_size)
    uploader = Uploader(pod.cache, pod.output, fast_paths, pod.progress, status.missing)
    with torch.inference_mode(), uploader:
        uploader.add(encoders.texts(captions, reader))
        uploader.add(encoders.latents(decoders, compiler_cache_of(pod)))
    waited = decoders.seconds_waited + uploader.seconds_waited
    log.info("The encoders worked for %.1f s, and waited for %.1f s", encoders.seconds_worked, waited)
