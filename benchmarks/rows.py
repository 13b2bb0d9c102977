from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    measure: str
    value: float
    unit: str = ""
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self):
        too_low = self.at_least is not None and not self.value >= self.at_least
        too_high = self.at_most is not None and not self.value <= self.at_most
        return not (too_low or too_high)

    def __str__(self):
        bounds = {">=": self.at_least, "<=": self.at_most}
        goal = " ".join(f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None)
        verdict = goal and ("met" if self.met else "MISSED")
        figure = f"{self.value:>8.4g} {self.unit:<4}"
        return f"{self.measure:<52}{figure}{goal:<9}{verdict:<8}{self.detail}".rstrip()
