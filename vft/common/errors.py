"""Failures that are explained in one sentence, without a traceback."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from vft.common.formatting import safe_to_show, some_of


class ExplainedError(Exception):
    """A failure whose message says what was wrong, where, and what to do."""

    def __init__(self, message: str) -> None:
        super().__init__(safe_to_show(message))


class UserError(ExplainedError):
    """A failure that recurs until someone changes something."""


class Unavailable(ExplainedError):
    """A service did not answer. Trying again may help."""


class Stale(ExplainedError):
    """What the scan saw no longer holds, so the run must pass through it again."""


class SupersededError(ExplainedError):
    """Another attempt has taken the output's lease."""


class BadNodeError(ExplainedError):
    """The node of a gang's pod is unfit to train."""

    def __init__(self, message: str, *, pod: int, is_certain: bool, may_follow_the_run: bool = False) -> None:
        super().__init__(message)
        self.pod = pod
        self.is_certain = is_certain
        self.may_follow_the_run = may_follow_the_run


class CudaStartError(ExplainedError):
    """CUDA does not start on this node. It may on another."""


class Interrupted(ExplainedError):
    """The work was asked to stop, and did."""


@contextlib.contextmanager
def explaining_os_errors(cannot: str) -> Iterator[None]:
    """Turns the system's error into the user's. `cannot` begins its message, as in "cannot write a.csv"."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{cannot}: {error.strerror}") from error


def describe(error: ValidationError, *, root: str = "", whole: str = "the file") -> str:
    """Names each field that is wrong, as `spec.data.buckets[0].frames: ...`. `whole` names the top level."""
    problems = []
    for problem in error.errors():
        is_key = problem["type"] == "invalid_key"
        parts = [*problem["loc"][:-1], str(problem["loc"][-1])] if is_key else problem["loc"]
        problems.append(": ".join(filter(None, [_path(parts, root) or whole, _reason(problem)])))
    return "; ".join(problems)


def unknown_settings(error: ValidationError) -> str | None:
    """Names the fields and choices that this release lacks, if nothing else is wrong with a stored record."""
    problems = error.errors()
    if any(problem["type"] not in {"extra_forbidden", "literal_error"} for problem in problems):
        return None
    names = (
        _path(problem["loc"]) + (f": {problem['input']}" if problem["type"] == "literal_error" else "")
        for problem in problems
    )
    return some_of(list(names))


def _path(parts: Iterable[int | str], root: str = "") -> str:
    return (root + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)).lstrip(
        "."
    )


def _reason(problem: Mapping[str, Any]) -> str:
    """Words one problem. In YAML's { }, a slip of punctuation makes a key that has no value."""
    if problem["type"] not in {"extra_forbidden", "invalid_key"}:
        return str(problem["msg"]).removeprefix("Value error, ")
    if ":" in str(problem["loc"][-1]):
        return "unknown field (a colon needs a space after it)"
    if problem["type"] == "invalid_key" or problem["input"] is None:
        return (
            "unknown field (inside { }, a comma ends a value: quote text, and write numbers without commas)"
        )
    return "unknown field"
