"""Makes what a pod has written fit to be stored: plain lines of bounded length, without secrets."""

import os
import re

from vft.common.formatting import safe_to_show
from vft_trainer.supervisor.output_tap import LONGEST_LINE

_SECRET_VARIABLE = re.compile(
    r"(?!.*_(FILE|PATH|DIR)$).*(SECRET|TOKEN|PASSWORD|KEY|CREDENTIAL)", re.IGNORECASE
)
_SHORTEST_SECRET = 8
"""Shorter values are settings, such as that of TOKENIZERS_PARALLELISM."""
_TERMINAL_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class LogText:
    def __init__(self, signing_key: str | None) -> None:
        values = (value for name, value in os.environ.items() if _SECRET_VARIABLE.match(name))
        secrets = {word for value in values for word in value.split() if len(word) >= _SHORTEST_SECRET}
        self._secrets = sorted(filter(None, {*secrets, signing_key}), key=len, reverse=True)

    def lines(self, written: bytes) -> list[str]:
        return [self._line(line) for line in written.split(b"\n")[:-1]]

    def without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return safe_to_show(text)

    def _line(self, written: bytes) -> str:
        last_drawn = written.rstrip(b"\r").rpartition(b"\r")[2]
        if len(last_drawn) > LONGEST_LINE:  # It is cut at a space, since half a secret would not be known.
            last_drawn = last_drawn[:LONGEST_LINE].rpartition(b" ")[0] + b" [The line is cut here.]"
        text = _TERMINAL_CONTROL.sub("", last_drawn.decode(errors="replace"))
        return self.without_secrets(text.expandtabs())
