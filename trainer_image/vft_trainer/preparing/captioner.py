"""A video-language model that describes a window, from some of its frames as pictures."""

import re
from pathlib import Path

import torch
from PIL import Image

from vft.spec import data
from vft_trainer.models.vision_language import VisionLanguageModel

# Cached captions do not depend on these, so a change needs a new field or a new key.
_OF_A_VIDEO = (
    "These are frames of one video, in order. Describe the video in one paragraph: the subject, what it does"
    " and how it moves, the setting, the light, and how the camera moves. Say only what can be seen, and"
    " do not mention frames or images."
)
_OF_A_PICTURE = (
    "Describe this picture in one paragraph: the subject, its pose, the setting, the light and the style."
    " Say only what can be seen."
)


class Captioner:
    def __init__(self, folder: Path, settings: data.Captioner, device: torch.device) -> None:
        self._settings = settings
        self._model = VisionLanguageModel(folder, device)

    @torch.inference_mode()
    def describe(self, frames: list[Image.Image]) -> str:
        """Greedy, and one window at a time, so that its words depend on nothing else."""
        prompt = self._settings.prompt or (_OF_A_VIDEO if len(frames) > 1 else _OF_A_PICTURE)
        inputs = self._model.asked(frames, prompt)
        most = self._settings.max_tokens
        tokens = self._model.network.generate(**inputs, do_sample=False, num_beams=1, max_new_tokens=most)
        answer = tokens[0, inputs["input_ids"].shape[1] :]
        return tidied(
            self._model.processor.decode(answer, skip_special_tokens=True), is_cut=len(answer) >= most
        )


def tidied(answer: str, *, is_cut: bool) -> str:
    """One line, without sentences that come again, as in a small model's loops, or one that is unfinished."""
    words = "".join(char if char.isprintable() and char != "\ufffd" else " " for char in answer).split()
    sentences = re.split(r"(?<=[.!?]) |(?<=[。\uff01\uff1f])", " ".join(words))
    if is_cut and len(sentences) > 1 and not sentences[-1].endswith((".", "!", "?")):
        sentences.pop()
    return " ".join(dict.fromkeys(filter(None, sentences)))
