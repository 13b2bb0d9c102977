"""Finds the validation prompts that are captions of the footage, as those of `vft init` are."""

from collections.abc import Iterable

from vft.runs.run_record import Run
from vft.spec.trigger import trigger_words
from vft_trainer.data.example import Example


def with_captions_as_prompts(run: Run, examples: Iterable[Example]) -> Run:
    """Earlier finds stay, since their samples do."""
    if not run.spec.validation.prompts:
        return run
    starts = ["", *trigger_words(run.spec.data)]  # The scan puts the word before a caption that lacks it.
    as_captions = [
        (prompt.text, " ".join(f"{start} {prompt.text}".casefold().split()))
        for prompt in run.spec.validation.prompts
        for start in starts
    ]
    captions = (caption.text.casefold() for example in examples for caption in example.captions)
    matched = {caption for _, caption in as_captions}.intersection(captions)
    found = (prompt for prompt, caption in as_captions if caption in matched)
    return run.but(captions_as_prompts=list(dict.fromkeys([*run.captions_as_prompts, *found])))
