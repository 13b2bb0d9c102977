import collections

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.examples import example
from vft.spec.resolved import Train
from vft_trainer.data.order import Order


def order(sizes, batch, **train):
    examples = [example(f"{b}/{n}", height=16 * (b + 1)) for b, size in enumerate(sizes) for n in range(size)]
    lora = {"alpha": 1, "targets": ["x"]}
    return Order(
        examples,
        Train.model_validate(
            {"lora": lora, "globalBatchSize": batch, "learningRate": 1, "zero": {"stage": 0}} | train
        ),
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=3), st.integers(1, 5), st.integers(0, 20))
def test_every_epoch_sees_every_clip_and_any_step_can_be_resumed(sizes, batch, done):
    steps = list(order(sizes, batch, epochs=2).after(0))
    for epoch in (steps[: len(steps) // 2], steps[len(steps) // 2 :]):
        assert len(collections.Counter(s.path for _, examples in epoch for s in examples)) == sum(sizes)
    assert all(len(examples) == batch and len({s.bucket for s in examples}) == 1 for _, examples in steps)
    assert list(order(sizes, batch, epochs=2).after(done)) == steps[done:]


def test_epochs_and_seeds_shuffle_differently():
    first, second = ([s[0].path for _, s in order([9], 1, epochs=2, seed=seed).after(0)] for seed in (0, 1))
    assert first[:9] != first[9:]
    assert first != second


def test_epochs_and_seeds_put_other_examples_together():
    steps = [each for seed in (0, 1) for _, each in order([12], 4, epochs=2, seed=seed).after(0)]
    assert len({frozenset(example.path for example in step) for step in steps}) == len(steps) == 12
