"""The trigger word in captions and in prompts."""

import unicodedata

import pytest

from vft.common.errors import UserError
from vft.protocol.stages import Stage
from vft.runs import paths
from vft.runs.manifests import Recipe
from vft.runs.run_record import load_run
from vft.spec.rendering import Prompt
from vft.spec.resolved_data import DataSet
from vft.spec.trigger import prompt_with_trigger
from vft_trainer.scanning import captions
from vft_trainer.stages import preflight


def trained(caption, word):
    (text,) = captions.final_captions(caption, "a.txt", DataSet.model_construct(trigger_word=word))
    return text


@pytest.mark.parametrize(
    ("word", "caption"),
    [
        ("zqx", "一只zqx猫在跑"),
        ("zqx", "これはzqxスタイルです"),
        ("zqx", "スーパーzqxの猫"),
        ("zqx", "แมวที่zqxกำลังวิ่ง"),
        ("zqx", "zqx가 달린다"),
        ("zqx", "azqxb和zqx"),
        ("小明", "这是小明在跑步"),
        ("小明", "3个小明vlog"),
        ("ミク", "初音ミクが歌う"),
        ("สมชาย", "นี่คือสมชายกำลังวิ่ง"),
        ("zqx风格", "一幅zqx风格的画"),
        ("ohwx man", "一个ohwx man在跑"),
        ("zoé", unicodedata.normalize("NFD", "voici zoé")),
    ],
)
def test_a_caption_that_has_the_word_keeps_it_once(word, caption):
    assert trained(caption, word) == caption


@pytest.mark.parametrize(
    ("word", "caption"),
    [
        ("zqx", "azqxb"),
        ("zqx", "一只azqxb猫"),
        ("zqx", "一只zqx2猫"),
        ("zqx", "zqxé zqx_b"),
        ("zqx风格", "azqx风格"),
        ("кот", "котлета"),
        ("राम", "रामायण"),
        ("มด", "มดี"),
    ],
)
def test_a_part_of_a_longer_word_does_not_count(word, caption):
    assert trained(caption, word) == f"{word} {caption}"


def test_the_word_with_a_capital_gets_the_users_spelling():
    assert trained("Zqx hikes. Zqx waves at Zqxo.", "zqx") == "zqx hikes. zqx waves at Zqxo."
    assert trained("max speed", "Max") == "Max max speed"


def test_a_run_that_was_sealed_with_the_word_doubled_has_no_changed_data(job, clips, monkeypatch):
    min(clips.glob("*.txt")).write_text("一只zqx猫", encoding="utf-8")
    with monkeypatch.context() as earlier:
        earlier.setattr(captions, "_with_trigger", lambda caption, word: f"{word} {caption}")
        job = job.but(data={"triggerWord": "zqx"}).prepare()
    assert job.stage(Stage.SCAN).plan.input_warning is None
    assert "zqx 一只zqx猫" in [example.caption for example in job.examples()]


@pytest.mark.parametrize("mark", ["[Trigger]", "[TRIGGER]", "[ trigger ]"])
def test_a_mark_as_people_type_it_is_the_mark(mark):
    assert trained(f"{mark} hikes", "zqx") == "zqx hikes"
    assert prompt_with_trigger(Prompt(text=f"{mark} hikes"), ["zqx"]).text == "zqx hikes"


def test_a_run_that_was_sealed_with_a_capitalised_mark_has_no_changed_data(job, clips, monkeypatch):
    min(clips.glob("*.txt")).write_text("[Trigger] hikes")
    with monkeypatch.context() as earlier:
        earlier.setattr(captions, "with_plain_marks", lambda caption: caption)
        job = job.but(data={"triggerWord": "zqx"}).prepare()
    assert job.stage(Stage.SCAN).plan.input_warning is None
    assert "zqx [Trigger] hikes" in [example.caption for example in job.examples()]


@pytest.fixture
def with_words(job, clips):
    """The job with a set for each word."""

    def changed(*words, text="a [trigger]", negative=None):
        sets = [{"source": str(clips), "triggerWord": word} for word in words]
        validation = {"prompts": [{"text": text}], "rendering": {"negativePrompt": negative}}
        return job.but(data={"source": None, "sets": sets}, validation=validation)

    return changed


def test_a_prompt_gets_the_one_word_that_the_sets_have(with_words):
    job = with_words("zqx", "", " zqx", negative="no [trigger]")
    job.stage(Stage.SCAN)
    run = load_run(job.output)
    validation = run.spec.validation
    assert (validation.prompts[0].text, validation.rendering.negative_prompt) == ("a zqx", "no zqx")
    assert Recipe.of(run).but(trigger_words=None).completed_from(run).trigger_words == ["zqx"]


def test_the_scan_refuses_a_mark_for_which_there_is_no_one_word(with_words):
    assert "the prompt 'a [trigger]' has [trigger], but the run has no data.tr" in with_words("").refusal()
    assert "the negative prompt has [trigger]" in with_words("", text="a", negative="[trigger]").refusal()
    assert "several trigger words (zqx, ohwx)" in with_words("zqx", "ohwx").refusal()
    job = with_words("z" * 256, text="[trigger]" * 17)
    assert "at most 4096 characters" in job.refusal()
    assert not job.output.present([paths.RUN])


def test_a_run_that_has_begun_with_a_mark_and_no_word_goes_on(with_words, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(preflight, "validation_with_trigger", lambda validation, words: validation)
        with_words("").stage(Stage.SCAN)
    assert with_words("").stage(Stage.SCAN).plan
    assert "has [trigger], but the run has no" in with_words("", text="another [trigger]").refusal()


def test_an_export_that_does_not_record_its_word_refuses_the_mark():
    assert prompt_with_trigger(Prompt(text="a zqx"), None).text == "a zqx"
    with pytest.raises(UserError, match="does not record its trigger word"):
        prompt_with_trigger(Prompt(text="a [trigger]"), None)
