"""Text-to-image: one frame from its caption alone."""

from typing import Any, ClassVar

from vft.spec import Bucket
from vft.spec.model import TaskName
from vft_trainer.families.tasks.base import TrainingTask


class TextToImage(TrainingTask):
    name: ClassVar[TaskName] = "textToImage"

    def nearest_frames(self, frames: int, multiple: int) -> int:
        return 1

    def size_keywords(self, bucket: Bucket) -> dict[str, Any]:
        return {"height": bucket.height, "width": bucket.width}
