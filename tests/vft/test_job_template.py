import re
from dataclasses import replace

import pytest

from vft.common.errors import UserError
from vft.launch.first_draft import first_draft
from vft.launch.job_template import write_job
from vft.protocol.job_file import load_manifest
from vft.spec.rendering import Prompt


def written(file, improve=lambda draft: draft, **given):
    given = {"name": "no", "model": "owner/model", "data": "s3://b/clips/"} | given
    write_job(file, given["name"], first_draft(**given), improve)
    return load_manifest(file)


def test_users_text_stays_text(tmp_path):
    data = 's3://b/é 🎬: "x" #y\nsuspend: true'
    manifest = written(tmp_path / "job.yaml", data=data)
    assert (manifest.metadata.name, manifest.spec.data.source) == ("no", data)
    assert (manifest.spec.storage.output, manifest.spec.storage.secret_name) == (
        "s3://b/runs/no",
        "s3-credentials",
    )


@pytest.mark.parametrize(
    "text",
    ["no", "1:30", "a\tb # c", "x\u2028kind: y\x85z\r\n", "\x1b[31m\x7f\ufeff", "\\ {{ '\"", "一只猫 " * 500],
)
def test_a_caption_stays_text_in_a_prompt_and_in_a_remark(tmp_path, text):
    def improve(draft):
        validation = draft.spec.validation.but(prompts=[Prompt(text=text)])
        return replace(draft, spec=draft.spec.but(validation=validation), notes=(text,))

    assert written(file := tmp_path / "job.yaml", improve).spec.validation.prompts[0].text == text
    assert all(line.isprintable() for line in file.read_text().split("\n"))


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
    assert not re.search(r"[-:] \[?\{\w", file.read_text()), "what users copy is in block style"
    assert load_manifest(file).spec.validation.prompts


def test_nothing_is_overwritten_or_left_invalid(tmp_path):
    (file := tmp_path / "job.yaml").write_text("mine")
    with pytest.raises(UserError, match="File exists"):
        written(file)
    for bad, words in [
        ({"name": "Big"}, "--name must be"),
        ({"model": "s3://" + "y/" * 600}, "spec.model.source"),
        ({"data": "Dataset.TOML"}, "--from Dataset.TOML"),
        ({"data": None}, "give either"),
        ({"config": file}, "give either"),
    ]:
        with pytest.raises(UserError, match=words):
            written(tmp_path / "other.yaml", **bad)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("job.yaml", "mine")]
