"""Compares a run whose ranks share each example with the same run on one rank."""

import pytest
import torch

from vft.runs import history, paths

# With so large an epsilon Adam's steps follow the gradient's size, so a wrong scale cannot hide.
REVEALING = {"steps": 2, "globalBatchSize": 2, "optimizer": {"epsilon": 1e-2}, "lora": {"targets": ["*"]}}


def shared_by(job, degree, *, ranks=None):
    return job.elsewhere(f"{degree}-{ranks}").but(
        compute={"nodes": ranks or degree, "contextParallel": degree}
    )


def assert_alike(shared, alone):
    def figures(job):
        steps = history.load_metrics(job.output)
        found = ((each.loss, each.gradient_norm, each.held_out and each.held_out.loss) for each in steps)
        return [figure for step in found for figure in step if figure is not None]

    assert shared.json(paths.RUN)["spec"]["compute"]["contextParallel"] > 1
    assert figures(shared) == pytest.approx(figures(alone), rel=1e-4)
    torch.testing.assert_close(shared.weights(), alone.weights(), atol=1e-6, rtol=0)
    assert max(each.abs().max() for name, each in alone.weights().items() if "lora_B" in name) > 1e-4
