"""The conditions that come with a prompt."""

from PIL import Image

from vft.errors import UserError
from vft.spec import Bucket
from vft.spec.model import Prompt
from vft.store import OpenStore, split
from vft_trainer.decoding import pictures
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.families.tasks.base import TrainingTask


def prompt_conditions(
    prompt: Prompt, task: TrainingTask, bucket: Bucket, open_store: OpenStore
) -> dict[str, Image.Image]:
    """The stock pipeline's keywords for them, cropped as in training. Raises if they do not suit the task."""
    is_needed = any(role.pipeline_keyword == "image" for role in task.roles)
    if (prompt.image is not None) != is_needed:
        problem = "needs an image" if is_needed else "cannot have an image"
        raise UserError(f"the prompt {prompt.text[:60]!r} {problem}, since the task is {task.name}")
    if prompt.image is None:
        return {}
    folder, name = split(prompt.image)
    store = open_store(folder)
    try:
        (pixels,) = pictures.decode(store.open(store.stat(name)), bucket)
    except Rejected as rejection:
        raise UserError(f"the image {prompt.image} {rejection}") from rejection
    return {"image": Image.fromarray(pixels)}
