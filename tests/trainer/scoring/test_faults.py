"""Each way in which a sample goes wrong fails its own check, and sound samples fail none."""

import numpy as np
import pytest

from tests.harness.captioners import real_captioner, real_model
from tests.harness.footage import plain
from tests.harness.scoring import blurred, cropped, film, frozen, real_clip, shuffled, take
from vft_trainer.commands.toy.clips import moving_shapes

pytestmark = pytest.mark.slow


def faults(scores):
    """Whether a random model finds a video unlike the footage means nothing."""
    return [[fault for fault in sample.faults if fault != "unlike"] for sample in scores]


def test_each_flaw_fails_its_own_check(job_on, scores_of):
    job = job_on({"a": film(0, 14), "b": film(1), "c": film(2)}).prepare()
    new = film(3)
    videos = [new, frozen(new), shuffled(new), blurred(new), cropped(film(0, 14)[3:12]), film(1)]
    scores = scores_of(job, [("a landscape", video) for video in videos])
    assert faults(scores) == [[], ["frozen"], ["flickering"], ["blurred"], ["copy"], ["copy"]]
    assert scores[1].motion == 0
    assert scores[0].motion == pytest.approx(8 / 64, rel=0.2)  # A pixel a frame.
    assert [sample.nearest for sample in scores[4:]] == ["a.mp4", "b.mp4"]
    assert all(sample.drift is None for sample in scores)


def test_a_new_take_from_a_fixed_camera_is_no_copy_and_an_old_one_is_found_among_many(job_on, scores_of):
    job = job_on({f"take-{seed}": take(seed) for seed in range(0, 20, 2)}).prepare()
    new, old = scores_of(job, [("a disc", take(1)), ("a disc", cropped(take(8)))])
    assert faults([new, old]) == [[], ["copy"]]
    assert old.nearest == "take-8.mp4"


def test_a_held_out_clip_gives_the_likeness_and_is_no_copy(job_on, scores_of):
    clips = {"a": frozen(film(0)), "b": frozen(film(1))[..., ::-1]}
    job = job_on(clips, validation={"holdoutClips": 1}).prepare()
    trained, held_out = (
        clips[example.path[0]] for example in sorted(job.examples(), key=lambda e: e.held_out)
    )
    copy, unseen = scores_of(job, [("a", trained), ("a", held_out)])
    assert faults([copy, unseen]) == [["copy"], []]
    assert unseen.likeness == pytest.approx(1, abs=0.01)
    assert copy.likeness < 0.98


def test_a_toy_that_is_reproduced_roughly_is_a_copy_though_a_second_take_is_closer(job_on, scores_of):
    square, disc = moving_shapes().values()
    clips = {"square": square, "disc": disc, "square-2": np.roll(square, 1, 1), "disc-2": np.roll(disc, 1, 1)}
    job = job_on(clips, validation={"holdoutClips": 1}).prepare()
    noise = np.random.default_rng(0).normal(0, 20, square.shape)
    rough = (blurred(square) + noise).clip(0, 255).astype(np.uint8)
    videos = [rough, square[::-1], square[..., ::-1], (128 + noise).astype(np.uint8), plain((32, 32, 40))]
    scores = scores_of(job, [("a square", video) for video in videos])
    assert ["copy" in sample.faults for sample in scores] == [True, False, False, False, False]


def test_what_a_prompt_gave_is_no_copy(job_on, scores_of):
    still, moving = frozen(film(0)), film(1)
    job = job_on({"still": still, "moving": moving}).prepare()
    first_frame, control = {"text": "a", "image": "a.png"}, {"text": "a", "controlVideo": "a.mp4"}
    samples = [("a", still), (first_frame, still), (control, moving), (first_frame, moving)]
    assert ["copy" in sample.faults for sample in scores_of(job, samples)] == [True, False, False, True]


def test_where_the_footage_is_still_the_base_says_what_is_frozen(job_on, scores_of):
    job = job_on({"a": frozen(film(0)), "b": frozen(film(1))}).prepare()
    still, moving = frozen(film(2)), film(2)
    base = {"a storm": moving, "a walk": moving, "a statue": still}
    scores = scores_of(job, {"a storm": still, "a walk": moving, "a statue": still}, base=base)
    assert faults(scores) == [["frozen"], [], []]


