"""Finds a word in a text, in scripts with spaces and without."""

import functools
import unicodedata

import regex

_UNSPACED = (
    r"[\p{Script_Extensions=Han}\p{Script_Extensions=Hiragana}\p{Script_Extensions=Katakana}"
    r"\p{Bopomofo}\p{Hangul}\p{Yi}\p{Tibetan}\p{Javanese}\p{Balinese}\p{Line_Break=Complex_Context}]"
)
"""The scripts in which no space ends a word. Korean joins its particles to one, and the last class has Thai,
Lao, Khmer and Burmese."""
_SPACED_LETTER = rf"[\w--{_UNSPACED}]"
_NOT_WITHIN_A_WORD = rf"(?!(?<={_SPACED_LETTER}){_SPACED_LETTER}|(?<=\w)\p{{Mark}})"


@functools.cache
def whole_word(word: str, *, in_any_case: bool = False) -> regex.Pattern[str]:
    """A pattern that finds the word in composed text, except as a part of a longer one."""
    composed = regex.escape(unicodedata.normalize("NFC", word))
    flags = regex.VERSION1 | (regex.IGNORECASE if in_any_case else 0)
    return regex.compile(f"{_NOT_WITHIN_A_WORD}{composed}{_NOT_WITHIN_A_WORD}", flags)
