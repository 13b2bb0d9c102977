"""Numbers and names, as people read them."""

import re
from collections.abc import Mapping, Sequence

_PASSWORD = re.compile(r"(?<=://)(?:[^\s/@:]{0,512}:[^\s@]{0,4096}|[^\s/@]{1,4096})@(?:[^\s/@]{0,512}@)*")
"""An AWS secret key may have slashes in it."""
_QUERY = re.compile(r"(?<=\S\?)[\w.%-]{1,256}=[^\s'\"\\]*[^\s'\"\\,.:;)]")


def size(count: float) -> str:
    """Bytes, in the decimal unit that needs at most three digits."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration(seconds: float) -> str:
    """A duration in its two largest units, as kubectl writes ages."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours}h"
    if hours:
        return f"{hours}h{minutes}m"
    return f"{minutes}m{seconds}s" if minutes else f"{seconds}s"


def money(amount: float, currency: str | None = None) -> str:
    return f"{amount:,.2f}" + (f" {currency}" if currency else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def step_at(step: int, strength: float | None) -> str:
    """A step, with its strength unless that is the trained one."""
    return str(step) if strength in {None, 1} else f"{step} at strength {strength:g}"


def some_of(names: Sequence[str], shown: int = 3) -> str:
    """The first few, and how many more there are."""
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def printable(text: str) -> str:
    """Escapes control characters, since a file's name must not steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def redacted(text: str) -> str:
    """Removes the passwords and the queries, and so the signatures, of any URLs in the text."""
    return _PASSWORD.sub("***@", _QUERY.sub("***", text))


def safe_to_show(text: str) -> str:
    return printable(redacted(text))


def first_line(error: BaseException) -> str:
    """The first line of a library's error, cut short so that it fits into a sentence of ours."""
    return redacted(str(error)).strip().partition("\n")[0][:200] or type(error).__name__


def goodput(shares: Mapping[str, float]) -> str:
    """Words the shares of GPU time by use: training's, and then the others from the largest."""
    others = sorted(shares.keys() - {"training"}, key=lambda use: (-shares[use], use))
    rest = ", ".join(f"{use.replace('_', ' ')} {shares[use]:.0%}" for use in others if shares[use] >= 0.01)
    return f"{shares['training']:.0%}" + (f" ({rest})" if rest else "")
