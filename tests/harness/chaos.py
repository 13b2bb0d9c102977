"""What the local and the cluster chaos tests share. `make chaos` sets the variables."""

import hashlib
import os
import random

from vft.runs import paths, record_files
from vft.runs.manifests import CheckpointManifest
from vft.store import Missing
from vft_trainer.checkpoints.retention import committed_steps, manifest_key

SEED = int(os.environ.get("VFT_CHAOS_SEED", 0))
LONG = "VFT_CHAOS_FAULTS" in os.environ
FAULTS = int(os.environ.get("VFT_CHAOS_FAULTS", 0))


def schedule(kinds, count):
    """Every kind once, in a seeded order, before any comes again."""
    chance, faults = random.Random(SEED), []
    while len(faults) < count:
        faults += chance.sample(kinds, len(kinds))
    return faults[:count]


def intact_checkpoint(output):
    """The newest step whose files all match its manifest, or None."""
    for step in reversed(committed_steps(output)):
        try:
            files = record_files.load(output, manifest_key(step), CheckpointManifest).files
            contents = [output.read(f"{paths.checkpoint(step)}/{file.path}") for file in files]
        except Missing:
            continue
        if [hashlib.sha256(content).hexdigest() for content in contents] == [file.sha256 for file in files]:
            return step
    return None
