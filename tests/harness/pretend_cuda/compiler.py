"""Dynamo and AOTAutograd trace as they would for a GPU. Their graphs are then run as they are."""

import torch
from torch._dynamo.backends.debugging import aot_eager_decomp_partition


def install():
    torch._TorchCompileInductorWrapper.__call__ = lambda _, graph, inputs, **__: aot_eager_decomp_partition(
        graph, inputs
    )
