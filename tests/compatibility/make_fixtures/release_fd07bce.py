"""The fixtures of the first release, besides its examples and Helm values.

sealed/NAME/              a job with its model, clips, cache and output, which has not trained yet
interrupted/bucket/       a run on two buckets, evicted halfway, with its cache
interrupted/*.json        its resource and its Job, as the release's operator left them
*/expected.safetensors    the weights with which the release ends each run
"""

import json

from tests.compatibility.make_fixtures.writer import DATA, STORE, TRAIN, bucket, folder_spec

SEALED = {
    "cogvideox": "CogVideoX 1.5 I2V",
    "ltx": "LTX I2V",
    "wan": "Wan 2.1",
    "wan-image-to-video": "Wan 2.1 I2V",
    "qwen-image": "Qwen-Image",
    "longcat-image": "LongCat-Image",
    "modelscope": "ModelScope",
}

# Each tensor repeats its first values, or the models would not compress to a size that belongs in git.
WRITE_INPUTS = """
import json, sys, torch, numpy
from pathlib import Path
from tests.harness.toys import TOYS
from vft_trainer.demo.clips import moving_shapes, write_dataset

for name, folder in json.loads(sys.argv[1]).items():
    torch.manual_seed(0)
    toy, folder = TOYS[name], Path(folder)
    pipeline = toy.build()
    for part, model in pipeline.components.items():
        for weight in model.parameters() if isinstance(model, torch.nn.Module) else ():
            if part != "vae" or weight.numel() > 512:
                weight.data = weight.data.flatten()[torch.arange(weight.numel()) % 67].view(weight.shape)
    pipeline.save_pretrained(folder / "model")
    write_dataset(folder / "clips", moving_shapes())
    write_dataset(folder / "clips/wide", {f"{text} a": numpy.tile(clip, (1, 1, 2, 1)) for text, clip in moving_shapes().items()})
    write_dataset(folder / "clips/again", {text: numpy.roll(clip, 1, axis=1) for text, clip in moving_shapes().items()})
    (folder / "toy.json").write_text(json.dumps([toy.model, toy.data, toy.bucket]))
"""  # noqa: E501


def take_toy_settings(folder):
    settings = json.loads((folder / "toy.json").read_text())
    (folder / "toy.json").unlink()
    return settings


def write(writer, fixtures, s3):
    folders = {toy: str(fixtures / "sealed" / name) for name, toy in SEALED.items()}
    folders["CogVideoX 5B"] = str(fixtures / "interrupted/bucket")
    writer.python("-c", WRITE_INPUTS, json.dumps(folders))

    take_toy_settings(fixtures / "interrupted/bucket")
    data = {"source": f"{STORE}/clips", "buckets": [bucket(9, 32, 32), bucket(9, 32, 64)]}
    writer.evict(fixtures / "interrupted", s3, data=DATA | data, train=TRAIN, holdout_clips=1)

    for name in SEALED:
        folder = fixtures / "sealed" / name
        model, data, shape = take_toy_settings(folder)
        writer.seal(folder, folder_spec(model=model, data={"buckets": [bucket(*shape)]} | data))
        writer.record_weights(folder)
