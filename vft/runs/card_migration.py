"""Recovers the facts of a model card that was written before manifests kept them."""

import json
import re

from vft.runs.card_facts import CardFacts, Usage

_CARD = re.compile(
    r"^# A \S+ of (?P<family>[^,\n]+),.*?"
    r"^```python\n(?P<preamble>.*?)\nbase = [^\n]*\n(?P<loading>.*?)\n```\n.*?"
    r"^Then call `(?P<call>[^`]+)`.*?"
    r"^```json\n(?P<settings>.*?)\n```",
    re.DOTALL | re.MULTILINE,
)


def facts_of_older_card(card: bytes, name: str) -> CardFacts | None:
    """`card` must have matched its checksum. `name` is the run's, which such a card does not have."""
    if not (parts := _CARD.search(card.decode())):
        return None
    settings = json.loads(parts["settings"])
    return CardFacts(
        name=name,
        family=parts["family"],
        usage=Usage(preamble=parts["preamble"], loading=parts["loading"], call=parts["call"]),
        settings={section: settings[section] for section in ("data", "train") if section in settings},
    )
