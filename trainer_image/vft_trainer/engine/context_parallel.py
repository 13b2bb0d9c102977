"""Ulysses context parallelism: each rank has some of an example's tokens, and in attention some of its heads.

Tokens are split before the first block and joined after the last linear layer, so every rank finds the whole
loss. Each one's gradient is then its tokens' part times the number of ranks, and DeepSpeed's mean is right.
Its use of diffusers' attention processors was checked against diffusers 0.43.
"""

import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from vft_trainer.engine.context_group import ContextGroup
from vft_trainer.families.denoiser import Denoiser, TokenShare


def share_examples(denoiser: Denoiser, module: Any, group: ContextGroup) -> None:
    """Has the module work on this rank's tokens. Its arguments and its result stay those of a whole batch."""
    if group.size == 1:
        return
    assert denoiser.self_attention
    split = _TokenSplit(denoiser, group)
    blocks = denoiser.blocks(module)
    # Hooks run outside recomputation and compilation, which so see only this rank's tokens.
    for block in denoiser.entry_blocks(module):
        block.register_forward_pre_hook(_on_arguments(block, split.states), with_kwargs=True)
    for block in blocks:
        block.register_forward_pre_hook(_on_arguments(block, split.tables), with_kwargs=True)
        attention = block.get_submodule(denoiser.self_attention)
        attention.processor = split.processor_like(attention.processor)
    for name in denoiser.output_layers:
        module.get_submodule(name).register_forward_hook(split.join)


def own_timesteps(timestep: torch.Tensor, group: ContextGroup) -> torch.Tensor:
    """This rank's part of a timestep for each token, whose embeddings are six times the size of a state."""
    return timestep if timestep.dim() == 1 else timestep[:, _own(group.shares(timestep.shape[1]), group.rank)]


class _TokenSplit:
    """The shares of the pass that is under way, forward or backward."""

    def __init__(self, denoiser: Denoiser, group: ContextGroup) -> None:
        self._denoiser = denoiser
        self._group = group
        self._processor_classes: dict[type, type] = {}

    def states(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Works out the shares, and cuts down an entry block's states."""
        group = self._group
        video = arguments["hidden_states"]
        text = arguments["encoder_hidden_states"] if self._denoiser.has_joint_text else video[:, :0]
        text_tokens = text.shape[1]
        self._video_shares = group.shares(video.shape[1])
        text_shares = group.shares(text_tokens)
        self._shares = [sum(pair) for pair in zip(text_shares, self._video_shares, strict=True)]
        # Blocks cannot take a text of no tokens. Such a rank gets one, which attention leaves out.
        self._padding = int(self._denoiser.has_joint_text and not text_shares[group.rank])
        own_text = slice(1) if self._padding else _own(text_shares, group.rank)
        self._share = TokenShare(_own(self._video_shares, group.rank), own_text, text_tokens)
        # Copies, or each view would keep all ranks' tokens in memory.
        names = (name for name in self._denoiser.token_states if name in arguments)
        states = {name: arguments[name][:, self._share.video].clone() for name in names}
        return states | ({"encoder_hidden_states": text[:, own_text].clone()} if text_tokens else {})

    def tables(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._denoiser.share_of(arguments, self._share)

    def join(self, layer: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
        whole = self._group.gathered(output.transpose(0, 1), self._video_shares).transpose(0, 1)
        if whole.requires_grad:
            # A loss may make more passes first. Autograd finishes a later pass before it starts an earlier.
            shares = dict(vars(self))
            whole.register_hook(lambda _: vars(self).update(shares))
        return whole

    def processor_like(self, processor: Any) -> Any:
        """The stock processor with its own code, in which the attention function's names now mean ours.

        A TorchFunctionMode would do the same, but keeps a block from being compiled.
        """
        kind = type(processor)
        if kind not in self._processor_classes:  # One for all blocks, which then share their compiled code.
            stock = kind.__call__
            ours = {"dispatch_attention_fn": self._dispatched, "F": self}
            # With the module's `__name__`, torch's compiler would look the names up there.
            names = {name: value for name, value in stock.__globals__.items() if name != "__name__"} | ours
            call = types.FunctionType(stock.__code__, names, stock.__name__, stock.__defaults__)
            self._processor_classes[kind] = type(kind.__name__, (kind,), {"__call__": call})
        return self._processor_classes[kind]()

    def scaled_dot_product_attention(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attn_mask: torch.Tensor | None = None,
        **_: object,
    ) -> torch.Tensor:
        """Attention from this rank's tokens to all. Each tensor is batch, heads, tokens and channels."""
        group = self._group
        own = torch.stack(
            [states[:, :, self._padding :].permute(1, 2, 0, 3) for states in (query, key, value)], 2
        )
        heads = query.shape[1]
        query, key, value = group.by_heads(own, self._shares).permute(2, 3, 0, 1, 4).unbind()
        if attn_mask is not None:
            attends = attn_mask[..., self._padding :].movedim(-1, 0).to(torch.uint8)
            attn_mask = group.gathered(attends, self._shares).movedim(0, -1).bool().contiguous()
        has_heads = group.shares(heads)[group.rank] > 0
        output = functional.scaled_dot_product_attention(query, key, value, attn_mask) if has_heads else query
        output = group.by_tokens(output.permute(1, 2, 0, 3), self._shares, heads).permute(2, 0, 1, 3)
        return functional.pad(output, (0, 0, self._padding, 0)) if self._padding else output

    def _dispatched(
        self, *inputs: torch.Tensor, attn_mask: torch.Tensor | None = None, **_: object
    ) -> torch.Tensor:
        """The same for diffusers' dispatcher, which has tokens before heads."""
        query, key, value = (states.transpose(1, 2) for states in inputs)
        return self.scaled_dot_product_attention(query, key, value, attn_mask).transpose(1, 2)


def _own(shares: list[int], rank: int) -> slice:
    return slice(sum(shares[:rank]), sum(shares[: rank + 1]))


def _on_arguments(block: Any, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    """A hook that changes a block's arguments by name, however the denoiser passes them."""
    names = list(inspect.signature(type(block).forward).parameters)[1:]

    def hook(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        arguments = dict(zip(names, args, strict=False)) | kwargs
        arguments |= change(arguments)
        return tuple(arguments.pop(name) for name in names[: len(args)]), arguments

    return hook
