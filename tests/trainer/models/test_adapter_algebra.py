"""Sums, ranks and norms of adapters, held to the same done on whole matrices."""

import pytest
import torch

from vft.common.errors import UserError
from vft_trainer.export.conversion import converted, layer_errors, relative_error
from vft_trainer.models.adapter_algebra import joined, lowered, norm, without_unused_ranks
from vft_trainer.models.lora_reader import Adapter


def adapter(rank, rows=12, columns=20):
    generator = torch.Generator().manual_seed(rank)
    return Adapter(
        torch.randn(rank, columns, generator=generator), torch.randn(rows, rank, generator=generator)
    )


def dense(adapter):
    return adapter.up.float() @ adapter.down.float()


def test_joined_loras_add_what_each_adds_at_its_strength():
    first, second = {"q": adapter(2), "k": adapter(3)}, {"q": adapter(4)}
    both = joined([(first, 0.5), (second, -2)])
    torch.testing.assert_close(dense(both["q"]), 0.5 * dense(first["q"]) - 2 * dense(second["q"]))
    torch.testing.assert_close(dense(both["k"]), 0.5 * dense(first["k"]))
    assert len(without_unused_ranks(joined([(first, 0), (second, 1)])["q"]).down) == 4


@pytest.mark.parametrize(("present", "rank"), [(8, 3), (8, 1), (30, 5), (30, 15), (3, 3)])
def test_a_lowered_rank_has_the_least_error_that_any_can_have(present, rank):
    original = {"q": adapter(present)}
    result = converted(original, rank, torch.float32)
    values = torch.linalg.svdvals(dense(original["q"]))
    least = float(values[rank:].norm() / values.norm())
    assert result["q"].down.shape == (rank, 20)
    assert float((dense(result["q"]) - dense(original["q"])).norm() / values.norm()) == pytest.approx(
        least, abs=1e-5
    )
    assert relative_error(*layer_errors(original, result).values()) == pytest.approx(least, abs=1e-5)


def test_no_matrix_of_a_layers_size_is_formed():
    huge = adapter(4, rows=400_000, columns=400_000)  # Its product would take 640 GB.
    assert 0.6 < norm(lowered(huge, 2)) / norm(huge) < 0.8


def test_added_ranks_add_nothing_and_can_be_trained():
    padded = converted({"q": adapter(2)}, 5, torch.float32)["q"]
    torch.testing.assert_close(dense(padded), dense(adapter(2)))
    assert torch.linalg.matrix_rank(padded.down) == 5


def test_values_that_a_precision_cannot_hold_are_refused():
    with pytest.raises(UserError, match="too large for this precision"):
        converted(joined([({"q": adapter(2)}, 1e6)]), 2, torch.float16)
