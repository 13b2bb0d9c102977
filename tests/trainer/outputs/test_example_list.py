"""The stored list of examples."""

import pyarrow.parquet as pq
import pytest

from tests.harness.examples import example
from vft.runfiles import CacheScheme
from vft.store import open_store
from vft_trainer.data.example import Condition
from vft_trainer.decoding.media import Media
from vft_trainer.outputs.example_list import as_parquet, load_examples

SCHEME = CacheScheme(latents="", texts="", still_buckets=[], tiled_buckets=[])
RELEASED_COLUMNS = [
    "media",
    "start",
    "picture",
    "caption",
    "frames",
    "height",
    "width",
    "latent_key",
    "text_key",
]
PICTURE = Media("0.tar", "stamp", 5, "sha256:0", "a.png", 512)
CONDITIONS = {"firstFrame": Condition(PICTURE, "first"), "lastFrame": Condition(None, "last")}


@pytest.mark.parametrize(
    ("conditions", "version", "picture"), [({}, b"1", None), (CONDITIONS, b"2", "a.png")]
)
def test_it_keeps_everything_and_the_releases_columns(tmp_path, conditions, version, picture):
    examples = [
        example("a.mp4", conditions=conditions, group="film", weight=0.5, set_index=2),
        example("b.mp4"),
    ]
    store = open_store(str(tmp_path))
    with as_parquet(examples) as file:
        store.upload("list", file)
    assert load_examples(store, "list", SCHEME) == examples
    table = pq.read_table(tmp_path / "list")
    assert (table.column_names[:9], table.schema.metadata[b"formatVersion"]) == (RELEASED_COLUMNS, version)
    assert (table["picture"][0].as_py() or {}).get("member") == picture
