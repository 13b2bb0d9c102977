"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import re

_GAP = "[ '\u2019\u00a0\u202f]"
"""What some countries put between thousands."""
_COMMA = re.compile(
    rf"[-+]?((\d*|\d{{1,3}}((\.|{_GAP})\d{{3}})+),\d+([eE][-+]?\d+)?|\d{{1,3}}(\.\d{{3}}){{2,}})"
)
"""A number from a country with a decimal comma."""
_GROUPED = re.compile(rf"[-+]?[1-9]\d{{0,2}}((,|{_GAP})\d{{3}})+(\.\d+)?")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_NOT_OF_THE_VALUE = re.compile(f",|{_GAP}")


def doubtful_mark(text: str) -> str | None:
    """The mark in a number such as 1,275 or 1.275, where it may separate decimals or thousands."""
    return found[1] if (found := _AMBIGUOUS.fullmatch(text)) else None


def decimal_mark(text: str) -> str | None:
    """The decimal mark that a number has beyond doubt."""
    if doubtful_mark(text) or parse_number(text) is None:
        return None
    return "," if _COMMA.fullmatch(text) else "." if "." in text else None


def parse_number(text: str) -> float | None:
    """None for what is no number. It takes a doubtful mark for a decimal one."""
    if _COMMA.fullmatch(text):
        whole, _, decimals = text.partition(",")
        text = f"{_NOT_OF_THE_VALUE.sub('', whole).replace('.', '')}.{decimals}"
    elif _GROUPED.fullmatch(text):
        text = _NOT_OF_THE_VALUE.sub("", text)
    try:
        return float(text)
    except ValueError:
        return None


def both_readings(text: str) -> str:
    """The cause and the remedy for a number with a doubtful mark."""
    decimal = text.replace(",", ".")
    return (
        f"its {doubtful_mark(text)!r} may separate decimals or thousands, so write"
        f" {decimal}0 or {decimal.replace('.', '')}"
    )
