"""A captioner's files and its processor. It is pinned and mirrored as the model is."""

import tempfile
from pathlib import Path
from typing import Any

import transformers

from vft.common.errors import UserError
from vft.common.formatting import first_line
from vft.runs.paths import TEXT_WEIGHTS_STEM
from vft.runs.pinned_model import CAPTIONER, PinnedFiles
from vft.spec.data import Captioner
from vft.spec.resolved_data import Data
from vft.store import OpenStore, Store
from vft_trainer.models.component_folder import ComponentFolder
from vft_trainer.models.identity import fingerprint
from vft_trainer.models.mirror import mirror_files
from vft_trainer.models.sources import HubSource, Source, open_source


def pin_captioner(
    settings: Captioner, earlier: PinnedFiles | None, open_store: OpenStore, scratch: Path
) -> PinnedFiles:
    """Raises unless transformers can have it describe pictures. `earlier` is a pin of the same settings."""
    if earlier and earlier.commit:
        return earlier
    earlier_files = earlier.files_of([CAPTIONER], with_spare=True) if earlier else []
    known = (file.but(path=Path(file.path).name) for file in earlier_files)
    source = open_source(settings, open_store, scratch, known)
    folder = ComponentFolder(source, source.paths(), "", f"data.captioner.source {settings.source}")
    names = folder.loaded(TEXT_WEIGHTS_STEM)
    files = folder.describe(names, CAPTIONER)
    if not source.commit:
        store = open_store(settings.source)
        files = [file.but(location=store.url(Path(file.path).name)) for file in files]
    spare = folder.describe_spare(names, CAPTIONER)
    pinned = PinnedFiles(
        commit=source.commit, fingerprint=fingerprint(files + spare), files=files, spare_files=spare
    )
    if not earlier or earlier.fingerprint != pinned.fingerprint:
        _try_processor(source, names, settings, scratch)
    return pinned


def mirror_captioner(captioner: PinnedFiles | None, data: Data, cache: Store, scratch: Path) -> None:
    if captioner and captioner.commit and data.captioner:
        source = HubSource(data.captioner.source, captioner.commit, scratch, field="data.captioner")
        mirror_files(source, captioner, cache, prefix=f"{CAPTIONER}/")


def load_processor(folder: Path) -> Any:
    """The stock one without its part for videos, which needs torchvision. Code in the folder is never run."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        raise ValueError(f"a {config.model_type} does not describe pictures")
    if getattr(config, "quantization_config", None):
        raise ValueError("it is quantized, which needs kernels that the trainer lacks")
    stock = transformers.PROCESSOR_MAPPING[type(config)]
    parts = [name for name in stock.get_attributes() if name != "video_processor"]
    kind: Any = type(stock.__name__, (stock,), {"get_attributes": classmethod(lambda _: parts)})
    processor = kind.from_pretrained(folder, trust_remote_code=False)
    processor.chat_template = processor.chat_template or processor.tokenizer.chat_template
    if not processor.chat_template:
        raise ValueError("it has no chat template")
    # Each frame would become 17 pictures.
    if getattr(processor.image_processor, "do_image_splitting", False):
        processor.image_processor.do_image_splitting = False
    return processor


def _try_processor(source: Source, names: list[str], settings: Captioner, scratch: Path) -> None:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for name in (name for name in names if not name.endswith(".safetensors")):
            Path(folder, name).write_bytes(source.read(name))
        try:
            load_processor(Path(folder))
        except (ValueError, OSError, ImportError, KeyError, TypeError) as error:
            raise UserError(
                f"data.captioner.source {settings.source} cannot be used: {first_line(error)}"
            ) from error
