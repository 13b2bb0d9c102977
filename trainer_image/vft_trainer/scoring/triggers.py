"""Finds trigger words in prompts, in any case: a sentence may begin with one."""

import unicodedata
from collections.abc import Iterable, Sequence

from vft.spec.rendering import Prompt
from vft_trainer.data.whole_words import whole_word


def triggers_in(prompt: Prompt | None, words: Iterable[str]) -> list[str]:
    text = _as_in_a_caption(prompt.text) if prompt else ""
    return [word for word in words if whole_word(word, in_any_case=True).search(text)]


def lacks_the_trigger(prompt: Prompt | None, words: Sequence[str]) -> bool:
    """Whether training should have left the prompt's sample alone."""
    return bool(prompt and words and not triggers_in(prompt, words))


def without_triggers(text: str, words: Iterable[str], class_word: str | None) -> str:
    """The text for a model that has never seen the trigger words."""
    plain = _as_in_a_caption(text)
    for word in sorted(words, key=len, reverse=True):
        plain = whole_word(word, in_any_case=True).sub(lambda _: class_word or "", plain)
    return " ".join(plain.split()).lstrip(",.:; ")


def _as_in_a_caption(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())
