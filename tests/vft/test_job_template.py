import re

import pytest

from vft.common.errors import UserError
from vft.launch.job_template import write_job
from vft.protocol.job_file import load_manifest


def written(file, **given):
    write_job(file, **{"name": "no", "model": "owner/model", "data": "s3://b/clips/", "output": None} | given)
    return load_manifest(file)


def test_users_text_stays_text(tmp_path):
    data = 's3://b/é 🎬: "x" #y\nsuspend: true'
    manifest = written(tmp_path / "job.yaml", data=data)
    assert (manifest.metadata.name, manifest.spec.data.source) == ("no", data)
    assert (manifest.spec.storage.output, manifest.spec.storage.secret_name) == (
        "s3://b/runs/no",
        "s3-credentials",
    )


def test_paths_still_hold_where_the_file_lies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    spec = written(tmp_path / "model/job.yaml", model="model", data="clips").spec
    assert [spec.model.source, spec.data.source, spec.storage.output] == [
        str(tmp_path / name) for name in ("model", "clips", "runs/no")
    ]
    assert spec.storage.secret_name is None


def test_every_suggestion_is_valid(tmp_path):
    written(file := tmp_path / "job.yaml")
    file.write_text(re.sub(r"(?m)^    # ", "    ", file.read_text()))
    assert load_manifest(file).spec.validation.prompts


def test_nothing_is_overwritten_or_left_invalid(tmp_path):
    (file := tmp_path / "job.yaml").write_text("mine")
    with pytest.raises(UserError, match="File exists"):
        written(file)
    for bad, words in [
        ({"name": "Big"}, "--name must be"),
        ({"model": "s3://" + "y/" * 600}, "spec.model.source"),
    ]:
        with pytest.raises(UserError, match=words):
            written(tmp_path / "other.yaml", **bad)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("job.yaml", "mine")]
