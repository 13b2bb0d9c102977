import json

import pytest
from ruamel.yaml import YAML

from tests.harness.commands import vft
from tests.harness.specs import manifest
from vft.common.errors import UserError
from vft.protocol.job_file import load_manifest


@pytest.fixture
def job(tmp_path):
    document = manifest()
    document["metadata"] |= {"labels": {"on": "no"}, "resourceVersion": "7"}
    (tmp_path / "job.yaml").write_text(json.dumps(document))
    return tmp_path / "job.yaml"


def test_numbers_lists_sections_and_nulls(job):
    changes = ["train.learningRate=2e-4", "train.steps=null", "spec.train.epochs=3", "data.frames=[9, 17]"]
    spec = load_manifest(
        job, [*changes, "data.frames[2]=33", "train.ema={}", "tracking.tensorboard=true"]
    ).spec
    assert (spec.train.learning_rate, spec.train.steps, spec.train.epochs) == (2e-4, None, 3)
    assert (spec.data.frames, spec.train.ema.decay, spec.tracking.tensorboard) == ([9, 17, 33], 0.999, True)


@pytest.mark.parametrize(
    "path",
    [
        *("train.ema.decay", "train.textEncoder.learningRate", "train.from.step", "data.captioner.prompt"),
        "validation.earlyStopping.patience",
    ],
)
def test_unsetting_a_field_does_not_switch_its_section_on(job, path):
    assert load_manifest(job, [f"{path}=null"]).spec.as_written() == load_manifest(job).spec.as_written()


def test_unsetting_a_field_leaves_its_section_on(job):
    assert load_manifest(job, ["train.ema.decay=0.9", "train.ema.decay=null"]).spec.train.ema.decay == 0.999


def test_a_sets_null_is_printed_in_a_form_that_survives_kubectl(job):
    changes = ["data.source=null", "data.triggerWord=zqx", "data.sets[0].source=s3://a/b"]
    changes += ["data.sets[0].triggerWord=null", "data.sets[0].maxWindows=null"]
    (printed,) = YAML(typ="safe").load(load_manifest(job, changes).as_yaml())["spec"]["data"]["sets"]
    assert printed == {"source": "s3://a/b", "triggerWord": ""}
    with pytest.raises(UserError, match=r"move data\.maxWindows into the sets that use it"):
        load_manifest(job, [*changes, "data.maxWindows=2"]).as_yaml()


TEXTS = ["no", "a: b #c", "x=y", "1:30", "2026-01-02", "*a", "- a", "---", "$(HOME) é\n2", " a ", "s3://a/b"]


def test_text_stays_text_for_vft_and_for_kubectl(job, kube):
    changes = [f"--set=validation.prompts[{place}].text={text}" for place, text in enumerate(TEXTS)]
    printed = vft("manifest", job, *changes, "--set=metadata.name=b", "--set=train.learningRate=1e-5").stdout
    job.write_text(printed)
    assert [each.text for each in load_manifest(job).spec.validation.prompts] == TEXTS
    kube("apply", "-f", "-", given=printed + printed.replace('name: "b"', 'name: "c"'))
    for stored in (kube.get("vft", name) for name in "bc"):
        assert [each["text"] for each in stored["spec"]["validation"]["prompts"]] == TEXTS
        assert (stored["spec"]["train"]["learningRate"], stored["metadata"]["labels"]) == (1e-5, {"on": "no"})


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("train.learningRate", "must be a path and a value"),
        ("train..steps=1", "must be a path and a value"),
        ("train.learnRate=1", "after --set: spec.train.learnRate: unknown field"),
        ("train.ema.decai=null", "spec.train.ema.decai: unknown field"),
        ("validation.prompts[0].seed=null", "spec.validation.prompts"),
        ("train.learningRate=", "spec.train.learningRate"),
        ("train.steps.x=1", "x is under a plain value"),
        ("validation.prompts[1].text=a", "has 0 items, so the index is at most 0"),
        ("data.fallbackCaption=[trigger] walks", "in double quotes"),
        ("metadata.nmae=a", "metadata has name, namespace"),
    ],
)
def test_a_mistake_is_named(job, override, words):
    with pytest.raises(UserError, match=words):
        load_manifest(job, [override])
