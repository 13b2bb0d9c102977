"""The ranks that share an example, and the exchanges between them."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist


@dataclass(frozen=True)
class ContextGroup:
    rank: int = 0
    size: int = 1
    process_group: Any = None
    """Without one, an exchange only allocates its result. That serves estimates and trials of memory."""

    def shares(self, count: int) -> list[int]:
        """How many of so many tokens or heads each rank has. The first ranks take what is left over."""
        return [(count + self.size - 1 - rank) // self.size for rank in range(self.size)]

    def by_heads(self, tensor: torch.Tensor, tokens: list[int]) -> torch.Tensor:
        """From all heads of this rank's tokens to this rank's heads of all tokens. Heads come first."""
        heads = self.shares(len(tensor))
        mine = heads[self.rank]
        rest = tensor.shape[2:]
        width = rest.numel()
        sent = [count * tokens[self.rank] * width for count in heads]
        received = [mine * count * width for count in tokens]
        parts = self._exchange(tensor.flatten(), sent, received).split(received)
        return torch.cat(
            [part.view(mine, count, *rest) for part, count in zip(parts, tokens, strict=True)], 1
        )

    def by_tokens(self, tensor: torch.Tensor, tokens: list[int], heads: int) -> torch.Tensor:
        """The inverse of `by_heads`."""
        mine = tokens[self.rank]
        rest = tensor.shape[2:]
        width = rest.numel()
        sent = [len(tensor) * count * width for count in tokens]
        received = [count * mine * width for count in self.shares(heads)]
        joined = torch.cat([part.flatten() for part in tensor.split(tokens, dim=1)])
        return self._exchange(joined, sent, received).view(heads, mine, *rest)

    def gathered(self, tensor: torch.Tensor, tokens: list[int]) -> torch.Tensor:
        """All ranks' tokens, which come first. Each rank's gradient is the sum of what all ranks find."""
        return self.by_heads(tensor.expand(self.size, *tensor.shape), tokens)[0]

    def _exchange(self, values: torch.Tensor, sent: list[int], received: list[int]) -> torch.Tensor:
        result: torch.Tensor = _AllToAll.apply(values, sent, received, self.process_group)  # type: ignore[no-untyped-call]
        return result


class _AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, values: torch.Tensor, sent: list[int], received: list[int], group: Any
    ) -> torch.Tensor:
        context.backwards = (received, sent, group)
        return _all_to_all(values, sent, received, group)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return _all_to_all(gradient, *context.backwards), None, None, None


def _all_to_all(values: torch.Tensor, sent: list[int], received: list[int], group: Any) -> torch.Tensor:
    if group is None:
        return values.new_zeros(sum(received))
    result = values.new_empty(sum(received))
    dist.all_to_all_single(result, values.contiguous(), received, sent, group=group)
    return result
