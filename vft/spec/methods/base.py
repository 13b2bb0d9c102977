"""What the sections of all methods have in common."""

from collections.abc import Sequence

from vft.spec.section import Section


class MethodSettings(Section):
    def other_captions(self, caption: str, trigger_words: Sequence[str]) -> dict[str, str]:
        """The texts that the method needs beside an example's caption, by name. They are cached like it."""
        return {}
