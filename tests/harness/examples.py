"""Examples that have no files."""

from vft.spec import Bucket
from vft_trainer.data.example import Example, Target
from vft_trainer.decoding.media import Media


def example(path, *, height=16, frames=9, start=0, **details):
    bucket = Bucket(frames=frames, height=height, width=16)
    target = Target(Media(path, "stamp", 1), start, bucket, f"{path}-{start}.latent")
    return Example(target, "a caption", "text", **{"conditions": {}, "group": path} | details)
