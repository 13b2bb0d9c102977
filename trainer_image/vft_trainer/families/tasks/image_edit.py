"""Image editing: a picture from an instruction and the reference pictures that it is an edit of."""

from dataclasses import replace

from vft_trainer.families.denoiser import DenoiserInput
from vft_trainer.families.encoders import ConditionEncoder
from vft_trainer.families.tasks.base import Inputs, reference_roles
from vft_trainer.families.tasks.text_to_image import TextToImage


class ImageEdit(TextToImage):
    name = "imageEdit"

    def __init__(self, pipeline: str, encoder: ConditionEncoder, *, most: int) -> None:
        """`most` counts the references."""
        super().__init__(pipeline, *reference_roles(encoder, "image", least=1, most=most))

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        return replace(super().denoiser_input(inputs), references=self.references(inputs.conditions))
