"""The trigger words of a run, and putting one where a prompt has `[trigger]`."""

import re
from collections.abc import Sequence
from typing import TypeVar

from pydantic import ValidationError

from vft.common.errors import UserError, describe
from vft.common.formatting import some_of
from vft.spec.periodic import Validation
from vft.spec.rendering import Prompt, Rendering
from vft.spec.resolved_data import Data

TRIGGER_MARK = "[trigger]"
_AS_TYPED = re.compile(r"\[ ?trigger ?\]", re.IGNORECASE)

_Settings = TypeVar("_Settings", Prompt, Rendering)


def with_plain_marks(text: str) -> str:
    """The text with each mark spelled as `TRIGGER_MARK`. Editors capitalise one that starts a sentence."""
    return _AS_TYPED.sub(TRIGGER_MARK, text)


def has_trigger_mark(text: str) -> bool:
    return bool(_AS_TYPED.search(text))


def trigger_words(data: Data) -> list[str]:
    """The distinct trigger words of a run's sets, spaced as they are in its captions."""
    words = (" ".join((settings.trigger_word or "").split()) for settings in data.all_sets)
    return list(dict.fromkeys(filter(None, words)))


def validation_with_trigger(validation: Validation, words: Sequence[str]) -> Validation:
    """The settings with the trigger word in each prompt. A negative prompt alone is never rendered."""
    if not validation.prompts:
        return validation
    return validation.but(
        prompts=[prompt_with_trigger(prompt, words) for prompt in validation.prompts],
        rendering=rendering_with_trigger(validation.rendering, words),
    )


def prompt_with_trigger(prompt: Prompt, words: Sequence[str] | None) -> Prompt:
    """`words` are the run's trigger words, or None where they are not known."""
    subject = f"the prompt {prompt.text[:60]!r}"
    return _validated(prompt.but(text=_filled(prompt.text, words, subject)), subject)


def rendering_with_trigger(rendering: Rendering, words: Sequence[str] | None) -> Rendering:
    """`words` are the run's trigger words, or None where they are not known."""
    if not rendering.negative_prompt:
        return rendering
    subject = "the negative prompt"
    return _validated(
        rendering.but(negative_prompt=_filled(rendering.negative_prompt, words, subject)), subject
    )


def _filled(text: str, words: Sequence[str] | None, subject: str) -> str:
    text = with_plain_marks(text)
    if TRIGGER_MARK not in text:
        return text
    if words is None:
        cause = "the export's manifest does not record its trigger word; write the word itself"
    elif not words:
        cause = "the run has no data.triggerWord to put there; write what you mean in its place"
    elif len(words) > 1:
        cause = f"there are several trigger words ({some_of(words)}); write those that you mean"
    else:
        return text.replace(TRIGGER_MARK, words[0])
    raise UserError(f"{subject} has {TRIGGER_MARK}, but {cause}")


def _validated(settings: _Settings, subject: str) -> _Settings:
    """A long word can make a text too long, and `run.json` could then not be read again."""
    try:
        return settings.model_validate(settings.as_written())
    except ValidationError as error:
        raise UserError(f"with its trigger word, {subject} is not valid: {describe(error)}") from error
