"""The training methods. docs/architecture.md follows a step through one."""

from vft.spec.resolved import Train
from vft_trainer.engine.method import Method
from vft_trainer.families import Family
from vft_trainer.methods.denoising import Denoising
from vft_trainer.methods.distillation import DistributionMatching


def method_of(family: Family, train: Train) -> Method:
    if train.distillation:
        return DistributionMatching(family, train)
    return Denoising(family, train)
