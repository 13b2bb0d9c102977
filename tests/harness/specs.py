"""Job files as dictionaries."""

from vft.spec.resolved import overlay

LEAST = {
    "model": {"source": "owner/model"},
    "data": {"source": "s3://footage/harbour/"},
    "train": {"steps": 100},
    "storage": {"output": "s3://runs/harbour"},
}

ZERO_LAYOUTS = [
    *({"stage": stage} for stage in range(4)),
    {"stage": 2, "offload": "optimizer"},
    {"stage": 3, "offload": "all"},
]
RARER_ZERO_LAYOUTS = [{"stage": 1, "offload": "optimizer"}, {"stage": 3, "offload": "optimizer"}]


def spec_with(**changes):
    return overlay(LEAST, changes)


def manifest(spec=LEAST, name="harbour"):
    return {
        "apiVersion": "videofinetune.dev/v1alpha1",
        "kind": "VideoFinetune",
        "metadata": {"name": name},
        "spec": spec,
    }
