"""An exponential moving average of the masters, which is thus sharded and offloaded as they are."""

import torch

from vft_trainer.engine.optimizers.base import slices


class MovingAverage:
    """It is corrected for its start, as Adam's moments are, so a short run exports no untrained weights."""

    def __init__(self, masters: list[torch.Tensor], decay: float) -> None:
        self._masters = masters
        self._decay = decay
        self.values = [master.detach().clone() for master in masters]
        self.updates = 0

    @torch.no_grad()
    def update(self) -> None:
        self.updates += 1
        share = (1 - self._decay) / (1 - self._decay**self.updates)
        for average, master in zip(self.values, self._masters, strict=True):
            average.lerp_(master, share)

    @torch.no_grad()
    def swap_with_masters(self) -> None:
        for average, master in zip(self.values, self._masters, strict=True):
            for span in slices(master.numel()):
                one, other = average.view(-1)[span], master.view(-1)[span]
                kept = one.clone()
                one.copy_(other)
                other.copy_(kept)
