"""For `vft init`: validation prompts that the model can render."""

import itertools
from collections.abc import Iterator, Sequence

from vft.common.errors import UserError
from vft.common.words import has_word
from vft.runs.cache_scheme import FIRST_FRAME
from vft.spec.rendering import Prompt
from vft.spec.trigger import TRIGGER_MARK
from vft.store import OpenStore
from vft_trainer.commands.glance import Glance
from vft_trainer.families import Family
from vft_trainer.families.tasks.base import CONTROL_MASK, CONTROL_VIDEO, GIVEN_VIDEO
from vft_trainer.sampling.prompts import prompt_conditions
from vft_trainer.scanning.layouts.files import Listed

_PROMPTS = 3
_CAPTIONS_TRIED = 12
_LONGEST_CAPTION = 2000


def prompts_from_captions(
    sets: Sequence[tuple[Glance, str | None]], family: Family, open_store: OpenStore, frames: int | None
) -> list[Prompt]:
    """A few different captions, from each set in turn. Each set comes with its trigger word.

    A prompt that is given a video asks for so many `frames`, which all the clips fill.
    """
    words = {word for _, word in sets if word}
    of_each = (
        _candidates(glance, word, family, spells_the_word_out=len(words) > 1)
        for glance, word in sets
        if word or not words  # A set without the run's word shows what is not to be learned.
    )
    distinct: dict[str, Prompt] = {}
    for prompt in filter(None, itertools.chain(*itertools.zip_longest(*of_each))):
        has_video = prompt.video or prompt.control_video
        distinct.setdefault(prompt.text, prompt.but(frames=frames) if has_video else prompt)
    tried = itertools.islice(distinct.values(), _CAPTIONS_TRIED)
    return list(
        itertools.islice((prompt for prompt in tried if not refusal(prompt, family, open_store)), _PROMPTS)
    )


def with_valid_size(prompt: Prompt, family: Family) -> Prompt:
    """The prompt with the nearest size that the model can render, in the fields that it sets."""
    valid = family.limits.nearest_bucket(prompt.bucket(family.limits.defaults.bucket))
    return prompt.but(
        frames=prompt.frames and valid.frames,
        height=prompt.height and valid.height,
        width=prompt.width and valid.width,
    )


def refusal(prompt: Prompt, family: Family, open_store: OpenStore) -> str | None:
    """Why the prompt's pictures do not suit the model's task."""
    usual = family.limits.defaults
    try:
        prompt_conditions(prompt, family.task, prompt.bucket(usual.bucket), usual.fps, open_store)
    except UserError as error:
        return str(error)
    return None


def _candidates(
    glance: Glance, word: str | None, family: Family, *, spells_the_word_out: bool
) -> Iterator[Prompt]:
    for clip, caption in glance.captions:
        if not caption or len(caption) > _LONGEST_CAPTION:
            continue
        # Training puts the word in front of a caption that lacks it, and rendering does not.
        lacks_word = word and TRIGGER_MARK not in caption and not has_word(caption, word)
        text = f"{TRIGGER_MARK} {caption}" if lacks_word else caption
        if word and spells_the_word_out:
            text = text.replace(TRIGGER_MARK, word)
        yield _with_pictures(Prompt(text=text), clip, glance, family)


def _with_pictures(prompt: Prompt, clip: Listed, glance: Glance, family: Family) -> Prompt:
    """Gives a prompt its clip's conditions, where those are files of their own."""
    if clip.media.member or clip.media.is_folder or clip.segment:
        return prompt
    url = glance.listing.files.dataset.store.url
    listed = {role.kind: url(media.key) for role, media in clip.conditions}
    is_given = any(role.kind == GIVEN_VIDEO for role in family.task.roles)
    prompt = prompt.but(
        video=url(clip.media.key) if is_given else None,
        control_video=listed.get(CONTROL_VIDEO),
        control_mask=listed.get(CONTROL_MASK),
    )
    if references := [url(media.key) for role, media in clip.conditions if role.is_reference]:
        return prompt.but(references=references)
    if any(role.kind == FIRST_FRAME for role in family.task.roles):
        return prompt.but(image=listed.get(FIRST_FRAME, url(clip.media.key)))
    return prompt