def test_a_picture_has_no_motion_and_is_a_copy_only_if_more_than_its_backdrop_is(job_on, scores_of):
    job = job_on({"a": take(0)[:1], "b": take(0)[8:]}, frames=1).prepare()
    new, old = scores_of(job, [("a disc", take(0)[4:5]), ("a disc", cropped(take(0)[8:]))])
    assert faults([new, old]) == [[], ["copy"]]
    assert (new.motion, new.flicker) == (None, None)


def test_a_leak_is_a_move_towards_the_footage_that_has_a_trigger(job_on, scores_of, tmp_path):
    def blue(seed):
        return film(seed)[..., ::-1] // np.uint8([3, 2, 1])

    def green(seed):
        return film(seed)[..., [2, 0, 1]] // np.uint8([3, 1, 3])

    sets = [
        {"source": str(tmp_path / "footage/ours")},
        {"source": str(tmp_path / "footage/any"), "triggerWord": ""},
    ]
    clips = {"ours/a": film(0), "ours/b": film(1), "any/c": green(2)}
    job = job_on(
        clips, data={"source": None, "sets": sets, "triggerWord": "zqx"}, featureModel="none"
    ).prepare()
    samples = {
        "Zqx walks": film(3),
        "a zqxylophone": film(3),
        "a sea": blue(5),
        "a field": green(6),
        "a sky": blue(4),
    }
    scores = scores_of(job, samples, base=dict.fromkeys(samples, blue(4)))
    assert faults(scores) == [[], ["leak"], [], [], []]
    triggered, *changed, same = (sample.drift for sample in scores)
    assert (triggered, same) == (None, 0)
    assert min(changed) > 0.03


def test_a_prompt_is_compared_with_the_set_of_its_own_trigger(job_on, scores_of, tmp_path):
    first, second = frozen(film(0)), frozen(film(1))[..., ::-1]
    sets = [{"source": str(tmp_path / f"footage/{word}"), "triggerWord": word} for word in ("ohwx", "zqx")]
    job = job_on({"ohwx/a": first, "zqx/b": second}, data={"source": None, "sets": sets}).prepare()
    right, wrong = scores_of(job, {"ohwx walks": first, "zqx walks": first})
    assert right.likeness == pytest.approx(1, abs=0.01)
    assert wrong.likeness < 0.98


@pytest.mark.release
@pytest.mark.parametrize(
    ("name", "other"), [("carphone_pristine", "bigbuckbunny"), ("bigbuckbunny", "carphone_pristine")]
)
def test_with_real_weights_each_flaw_of_real_footage_fails_its_own_check(job_on, scores_of, name, other):
    clip, stranger, street = (
        real_clip(name, frames=31),
        real_clip(other, frames=9),
        real_clip("bikes", frames=39),
    )
    model = str(real_model("facebook/dinov2-small"))
    job = job_on({"a": clip[:9], "b": clip[9:18]}, data={"triggerWord": "zqx"}, featureModel=model).prepare()
    unseen = clip[22:]
    videos = [unseen, frozen(unseen), shuffled(unseen), blurred(unseen), cropped(clip[3:12]), stranger]
    untouched, *flawed = scores_of(job, [("zqx", video) for video in videos])
    assert untouched.faults == []
    for sample, fault in zip(flawed, ["frozen", "flickering", "blurred", "copy", "unlike"], strict=True):
        assert fault in sample.faults
        assert ("copy" in sample.faults) == (fault == "copy")
    assert untouched.likeness > flawed[-1].likeness + 0.4

    samples = {"leaked": unseen, "changed": street[30:], "another": stranger}
    scores = scores_of(job, samples, base=dict.fromkeys(samples, street[:9]))
    assert ["leak" in sample.faults for sample in scores] == [True, False, False]


@pytest.mark.release
@pytest.mark.parametrize("model", [lambda: real_model("google/siglip-base-patch16-224"), real_captioner])
def test_a_real_prompt_model_prefers_the_true_prompt(job_on, scores_of, model):
    clip = real_clip("carphone_pristine", frames=9)
    settings = {"featureModel": "none", "promptModel": str(model()), "classWord": "a man"}
    job = job_on({"a": clip}, data={"triggerWord": "zqx"}, **settings).prepare()
    true, false = scores_of(job, {"zqx in a suit sits in a car": clip, "zqx rides a horse on a beach": clip})
    assert 1 > true.adherence > 2 * false.adherence >= 0
