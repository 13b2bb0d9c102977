"""Where things are under `storage.output`. docs/outputs.md describes each file."""

RUN = "run.json"
RESULT = "result.json"
SWEEP = "sweep.json"
"""In a sweep's output, beside the folders of its trials."""
ADAPTERS = "adapters"
DATASET = "dataset"
DATASET_REPORT = "dataset/report.json"
TO_ANALYZE = "dataset/to-analyze.json"
TO_CAPTION = "dataset/to-caption.parquet"
PREPARED = "dataset/prepared.json"
CANDIDATES = "dataset/candidates.parquet"
EXAMPLE_LIST = "dataset/samples.parquet"
PARENT_SPLIT = "dataset/parent-split.json"
ENCODE_STATS = "dataset/encoded"
DAMAGE = "dataset/damaged"
METRICS = "metrics.jsonl"
ATTEMPTS = "attempts"
REPORT = "report.html"
SAMPLES = "samples"
SCORES = "scores.json"
VERDICT = "verdict.json"
TENSORBOARD = "tensorboard"
WANDB = "wandb"
COMPILER_CACHE = "compiler-cache"
LOGS = "logs"
POD_STATE = "pod.state"
"""It holds JSON, but a scan of footage around an output would take a .json for a table of clips."""
LEASE = "lease.json"
LOCK = "vft-run.lock"
CHECKPOINTS = "checkpoints"
EXPORTS = "exports"
FINAL_EXPORT = f"{EXPORTS}/final"
MANIFEST = "manifest.json"
LORA_WEIGHTS = "pytorch_lora_weights.safetensors"
COMFYUI_LORA = "comfyui_lora.safetensors"
TEXT_ENCODER = "text_encoder"
TEXT_ENCODER_LORA = "text_encoder_lora"
PEFT_WEIGHTS = "adapter_model.safetensors"
PEFT_CONFIG = "adapter_config.json"
MODEL_CARD = "README.md"
WEIGHTS_STEM = "diffusion_pytorch_model"
TEXT_WEIGHTS_STEM = "model"


def weights_index(stem: str) -> str:
    return f"{stem}.safetensors.index.json"


def for_expert(file: str, denoiser: str) -> str:
    """A LoRA file's name in the export of a run that trains both experts."""
    return file.replace(".", "_high_noise." if denoiser == "transformer" else "_low_noise.")


def checkpoint(step: int) -> str:
    return f"{CHECKPOINTS}/step-{step:08d}"


def export(step: int) -> str:
    return f"{EXPORTS}/step-{step:08d}"


def samples(step: int) -> str:
    return f"{SAMPLES}/step-{step:08d}"


def final_export_of(output: str) -> str:
    return f"{output.rstrip('/')}/{FINAL_EXPORT}"
