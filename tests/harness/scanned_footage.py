"""A run's list of windows as a scan leaves it, written without a model."""

import pytest

from tests.harness.stored_runs import StoredRun
from vft.runs import paths, record_files
from vft.runs.dataset_report import DatasetReport, Problem
from vft.spec import Bucket
from vft_trainer.data.example import Example, Target
from vft_trainer.decoding.media import Media
from vft_trainer.outputs.example_list import as_parquet

BUCKET = Bucket(frames=9, height=32, width=32)


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path, monkeypatch):
    """A test module that imports this keeps its indexes and thumbnails out of the user's home."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


def media_of(footage, key):
    entry = footage.stat(key)
    return Media(key, entry.stamp, entry.size, footage.identity(key, entry.stamp))


def example_of(media, start, caption, bucket=BUCKET, **fields):
    return Example(Target(media, start, bucket, "latent"), caption, "text", {}, media.key, **fields)


def store_scan(output, source, examples, *, left_out=(), rejected=(), **data):
    """`left_out` and `rejected` are pairs of a name and a reason."""
    StoredRun(output, data={"source": source, **data})
    report = DatasetReport(
        layout="sidecars",
        left_out_windows=[Problem(*problem) for problem in left_out],
        problems=[Problem(*problem) for problem in rejected],
    )
    output.write(paths.DATASET_REPORT, record_files.to_json(report))
    with as_parquet(examples) as file:
        output.upload(paths.EXAMPLE_LIST, file)
