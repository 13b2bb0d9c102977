"""Keeps a CSV's cells text in a spreadsheet, by an apostrophe before those that it would take for more."""

import re

_MISTAKEN = re.compile(r"'*([=+\-@\s].*|[\d\W]*\d[\d\WeE]*|true|false)", re.IGNORECASE | re.DOTALL)
"""What a spreadsheet would take for a formula, a number, a date or a truth."""


def as_text(cell: str) -> str:
    return f"'{cell}" if _MISTAKEN.fullmatch(cell) else cell


def as_written(cell: str) -> str:
    """Undoes `as_text`, unless the spreadsheet has."""
    return cell[1:] if cell.startswith("'") and _MISTAKEN.fullmatch(cell[1:]) else cell
