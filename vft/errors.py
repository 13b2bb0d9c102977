"""Failures that are explained in one sentence, without a traceback."""

from pydantic import ValidationError


class ExplainedError(Exception):
    """The message says what was wrong, where, and what to do."""


class UserError(ExplainedError):
    """Trying again will not help until someone changes something."""


class Unavailable(ExplainedError):
    """A service did not answer. Trying again may help."""


class Stale(ExplainedError):
    """What the scan saw no longer holds, so the run must pass through it again."""


class Interrupted(ExplainedError):
    """The work was asked to stop, and did."""


def describe(error: ValidationError) -> str:
    """Names each field that is wrong, as `spec.data.buckets[0].frames: ...`."""
    problems = []
    for problem in error.errors():
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
        reason = "unknown field" if problem["type"] == "extra_forbidden" else problem["msg"]
        problems.append(f"{path.lstrip('.') or 'the file'}: {reason.removeprefix('Value error, ')}")
    return "; ".join(problems)
