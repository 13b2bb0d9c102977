"""One method's export in the hands of another, and in the commands that ship it."""

import shutil

import pytest
import safetensors.torch

from tests.harness.shipping import add_samples, add_verdict, front_matter
from tests.harness.stored_runs import command
from vft import client
from vft.common.errors import UserError
from vft.protocol.stages import Stage, Verdict
from vft.runs import paths
from vft.runs.pinned_model import ModelFile
from vft.runs.run_record import load_run
from vft_trainer.commands.sample import weights_in
from vft_trainer.models.identity import have_other_content

pytestmark = [pytest.mark.slow, pytest.mark.release]

STUDENT = {"distillation": {"steps": 2, "criticUpdates": 1}}
SIGMAS = [1.0, 0.8333]
PROMPTS = {"prompts": [{"text": "a disc"}]}


@pytest.fixture
def wan(job_for):
    return job_for("Wan 2.1").but(train={"steps": 1, "globalBatchSize": 1})


def final(job):
    return job.output.local_path(paths.FINAL_EXPORT)


def on(job, earlier):
    return job.but(model={"adapters": [{"source": str(final(earlier))}]})


def stacking(earlier, **settings):
    return {"adapters": [{"source": str(final(earlier))}]} | settings


def test_a_stacked_student_is_not_rendered_with_the_stock_steps_and_guidance(wan, tmp_path):
    student, plain = wan.elsewhere("student").but(train=STUDENT).run(), wan.run()
    for settings in ({}, {"steps": 2, "guidanceScale": 1}, {"sigmas": SIGMAS}):
        rendering = stacking(student, **settings)
        assert (
            f"set rendering.sigmas to {SIGMAS}"
            in wan.but(validation=PROMPTS | {"rendering": rendering}).refusal()
        )
        with pytest.raises(UserError, match="is a few-step student"):
            client.sample(final(plain), "a disc", rendering=rendering, file=tmp_path / "a.mp4")
    rendering = stacking(student, sigmas=SIGMAS, guidanceScale=1)
    client.sample(final(plain), "a disc", rendering=rendering, file=tmp_path / "a.mp4")
    assert (tmp_path / "a.mp4").exists()


def test_a_lora_is_not_stacked_or_converted_with_an_export_that_has_it_joined_in(wan, tmp_path):
    character = wan.run()
    style = on(wan.elsewhere("style"), character).run()
    for job, other in ((character, style), (style, character)):
        rendering = stacking(other)
        assert "would count twice" in job.but(validation=PROMPTS | {"rendering": rendering}).refusal()
        with pytest.raises(UserError, match="would count twice"):
            client.sample(job.output.url(), "a disc", rendering=rendering, file=tmp_path / "a.mp4")
    fresh = on(wan.elsewhere("fresh"), character).but(validation=PROMPTS | {"rendering": stacking(character)})
    assert "would count twice" in fresh.refusal()
    command("merge", final(style), tmp_path / "merged")
    with pytest.raises(UserError, match="would count twice"):
        client.sample(tmp_path / "merged", "a disc", rendering=stacking(character), file=tmp_path / "a.mp4")
    merged = wan.elsewhere("on the merge").but(model={"denoiser": str(tmp_path / "merged")})
    for lora in (style, character):
        assert "would count twice" in on(merged, lora).refusal()
        assert "would count twice" in merged.but(train={"lora": {"initial": str(final(lora))}}).refusal()
    sources = [final(character) / paths.COMFYUI_LORA, final(style)]
    assert "would count twice" in command("convert", *sources, tmp_path / "twice")
    adapters = [{"source": str(source)} for source in sources]
    assert "would count twice" in wan.elsewhere("both").but(model={"adapters": adapters}).refusal()
    both = [final(style), final(character)]
    assert "would count twice" in command("convert", *both, tmp_path / "twice")
    assert not (tmp_path / "twice").exists()
    assert client.convert(both, tmp_path / "style alone", strengths=[1, -1]).files


def test_students_of_different_levels_are_not_joined(wan, tmp_path):
    two = wan.but(train=STUDENT).run()
    one = two.elsewhere("one").but(train={"distillation": {"steps": 1}}).run()
    assert "none would suit the result" in command("convert", final(one), final(two), tmp_path / "both")


def test_a_student_is_not_trained_on_in_any_form(wan, tmp_path):
    student = wan.elsewhere("student").but(train=STUDENT)
    full = student.elsewhere("full").but(train={"mode": "full", "lora": None}).run()
    command("merge", final(student.run()), merged := tmp_path / "merged")
    for folder in (merged, final(full)):
        for weights in (folder, f"{folder}/transformer/", *folder.glob("transformer/*.safetensors")):
            assert "is a few-step student" in wan.but(model={"denoiser": str(weights)}).refusal()
    stock = wan.but(model={"denoiser": f"{wan.spec.model.source}/transformer"})
    assert stock.stage(Stage.SCAN).verdict is Verdict.COMPLETE


def test_a_students_file_is_known_without_its_manifest(wan, tmp_path):
    student, base = wan.elsewhere("student").but(train=STUDENT).run(), wan.spec.model.source
    (folder := tmp_path / "loras").mkdir()
    file = shutil.copy(final(student) / paths.COMFYUI_LORA, folder / "fast.safetensors")
    for source in map(str, (file, folder)):
        adapters = {"adapters": [{"source": source}]}
        for uses in (
            {"model": adapters},
            {"train": {"lora": {"initial": source}}},
            {"validation": PROMPTS | {"rendering": adapters}},
        ):
            assert "is a few-step student" in wan.but(**uses).refusal()
    client.convert(file, tmp_path / "converted", base=base)
    client.merge(file, tmp_path / "merged", base=base)
    for made in ("converted", "merged"):
        assert weights_in(tmp_path / made).recipe.sigmas == SIGMAS


