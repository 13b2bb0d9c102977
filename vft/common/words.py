"""Finds and replaces whole words in a caption, in any script."""

import functools
import unicodedata
from collections.abc import Sequence

import regex

_UNSPACED = (
    r"[\p{Script_Extensions=Han}\p{Script_Extensions=Hiragana}\p{Script_Extensions=Katakana}"
    r"\p{Bopomofo}\p{Hangul}\p{Yi}\p{Tibetan}\p{Javanese}\p{Balinese}\p{Line_Break=Complex_Context}]"
)
"""The scripts in which no space ends a word. Korean joins its particles to one, and the last class has Thai,
Lao, Khmer and Burmese."""
_SPACED_LETTER = rf"[\w--{_UNSPACED}]"
_NOT_WITHIN_A_WORD = rf"(?!(?<={_SPACED_LETTER}){_SPACED_LETTER}|(?<=\w)\p{{Mark}})"


def whole_word(word: str, *, in_any_case: bool = False) -> regex.Pattern[str]:
    """A pattern that finds the word in composed text, except as a part of a longer one."""
    return _compiled(("(?i)" if in_any_case else "") + _whole(word))


def has_word(text: str, word: str) -> bool:
    return bool(whole_word(word).search(_composed(text)))


def with_words_replaced(text: str, words: Sequence[str], replacement: str) -> str:
    """Replaces the words, in upper or lower case. Where the replacement stands beside one, it stays once."""
    if not words:
        return text
    word = "|".join(map(_whole, sorted(words, key=len, reverse=True)))
    kept = _whole(replacement)
    pattern = _compiled(f"(?i)(?:{kept} )?(?:{word})(?: (?:{word}|{kept}))*")
    replaced, count = pattern.subn(lambda _: replacement, _composed(text))
    return replaced if count else text


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


@functools.cache
def _whole(word: str) -> str:
    return f"{_NOT_WITHIN_A_WORD}{regex.escape(_composed(word))}{_NOT_WITHIN_A_WORD}"


@functools.cache
def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.VERSION1)
