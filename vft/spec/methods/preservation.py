"""`train.preservation`."""

from collections.abc import Sequence

from vft.common.words import with_words_replaced
from vft.spec.methods.base import MethodSettings
from vft.spec.values import Positive, Text

CLASS_CAPTION = "class"


class Preservation(MethodSettings):
    class_word: Text
    """The word that replaces the trigger word in the preserved captions, such as `person`."""
    weight: Positive = 1
    """The factor by which the loss on the captions with the class word is multiplied. The default is 1."""

    def other_captions(self, caption: str, trigger_words: Sequence[str]) -> dict[str, str]:
        return {CLASS_CAPTION: with_words_replaced(caption, trigger_words, " ".join(self.class_word.split()))}
