"""What a job's estimated GPU-hours cost."""

from collections.abc import Iterator

from vft.common.formatting import counted, money
from vft.common.records import Record
from vft_trainer.planning.estimates import Estimates, Hours

Amounts = tuple[float, float]
"""At best and at worst."""


class SizeCost(Record):
    gpus: int
    training: Amounts


class Cost(Record):
    per_gpu_hour: float
    currency: str | None
    """Unknown for a price from the command line, unless the pool has a price too."""
    encoding: Amounts
    training: Amounts
    total: Amounts
    sizes: list[SizeCost]
    """The other numbers of GPUs on which the job can train."""

    @classmethod
    def of(cls, estimates: Estimates, per_gpu_hour: float, currency: str | None) -> "Cost":
        def amounts(hours: Hours, gpus: int = estimates.gpus) -> Amounts:
            return hours[0] * gpus * per_gpu_hour, hours[1] * gpus * per_gpu_hour

        encoding, training = amounts(estimates.encoding_hours), amounts(estimates.training_hours)
        return cls(
            per_gpu_hour=per_gpu_hour,
            currency=currency,
            encoding=encoding,
            training=training,
            total=(encoding[0] + training[0], encoding[1] + training[1]),
            sizes=[
                SizeCost(gpus=size.gpus, training=amounts(size.training_hours, size.gpus))
                for size in estimates.sizes
                if size.training_hours
            ],
        )

    def lines(self) -> Iterator[str]:
        price = " ".join(filter(None, [f"{self.per_gpu_hour:,g}", self.currency]))
        yield f"Cost at {price} a GPU-hour, without start-up, captioning, validation and restarts:"
        yield f"Encoding  {self._span(self.encoding)}"
        yield f"Training  {self._span(self.training)}"
        yield f"Total     {self._span(self.total)}"
        for size in self.sizes:
            yield f"Training on {counted(size.gpus, 'GPU') + ':':<9} {self._span(size.training)}"

    def _span(self, amounts: Amounts) -> str:
        return f"{money(amounts[0])} to {money(amounts[1], self.currency)}"