def test_what_a_guided_target_has_kept_is_not_undone_by_the_next_run(wan, tmp_path):
    guided = wan.elsewhere("guided").but(train={"guidedTarget": {}}).run()
    command("merge", final(guided), tmp_path / "merged")
    for job in (on(wan, guided), wan.but(model={"denoiser": str(tmp_path / "merged")})):
        assert "set train.guidedTarget, or add an assistant" in job.refusal()
        assert "to keep it so, add an assistant" in job.but(train={"preference": {}}).refusal()
        assert "distil the full model" in job.but(train=STUDENT).refusal()
    assert on(wan, guided).but(train={"guidedTarget": {}}).stage(Stage.SCAN).verdict is Verdict.COMPLETE
    client.convert([final(wan.elsewhere("plain").run()), final(guided)], tmp_path / "joined")
    assert weights_in(tmp_path / "joined").recipe.distilled_base


def test_the_teachers_samples_have_the_guidance_that_the_student_learns(wan):
    job = wan.but(train={"distillation": {"guidanceScale": 7, "negativePrompt": "blur"}})

    def guidance(step, **rendering):
        job.but(validation=PROMPTS | {"rendering": rendering}).stage(Stage.SCAN)
        settings = load_run(job.output).rendering_at(step)
        return settings.guidance_scale, settings.negative_prompt

    assert (guidance(0), guidance(1)) == ((7, "blur"), (1, None))
    assert guidance(0, guidanceScale=3, negativePrompt="") == (3, None)


@pytest.mark.parametrize(
    ("train", "step_0"), [(STUDENT, "The teacher"), ({}, "The base model with the joined LoRAs")]
)
def test_the_card_has_the_joined_trigger_word_and_says_what_step_0_is(wan, tmp_path, train, step_0):
    character = wan.elsewhere("character").but(data={"triggerWord": "zqx"}).run()
    job = on(wan, character).but(train=train)
    job.but(validation={"prompts": [{"text": "[trigger] waves"}]}).stage(Stage.SCAN)
    assert load_run(job.output).spec.validation.prompts[0].text == "zqx waves"
    job.run()
    add_samples(job.output, 1)
    add_verdict(job.output, 1)
    command("fetch", job.output.url(), folder := tmp_path / "fetched")
    card = (folder / paths.MODEL_CARD).read_text()
    assert front_matter(card)["instance_prompt"] == "zqx"
    assert "Put `zqx` into the prompt." in card
    assert f"| {step_0} | 0.25 |" in card
    for name, prompt in {"mark": "[trigger] waves", "word": "zqx waves"}.items():
        client.sample(folder, prompt, rendering={"steps": 2}, file=tmp_path / f"{name}.mp4")
    assert (tmp_path / "mark.mp4").read_bytes() == (tmp_path / "word.mp4").read_bytes()


def test_a_comparison_does_not_call_a_fine_tune_the_base_model(wan, tmp_path, monkeypatch):
    character = wan.but(validation=PROMPTS | {"rendering": {"steps": 1}}).run()
    style = on(character.elsewhere("style"), character).run()
    monkeypatch.chdir(tmp_path)
    command("compare", character.output.url(), style.output.url())
    page = (tmp_path / "compare.html").read_text()
    assert ("Step 0" in page, "Base model" in page) == (True, False)


def test_one_experts_half_of_a_student_is_not_taken_for_a_few_step_model(job_for, tmp_path):
    train = {"steps": 1, "globalBatchSize": 1, "distillation": {"criticUpdates": 1}}
    export = final(job_for("Wan A14B high").but(model={"expert": "both"}, train=train).run())
    assert "need both experts" in command("convert", export, tmp_path / "half", "--expert", "lowNoise")
    merged, file = tmp_path / "merged", tmp_path / "a.mp4"
    command("merge", export, merged, "--expert", "lowNoise")
    assert "lacks transformer/" in command("sample", merged, "a disc", "-f", file)
    command("merge", export, merged, "--expert", "highNoise")
    command("sample", merged, "a disc", "-f", file)
    assert file.exists()


@pytest.mark.release
def test_a_guided_lora_is_known_on_a_copy_of_its_base_and_may_be_used_on_other_weights(wan, tmp_path):
    guided = wan.elsewhere("guided").but(train={"guidedTarget": {}}).run()
    copy = shutil.copytree(wan.spec.model.source, tmp_path / "copy")
    on_the_copy = on(wan, guided).but(model={"source": str(copy)})
    assert "is sampled without guidance, which this run would undo" in on_the_copy.refusal()
    file = min(copy.glob("transformer/*.safetensors"))
    safetensors.torch.save_file(
        {name: 2 * tensor for name, tensor in safetensors.torch.load_file(file).items()}, file
    )
    assert on_the_copy.stage(Stage.SCAN).verdict is Verdict.COMPLETE


@pytest.mark.parametrize(
    ("identity", "size", "is_other"),
    [(f"hub:{'a' * 64}", 1, False), (f"hub:{'b' * 64}", 1, True), ("etag-3", 1, False), ("etag-3", 2, True)],
    ids=["the Hub's copy", "other weights on the Hub", "a copy in S3", "another size in S3"],
)
def test_weights_are_others_only_if_their_hash_or_size_says_so(identity, size, is_other):
    in_a_folder = ModelFile(path="a.safetensors", size=1, identity=f"sha256:{'a' * 64}")
    assert have_other_content(in_a_folder, in_a_folder.but(identity=identity, size=size)) == is_other
