"""Quietens diffusers and transformers."""

import diffusers
import transformers


def hide_progress_bars() -> None:
    """Turns off the bar that they draw for each model they load or save, which in a log is noise."""
    diffusers.utils.logging.disable_progress_bar()
    transformers.utils.logging.disable_progress_bar()
