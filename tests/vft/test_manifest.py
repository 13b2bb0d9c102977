import json
import re

import pytest

from tests.harness.bad_specs import BAD, GOOD
from tests.harness.specs import spec_with
from tests.harness.tools import ROOT
from vft.common.errors import UserError
from vft.protocol.generate import generated_files
from vft.protocol.job_file import load_manifest
from vft.spec import Spec

JOB = """\
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata: {name: harbour}
spec:
  model: {source: owner/model}
  data: {source: ./Bjørvika}
  train: {steps: 10, learningRate: 2e-4}
  storage: {output: ./out}
"""


@pytest.fixture
def load(tmp_path):
    def from_content(content):
        (tmp_path / "job.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_manifest(tmp_path / "job.yaml")

    return from_content


@pytest.mark.parametrize(("body", "words"), BAD.values(), ids=BAD)
def test_a_mistake_is_refused_by_name(load, body, words):
    with pytest.raises(UserError, match=re.escape(words)):
        load(json.dumps(body))


@pytest.mark.parametrize("body", GOOD.values(), ids=GOOD)
def test_a_good_spec_is_taken(load, body):
    assert load(json.dumps(body)).spec.train.steps == 100


@pytest.mark.parametrize(
    "content",
    [
        JOB,
        JOB.replace("\n", "\r\n"),
        JOB.encode("utf-8-sig"),
        JOB.encode("utf-16"),
        f"kind: Secret\n---\n{JOB}---\n",
    ],
    ids=["plain", "crlf", "byte-order mark", "utf-16", "beside a Secret"],
)
def test_a_file_reads_alike_however_it_was_saved(load, content):
    spec = load(content).spec
    assert (spec.data.source, spec.train.learning_rate) == ("./Bjørvika", 2e-4)


def test_the_learning_rate_may_be_the_string_that_pyyaml_makes_of_it():
    assert Spec.model_validate(spec_with(train={"learningRate": "1e-4"})).train.learning_rate == 1e-4


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (JOB + "  train: {steps: 1}\n", 'line 9: found duplicate key "train"'),
        (JOB.replace("  model", "\tmodel"), "line 5"),
        (JOB.replace(": ", ":\xa0", 1), "line 1 has a no-break space"),
        (JOB.encode("latin-1"), "not YAML in UTF-8"),
        (JOB.replace("harbour", "2026-13-45"), "month must be in"),
        (JOB.replace("2e-4", ".nan"), "learningRate"),
        ("", "holds 0"),
        (f"{JOB}---\n{JOB}", "holds 2"),
        ("#" * 2**21, "larger than 1 MiB"),
    ],
    ids=["duplicate", "tab", "no-break space", "latin-1", "date", "nan", "empty", "two", "huge"],
)
def test_an_unreadable_file_is_explained(load, content, words):
    with pytest.raises(UserError, match=words):
        load(content)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name)
def test_the_examples_load(example):
    assert load_manifest(example).spec.storage.output.startswith("s3://")


@pytest.mark.parametrize("path", generated_files(), ids=str)
def test_generated_files_are_current(path):
    assert (ROOT / path).read_text() == generated_files()[path], "run make generate"


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("steps: 10", "steps: 10, lora: {rank:16}", "lora.rank:16: unknown field (a colon needs a space"),
        ("  storage", "  compute: {nodes:4}\n  storage", "compute.nodes:4: unknown field (a colon"),
        ("steps: 10", "steps: 2,000", "write numbers without commas"),
        (
            "  storage",
            "  validation: {prompts: [{text: A ferry, at dusk}]}\n  storage",
            "at dusk: unknown field (inside",
        ),
    ],
)
def test_a_slip_inside_braces_is_refused_with_its_cause(load, before, after, words):
    with pytest.raises(UserError, match=re.escape(words)):
        load(JOB.replace(before, after))


def test_a_known_field_may_be_left_empty(load):
    assert load(JOB + "  compute:\n").spec.compute.nodes == 1


@pytest.mark.parametrize(("word", "truth"), [("yes", True), ("No", False), ("on", True), ("off", False)])
def test_yes_and_no_are_booleans_only_where_one_is_expected(load, word, truth):
    spec = load(JOB.replace("./Bjørvika", f"./a, triggerWord: {word}") + f"  suspend: {word}\n").spec
    assert (spec.suspend, spec.data.trigger_word) == (truth, word)


def test_an_escaped_emoji_is_that_emoji(load):
    assert load(JOB.replace("./Bjørvika", json.dumps("./⛴️🌊"))).spec.data.source == "./⛴️🌊"


def merges(count, each):
    return "".join(f"a{n + 1}: &a{n + 1} {{<<: [{', '.join([f'*a{n}'] * each)}]}}\n" for n in range(count))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[" * 100_000, "nested more than 64"),
        ("a0: &a0 {k: 1}\n" + merges(5000, 1), "nested more than 64"),
        ("a0: &a0 {k: 1}\n" + merges(30, 9), "more than 50,000 values"),
        ("a: &a [*a]", "alias to nothing before it"),
    ],
    ids=["nesting", "chain", "doubling", "circle"],
)
def test_a_file_that_would_take_for_ever_is_refused(load, content, words):
    with pytest.raises(UserError, match=words):
        load(content)


def test_anchors_and_merge_keys_work(load):
    assert (
        load(
            JOB.replace("model: {", "model: &m {").replace("{source: ./Bjørvika}", "{<<: *m}")
        ).spec.data.source
        == "owner/model"
    )


@pytest.mark.parametrize(
    "values",
    ["k: hunter2\n  k: hunter2", "k: *hunter2", "k: !hunter2!x y", "k: !!int hunter2", 'k: "hunter2\\q"'],
)
@pytest.mark.parametrize("separator", ["---\n", "stringData: {k: hunter2}\n"], ids=["apart", "run together"])
def test_a_secret_in_the_file_is_never_quoted(load, values, separator):
    try:
        said = load(f"kind: Secret\nstringData:\n  {values}\n{separator}{JOB}").spec.data.source
    except UserError as error:
        said = str(error)
    assert "hunter2" not in said


@pytest.mark.parametrize(
    "file",
    [*sorted(ROOT.glob("examples/*.yaml")), ROOT / "README.md"],
    ids=lambda path: path.name,
)
def test_what_users_copy_is_in_block_style(file):
    """kubectl drops the keys that a slip inside braces makes, before anything could refuse them."""
    assert not re.search(r"[-:] \[?\{\w", file.read_text())
