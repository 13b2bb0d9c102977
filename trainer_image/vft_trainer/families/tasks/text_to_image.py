"""Text-to-image: one frame from its caption alone."""

from typing import Any

from vft.spec import Bucket
from vft_trainer.families.tasks.base import TrainingTask


class TextToImage(TrainingTask):
    name = "textToImage"

    def nearest_frames(self, frames: int, multiple: int) -> int:
        return 1

    def size_keywords(self, bucket: Bucket) -> dict[str, Any]:
        return {"height": bucket.height, "width": bucket.width}
