"""The names that a run writes under its output. Anything else there is a user's, and is never deleted."""

import re

from vft.protocol.stages import Stage
from vft.runs import paths
from vft.runs.kept_logs import LOG_FILES

_LORAS = (paths.LORA_WEIGHTS, paths.COMFYUI_LORA)
_LORA_FILES = (
    *_LORAS,
    *(paths.for_expert(file, folder) for file in _LORAS for folder in ("transformer", "transformer_2")),
    *(f"{paths.TEXT_ENCODER_LORA}/{file}" for file in (paths.PEFT_WEIGHTS, paths.PEFT_CONFIG)),
)
_STEM = f"({paths.WEIGHTS_STEM}|{paths.TEXT_WEIGHTS_STEM})"
_WEIGHTS_BY_MODE = {
    "lora": "|".join(map(re.escape, _LORA_FILES)),
    "full": rf"(transformer|transformer_2|unet|{paths.TEXT_ENCODER})/"
    rf"(config\.json|{_STEM}\.safetensors\.index\.json|{_STEM}-\w+-\d+-of-\d+\.safetensors)",
}
EXPORT_FILES = re.compile(
    "|".join([re.escape(paths.MANIFEST), re.escape(paths.MODEL_CARD), *_WEIGHTS_BY_MODE.values()])
)
"""All that an export's folder may get from us."""

_STEP = r"step-(\d{8})"
_ID = "[0-9a-f]{32}"
BY_STEP = {
    paths.CHECKPOINTS: re.compile(
        rf"{paths.CHECKPOINTS}/{_STEP}/(manifest\.json|{_ID}/(part-\d+\.safetensors|metrics\.jsonl))"
    ),
    paths.EXPORTS: re.compile(rf"{paths.EXPORTS}/{_STEP}/({EXPORT_FILES.pattern})"),
}
"""The names of the files that are pruned, by folder. Each pattern's first group is the step."""

EXPORT_FOLDERS = re.compile(rf"{paths.EXPORTS}/{_STEP}|{paths.FINAL_EXPORT}")

_SAMPLE = rf"(\d{{3}}(-seed-\d+(-strength-[-.\de]+)?)?|moved-{_ID})"
_WANDB_FILES = r"media/.+|config\.yaml|output\.log|requirements\.txt|wandb-(metadata|summary)\.json"
_FIXED = (paths.RUN, paths.RESULT, paths.METRICS, paths.REPORT, paths.VERDICT, paths.LEASE, paths.LOCK)
_OF_THE_DATASET = (paths.DATASET_REPORT, paths.CANDIDATES, paths.EXAMPLE_LIST, paths.PARENT_SPLIT)
_OWN = [
    *map(re.escape, (*_FIXED, *_OF_THE_DATASET, paths.TO_ANALYZE, paths.TO_CAPTION, paths.PREPARED)),
    *(names.pattern for names in BY_STEP.values()),
    rf"{paths.FINAL_EXPORT}/({EXPORT_FILES.pattern})",
    rf"({paths.ATTEMPTS}|{paths.ENCODE_STATS})/{_ID}\.json",
    rf"{paths.ADAPTERS}/[0-9a-f]{{64}}\.(safetensors|json)",
    rf"{paths.DAMAGE}/[0-9a-f]+\.json",
    rf"{paths.COMPILER_CACHE}/v1/({'|'.join(Stage)})-\d+\.bin",
    rf"{paths.SAMPLES}/{_STEP}/((manifest|scores|records/{_SAMPLE})\.json|(previews/)?{_SAMPLE}\.(mp4|png|jpg))",
    LOG_FILES.pattern,
    rf"{paths.TENSORBOARD}/events\.out\.tfevents\.\d+",
    rf"{paths.WANDB}/(offline-run-{_ID}/)?(run-{_ID}\.wandb|files/({_WANDB_FILES}))",
]
OWN_FILES = re.compile("|".join(_OWN))


def is_own_name(key: str, mode: str) -> bool:
    """Whether a run with this `train.mode` writes that name. A user may merge a LoRA into its own export."""
    of_other_modes = (weights for other, weights in _WEIGHTS_BY_MODE.items() if other != mode)
    return bool(OWN_FILES.fullmatch(key)) and not any(
        re.fullmatch(rf"{paths.EXPORTS}/[^/]+/({weights})", key) for weights in of_other_modes
    )
