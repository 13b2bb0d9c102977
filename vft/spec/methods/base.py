"""What the sections of all methods have in common."""

from collections.abc import Sequence

from vft.spec.section import Section


class MethodSettings(Section):
    def other_captions(self, caption: str, trigger_words: Sequence[str]) -> dict[str, str]:
        """The texts that the method needs beside an example's caption, by name. They are cached like it."""
        return {}

    @property
    def measure(self) -> str | None:
        """What makes the method's held-out loss unlike the plain one, with the settings that decide it."""
        return None
