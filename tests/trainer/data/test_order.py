import collections
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.examples import example
from vft.spec.resolved import Train
from vft_trainer.data.order import Order

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def in_buckets(sizes):
    return [example(f"{b}/{n}", height=16 * (b + 1)) for b, size in enumerate(sizes) for n in range(size)]


def order(examples, batch, **train):
    fixed = {"lora": {"alpha": 1, "targets": ["x"]}, "learningRate": 1, "zero": {"stage": 0}}
    return Order(examples, Train.model_validate(fixed | {"globalBatchSize": batch} | train))


def steps(*arguments, **train):
    return [examples for _, examples in order(*arguments, **train).after(0)]


def draws(steps):
    return collections.Counter(each.path for step in steps for each in step)


@SEEDED
@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(1, 4)), min_size=1, max_size=20),
    st.integers(1, 9),
    st.integers(1, 3),
    st.integers(0, 20),
)
def test_each_example_gets_the_draws_that_its_repeats_ask_for(kinds, batch, epochs, done):
    examples = [example(str(n), height=16 * size, repeats=repeats) for n, (size, repeats) in enumerate(kinds)]
    an_epoch = sum(each.repeats for each in examples)
    assert order(examples, batch, epochs=epochs).total_steps == math.ceil(epochs * an_epoch / batch)
    whole = steps(examples, batch, epochs=epochs * batch)  # So that no step reaches into a further epoch.
    assert draws(whole) == {each.path: epochs * batch * each.repeats for each in examples}
    assert {len(step) for step in whole} == {batch}
    assert [step for _, step in order(examples, batch, epochs=epochs * batch).after(done)] == whole[done:]


def test_a_lone_tall_clip_gets_one_draw_in_65_at_any_noise_level():
    run = steps(in_buckets([64, 1]), 64, steps=65)
    assert draws(run)["1/0"] == 64
    assert len({slot for step in run for slot, each in enumerate(step) if each.path == "1/0"}) > 32


def test_few_steps_mix_buckets_and_none_the_smallest_with_the_largest():
    run = steps(in_buckets([101, 53, 77]), 8, epochs=4)
    mixed = [heights for step in run if len(heights := {each.bucket.height for each in step}) > 1]
    assert 0 < len(mixed) <= 2 * 4
    assert {16, 48} not in mixed


def test_held_out_examples_are_never_drawn():
    assert draws(steps([example("a"), example("b", held_out=True)], 2, epochs=4)) == {"a": 4}


def test_a_clip_with_random_windows_is_drawn_once_an_epoch_and_at_another_start_each_time():
    film = [example("film", start=start, random_window_of=0) for start in range(4)]
    run = steps([*film, example("clip")], 2, epochs=8)
    starts = [each.target.start for step in run for each in step if each.group == "film"]
    assert (len(run), sorted(starts[:4]), sorted(starts[4:])) == (8, [0, 1, 2, 3], [0, 1, 2, 3])


def test_epochs_and_seeds_shuffle_differently():
    first, second = (
        [step[0].path for step in steps(in_buckets([9]), 1, epochs=2, seed=seed)] for seed in (0, 1)
    )
    assert first[:9] != first[9:]
    assert first != second


def test_epochs_and_seeds_put_other_examples_together():
    run = [step for seed in (0, 1) for step in steps(in_buckets([12]), 4, epochs=2, seed=seed)]
    assert len({frozenset(each.path for each in step) for step in run}) == len(run) == 12
