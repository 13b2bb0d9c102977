"""Prints what `train.basePrecision` costs a real model, which it fetches from the Hub."""

import copy
from typing import Any

import torch
import transformers

from vft_trainer.models.quantized import Quantization, QuantizedLayer, dequantize

_MODEL = "google-t5/t5-small"
_CAPTIONS = [
    "A ferry leaves the quay at dawn, and gulls follow it out of the harbour.",
    "Close-up of a potter's hands shaping a bowl on a slowly turning wheel.",
    "A drone flies low over a pine forest in fog; the camera tilts up to a ridge.",
    "Two children race along a wet street at night, lit by neon signs.",
]
_KINDS = {
    "int8": Quantization("int8"),
    "fp8": Quantization("fp8"),
    "fp8, with fp8Matmul": Quantization("fp8", fp8_matmul=True),
}


@torch.no_grad()
def main() -> None:
    text = transformers.AutoTokenizer.from_pretrained(_MODEL)(_CAPTIONS, padding=True, return_tensors="pt")
    exact = transformers.T5EncoderModel.from_pretrained(_MODEL).requires_grad_(False)

    def output_error(model: Any) -> float:
        return _error(
            *(each(**text).last_hidden_state[text.attention_mask.bool()] for each in (model, exact))
        )

    print(f"bf16: output {output_error(copy.deepcopy(exact).bfloat16()):.1%}")
    for name, quantization in _KINDS.items():
        model = copy.deepcopy(exact)
        quantization.apply_to(model.encoder.block)
        layers = {path: each for path, each in model.named_modules() if isinstance(each, QuantizedLayer)}
        ours = torch.cat([dequantize(each.weight, each.scale).flatten() for each in layers.values()])
        theirs = torch.cat([exact.get_submodule(path).weight.flatten() for path in layers])
        for path, layer in layers.items():  # T5 casts to the type of a layer's weight, if it shows one.
            wrapper: Any = torch.nn.Sequential(layer)
            wrapper.weight = None
            model.set_submodule(path, wrapper)
        print(f"{name}: weights {_error(ours, theirs):.1%}, output {output_error(model):.1%}")


def _error(ours: torch.Tensor, exact: torch.Tensor) -> float:
    return float(torch.dist(ours.float(), exact) / exact.norm())


if __name__ == "__main__":
    main()
