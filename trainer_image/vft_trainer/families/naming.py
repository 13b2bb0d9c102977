"""How other programs spell the names of a denoiser's layers, and where they fuse or reorder rows."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Counterpart:
    """What one of their tensors is in diffusers."""

    names: tuple[str, ...]
    """Several if it has their rows one after the other."""
    is_swapped: bool = False
    """Whether the two halves of its rows have changed places, as a shift and a scale do."""

    def reordered(self, rows: torch.Tensor) -> torch.Tensor:
        """Either way."""
        return rows.roll(len(rows) // 2, 0) if self.is_swapped else rows

    def shape(self, shapes: Mapping[str, torch.Size]) -> list[int]:
        """The shape of their tensor, given those of ours."""
        return [sum(shapes[name][0] for name in self.names), *shapes[self.names[0]][1:]]

    def parts(self, rows: torch.Tensor, shapes: Mapping[str, torch.Size]) -> dict[str, torch.Tensor]:
        """Divides their rows among our tensors, whose shapes are given."""
        pieces = self.reordered(rows).split([shapes[name][0] for name in self.names])
        return dict(zip(self.names, pieces, strict=True))


class Naming:
    def __init__(self, renamed: Mapping[str, str]) -> None:
        """Maps runs of the dotted parts of diffusers' names to theirs. The longest match wins.

        `^` marks a name's start, and `*` stands for a block's number. Their name may end in `#2`, for the
        third piece of a fused tensor, or in `#swap`.
        """
        self.renamed = renamed
        self._keys = sorted(renamed, key=len, reverse=True)
        choices = "|".join("(" + key.replace(".", r"\.").replace("*", r"\d+") + ")" for key in self._keys)
        self._pattern = re.compile(rf"(?<![^.])(?:{choices})(?![^.])")

    def counterparts(self, names: Iterable[str]) -> dict[str, Counterpart]:
        """By their names, for these of ours, which may be layers or parameters."""
        pieces: dict[str, dict[str, str]] = {}
        for name in names:
            theirs = self._pattern.sub(self._replacement, name) if self.renamed else name
            mark = "".join(re.findall(r"#(\w+)", theirs))
            pieces.setdefault(re.sub(r"#\w+", "", theirs), {})[mark] = name
        return {
            theirs: Counterpart(tuple(ours[mark] for mark in sorted(ours)), "swap" in ours)
            for theirs, ours in pieces.items()
        }

    def _replacement(self, match: re.Match[str]) -> str:
        key = self._keys[(match.lastindex or 0) - 1]
        parts = dict(zip(key.split("."), match[0].split("."), strict=True))
        return self.renamed[key].replace("*", parts.get("*", ""))


DIFFUSERS = Naming({})


def canonical(name: str) -> str:
    """One spelling for a name: some trainers write underscores for dots, and ComfyUI `scale` in norms."""
    return re.sub(r"norm\.scale$", "norm.weight", name).replace(".", "_")


def _stream_names(stream: str, attention: tuple[str, ...], norm: str, feed_forward: str) -> dict[str, str]:
    """ComfyUI's names in one stream, `img` or `txt`, of a block that is built as FLUX's double ones are.

    `attention` has diffusers' names for its query, key, value, output, and the norms of the first two.
    """
    theirs = ("qkv#0", "qkv#1", "qkv#2", "proj", "norm.query_norm", "norm.key_norm")
    return {f"attn.{ours}": f"{stream}_attn.{name}" for ours, name in zip(attention, theirs, strict=True)} | {
        f"{norm}.linear": f"{stream}_mod.lin",
        f"{feed_forward}.net.0.proj": f"{stream}_mlp.0",
        f"{feed_forward}.net.2": f"{stream}_mlp.2",
    }


_PICTURE_ATTENTION = ("to_q", "to_k", "to_v", "to_out.0", "norm_q", "norm_k")
_TEXT_ATTENTION = ("add_q_proj", "add_k_proj", "add_v_proj", "to_add_out", "norm_added_q", "norm_added_k")
FLUX_STYLE = (
    _stream_names("img", _PICTURE_ATTENTION, "norm1", "ff")
    | _stream_names("txt", _TEXT_ATTENTION, "norm1_context", "ff_context")
    | {
        "^transformer_blocks": "double_blocks",
        "^time_embed.timestep_embedder.linear_1": "time_in.in_layer",
        "^time_embed.timestep_embedder.linear_2": "time_in.out_layer",
        "^norm_out.linear": "final_layer.adaLN_modulation.1#swap",
        "^proj_out": "final_layer.linear",
    }
)
"""What ComfyUI's models of FLUX's kind share."""
