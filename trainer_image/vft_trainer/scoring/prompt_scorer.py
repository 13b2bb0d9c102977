"""How well a video follows its prompt, as either kind of prompt model judges it."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from PIL import Image

from vft.runs.scores import Scores
from vft_trainer.decoding.media_info import Pixels
from vft_trainer.models.image_model import ImageModel, load_tokenizer
from vft_trainer.models.vision_language import VisionLanguageModel, describes_pictures, load_config
from vft_trainer.scoring.scorer import Video
from vft_trainer.scoring.sketch import spread
from vft_trainer.scoring.triggers import without_triggers

_FRAMES = 4

Judge = Callable[[Pixels, str], float]
"""Says, from 0 to 1, how well some frames show a text."""


class PromptScorer:
    def __init__(
        self, folder: Path, device: torch.device, trigger_words: Sequence[str], class_word: str | None
    ) -> None:
        self._judge = (_by_question if describes_pictures(load_config(folder)) else _by_cosine)(
            folder, device
        )
        self._trigger_words = trigger_words
        self._class_word = class_word

    def usual(self) -> Scores:
        return Scores()

    def score(self, video: Video) -> Scores:
        text = without_triggers(
            video.prompt.text if video.prompt else "", self._trigger_words, self._class_word
        )
        if not text:
            return Scores()
        pixels = video.read().pixels
        return Scores(adherence=self._judge(pixels[spread(len(pixels), _FRAMES)], text))


def _by_cosine(folder: Path, device: torch.device) -> Judge:
    """CLIPScore, for each sentence alone, since these models read only some 50 words."""
    tokenizer = load_tokenizer(folder)
    model = ImageModel(folder, device)

    def judge(frames: Pixels, text: str) -> float:
        sentences = re.split(r"(?<=[.!?]) ", text.lower())
        # SigLIP was trained on lower case, with its padding in view.
        tokens = tokenizer(sentences, padding="max_length", truncation=True, return_tensors="pt").input_ids
        return max(float((model.of_frames(frames) @ model.of_tokens(tokens).T).mean()), 0)

    return judge


def _by_question(folder: Path, device: torch.device) -> Judge:
    """VQAScore: the probability that a video-language model answers yes rather than no."""
    model = VisionLanguageModel(folder, device)

    def first_tokens(word: str) -> list[int]:
        encode = model.processor.tokenizer.encode
        return sorted(
            {encode(form, add_special_tokens=False)[0] for form in (word, word.lower(), f" {word}")}
        )

    yes, no = first_tokens("Yes"), first_tokens("No")
    # Some tokenizers make a token of the space.
    yes, no = [token for token in yes if token not in no], [token for token in no if token not in yes]

    @torch.inference_mode()
    def judge(frames: Pixels, text: str) -> float:
        shown = "these frames of a video" if len(frames) > 1 else "this picture"
        question = f'Is "{text}" a true description of {shown}? Answer Yes or No.'
        inputs = model.asked(list(map(Image.fromarray, frames)), question)
        logits = model.network(**inputs, use_cache=False).logits[0, -1].float().cpu()
        if not logits.isfinite().all():
            raise ValueError("its answer is not finite")
        return float(torch.sigmoid(logits[yes].logsumexp(0) - logits[no].logsumexp(0)))

    return judge
