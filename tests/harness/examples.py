"""Examples that have no files."""

from vft.spec import Bucket
from vft_trainer.data.example import Example, Target
from vft_trainer.decoding.media import Media


def example(path, *, height=16, **details):
    target = Target(Media(path, "stamp", 1), 0, Bucket(frames=9, height=height, width=16), f"{path}.latent")
    return Example(target, "a caption", "text", **{"conditions": {}, "group": path} | details)
