"""AdamW with its moments in fp32."""

from dataclasses import dataclass

import torch

from vft_trainer.engine.optimizers.base import MOMENTS, Optimizer


@dataclass
class AdamW(Optimizer):
    stepper: torch.optim.Optimizer
    """torch's AdamW, or DeepSpeed's for the CPU."""

    def start(self, master: torch.Tensor) -> None:
        place = master.device if self.stepper.defaults.get("fused") else "cpu"
        step = torch.zeros((), device=place) if isinstance(self.stepper, torch.optim.AdamW) else 0
        self.stepper.state[master] = {"step": step} | {part: torch.zeros_like(master) for part in MOMENTS}
