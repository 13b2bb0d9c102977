"""Numbers and names, as people read them."""


def size(count: float) -> str:
    """Bytes, in the decimal unit that needs at most three digits."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """A file's name must not steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def first_line(error: BaseException) -> str:
    """As much of a library's error as fits into a sentence of ours."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
