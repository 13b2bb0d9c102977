"""What each block keeps for the backward pass, and how that is chosen."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode

from vft_trainer.engine.memory_trace import BlockTrace
from vft_trainer.engine.offload import InputOffloader
from vft_trainer.engine.recompute import Recomputation
from vft_trainer.engine.recompute_plan import LEVELS, RecomputePlan, fastest_plan, kept_bytes

VIDEO, TEXT = 6, 2


class Block(torch.nn.Module):
    def forward(self, video, text):
        video = scaled_dot_product_attention(video.sin(), video, video).sin()
        return video + scaled_dot_product_attention(video, text, text)


class AttentionCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.key_lengths = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "attention" in function.__name__ and "backward" not in function.__name__:
            self.key_lengths.append(args[1].shape[2])
        return function(*args, **kwargs or {})


def one_pass(plan):
    """The gradients, and how many self-attentions and attentions to the text the backward pass repeated."""
    torch.manual_seed(0)
    blocks = [Block() for _ in range(3)]
    Recomputation([blocks], plan)
    inputs = video, text = [torch.randn(2, 1, length, 8, requires_grad=True) for length in (VIDEO, TEXT)]
    for block in blocks:
        video = block(video, text)
    with AttentionCounter() as counter:
        gradients = torch.autograd.grad(video.square().sum(), inputs)
    return gradients, (counter.key_lengths.count(VIDEO), counter.key_lengths.count(TEXT))


@pytest.mark.parametrize(
    ("plan", "repeated"),
    [
        (RecomputePlan("none"), (0, 0)),
        (RecomputePlan("exceptAttention", 1), (0, 2)),
        (RecomputePlan("exceptAttention"), (0, 3)),
        (RecomputePlan("all", 2), (1, 3)),
        (RecomputePlan("all"), (3, 3)),
        (RecomputePlan("offload", 1), (3, 3)),
        (RecomputePlan("offload"), (3, 3)),
    ],
    ids=str,
)
def test_a_plan_changes_what_is_computed_again_and_no_gradient(plan, repeated):
    gradients, found = one_pass(plan)
    assert found == repeated
    torch.testing.assert_close(gradients, one_pass(RecomputePlan("none"))[0], atol=0, rtol=0)


TEN_BLOCKS = SimpleNamespace(
    blocks=[BlockTrace(saved=100, inputs=2, kept_attention_outputs=3)] * 10,
    shared_block_inputs=0,
    saved_in_blocks=1000,
    saved_in_largest_block=100,
)


def plan_within(limit, *, margin=0, cost=lambda plan: kept_bytes(TEN_BLOCKS, plan), **options):
    return fastest_plan(TEN_BLOCKS, lambda plan: limit - cost(plan), margin=margin, **options)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (900, ("none", 0)),
        (899, ("exceptAttention", 9)),
        (50, ("exceptAttention", 1)),  # The last block is at work in any case.
        (49, ("all", 9)),
        (20, ("all", 0)),
        (19, ("offload", 9)),
        (0, ("offload", 0)),
        (-1, ("offload", 0)),
    ],
)
def test_a_byte_less_of_room_costs_one_block_its_level_and_not_all(limit, expected):
    assert plan_within(limit) == RecomputePlan(*expected)


def test_faster_blocks_leave_the_margin_free_for_a_whole_micro_batch():
    assert plan_within(49, margin=6) == RecomputePlan("all", 7)
    doubled = lambda plan: 2 * kept_bytes(TEN_BLOCKS, plan)  # noqa: E731
    assert plan_within(99, margin=6, cost=doubled, examples=2) == RecomputePlan("all", 8)


def test_blocks_that_keep_more_than_was_traced_are_tried_in_smaller_numbers():
    def cost(plan):
        return 10 * (3 - LEVELS.index(plan.level)) ** 3 + 10 * plan.faster_blocks

    assert plan_within(45, cost=cost) == RecomputePlan("all", 2)


VIEWS = {
    "transposed": lambda whole: whole.transpose(0, 2),
    "a slice": lambda whole: whole[:, 2:],
    "expanded": lambda whole: whole[:1].expand(5, -1, -1),
    "empty": lambda whole: whole[:, :0],
    "a number": lambda whole: whole[1, 1, 1],
}


@pytest.mark.parametrize("view", VIEWS)
def test_an_offloaded_input_comes_back_with_its_values_and_strides(view, monkeypatch):
    monkeypatch.setattr("vft_trainer.engine.offload._PIECE_BYTES", 32)
    tensor = VIEWS[view](torch.rand(3, 5, 7, requires_grad=True))
    with InputOffloader().offloading():
        result = tensor.sin()
    saved = result.grad_fn._saved_self
    assert (saved.equal(tensor), saved.stride()) == (True, tensor.stride())
    assert saved.untyped_storage() is not tensor.untyped_storage()


def test_a_tensor_at_the_address_of_an_earlier_one_is_not_taken_for_it():
    offloader, memory, results = InputOffloader(), bytearray(16), []
    for value in (1, 2):
        with offloader.offloading():
            results.append(torch.frombuffer(memory, dtype=torch.float32).fill_(value).requires_grad_().sin())
    assert [result.grad_fn._saved_self.tolist() for result in results] == [[1] * 4, [2] * 4]
