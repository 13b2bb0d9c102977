"""What a check finds."""

from typing import Literal

from vft.common.formatting import safe_to_show
from vft.common.records import Record

Result = Literal["passed", "failed", "skipped"]


class Check(Record):
    name: str
    result: Result
    detail: str
    """What was measured; or why not, and what to do about it."""
    speeds: dict[str, float] = {}
    """Those of its figures that `vft check --measured` takes, by their names there."""

    def __str__(self) -> str:
        result = self.result.upper() if self.result == "failed" else self.result
        return f"{result:<9}{self.name:<41} {safe_to_show(self.detail)}"


def passed(name: str, detail: str, **speeds: float) -> Check:
    return Check(name=name, result="passed", detail=detail, speeds=speeds)


def failed(name: str, detail: str) -> Check:
    return Check(name=name, result="failed", detail=detail)


def skipped(name: str, detail: str) -> Check:
    return Check(name=name, result="skipped", detail=detail)
