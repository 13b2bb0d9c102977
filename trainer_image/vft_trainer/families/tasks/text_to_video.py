"""Text-to-video: a clip from its caption alone."""

from vft_trainer.families.tasks.base import TrainingTask


class TextToVideo(TrainingTask):
    name = "textToVideo"
