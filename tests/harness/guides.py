"""The code blocks of the guides under docs/, for the tests that run them."""

import re

from tests.harness.tools import ROOT


def blocks(page, language):
    """Each number of steps is a hundredth of the guide's."""
    text = re.sub(r'(?i)(steps(=|"?: )\d)00', r"\1", (ROOT / "docs" / page).read_text())
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)
