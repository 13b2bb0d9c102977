"""diffusion-pipe's dataset TOML, and the main TOML that names one.

Checked against its `train.py` and `utils/dataset.py` at commit 8f83dbf.
"""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from vft.launch.other_trainers.conversion import (
    NOT_NEEDED,
    ONLY_LORA,
    OUR_MODEL,
    OUR_OUTPUT,
    OUR_RATIOS,
    Conversion,
    side_of,
    with_controls,
)
from vft.launch.other_trainers.table import (
    COUNT,
    COUNTS,
    INTEGER,
    NUMBER,
    SWITCH,
    TEXT,
    Size,
    Table,
    read_table,
)

_RESOLUTIONS = TypeAdapter[list[int | tuple[int, int]]](
    Annotated[list[Size | tuple[Size, Size]], Field(min_length=1)]
)
_SIZE_BUCKETS = TypeAdapter[list[tuple[int, int, int]]](list[tuple[Size, Size, Size]])
"""Each is a width, a height and a number of frames."""
_OPTIMIZERS = {
    "adamw": "adamw",
    "adamw_optimi": "adamw",
    "adamw8bit": "adamw8bit",
    "adamw8bitkahan": "adamw8bit",
    "prodigy": "prodigy",
}
_DISTRIBUTIONS = {"logit_normal": "logitNormal", "uniform": "uniform"}
_WAN_BOUNDARIES = (0.875, 0.9)
"""The noise levels at which Wan 2.2 A14B changes its expert, for text and for a first frame."""
_ENDLESS_EPOCHS = 1000


def convert(top: Table) -> Conversion:
    job = Conversion("diffusion-pipe", [top])
    datasets = top
    if not top.has("directory"):
        file = top.path("dataset")
        if not file or not Path(file).is_file():
            raise top.error("dataset", f"names {file or 'nothing'}, which is not a file on this machine")
        job.tables.append(datasets := read_table(Path(file)))
        _set_training(job, top)
    for directory in datasets.tables("directory"):
        directory.defaults = datasets
        _add_directory(job, directory)
    return job


def _add_directory(job: Conversion, directory: Table) -> None:
    if not (folder := directory.path("path")):
        raise directory.error("path", "is missing")
    repeats = directory.get("num_repeats", NUMBER)
    if repeats is not None and repeats <= 0:
        directory.leave_out_all("a directory with no repeats is not trained on")
        return
    whole = max(round(repeats or 1), 1)
    if repeats and whole != repeats:
        job.notes.append(f"{directory.name_of('num_repeats')} is rounded to {whole}.")
    settings = {
        "source": folder,
        "repeats": whole if whole > 1 else None,
        "maskFolder": directory.path("mask_path"),
    }
    controls = list(filter(None, [directory.path("control_path")]))
    settings = with_controls(settings, controls, directory, "control_path")
    if (index := Path(folder, "captions.json")).is_file() and settings["source"] == folder:
        settings["source"] = str(index)
    elif not any(Path(folder).glob("*.tar")):
        settings["layout"] = "sidecars"  # No table that lies among the clips is read there.
    if directory.get("skip_empty_caption", SWITCH) is False:
        settings["fallbackCaption"] = ""
    if prefix := directory.get("caption_prefix", TEXT):
        settings["triggerWord"] = prefix.strip()
        job.notes.append("caption_prefix is now triggerWord, which is not added to a caption that has it.")
    job.add_sets(settings, _shapes(job, directory))


def _shapes(job: Conversion, directory: Table) -> list[dict[str, Any]]:
    if sizes := directory.get("size_buckets", _SIZE_BUCKETS):
        buckets = [{"frames": frames, "height": height, "width": width} for width, height, frames in sizes]
        return [{"buckets": buckets}]
    if not (resolutions := directory.get("resolutions", _RESOLUTIONS)):
        raise directory.error("resolutions", "is missing, and so is size_buckets")
    sides = dict.fromkeys(size if isinstance(size, int) else side_of(*size) for size in resolutions)
    frames = job.lengths(directory, "frame_buckets", directory.get("frame_buckets", COUNTS) or [1])
    if directory.get("enable_ar_bucket", SWITCH):
        directory.leave_out(OUR_RATIOS, "min_ar", "max_ar", "num_ar_buckets", "ar_buckets")
        return [{"resolutions": [side], "frames": frames} for side in sides]
    return [
        {"buckets": [{"frames": count, "height": side, "width": side} for count in frames]} for side in sides
    ]


def _set_training(job: Conversion, top: Table) -> None:
    _set_length(job, top)
    _set_adapter(job, top)
    _set_model(job, top.table("model"))
    optimizer = top.table("optimizer")
    if name := _OPTIMIZERS.get((optimizer.get("type", TEXT) or "adamw").lower()):
        job.set_optimizer(name, optimizer)
        job.set("train.learningRate", optimizer.get("lr", NUMBER))
    else:
        optimizer.leave_out_all("there is no such optimizer here, so the job has AdamW at its usual rate")
    if rate := top.get("force_constant_lr", NUMBER):
        job.set("train.learningRate", rate)
    else:
        job.set_schedule(top)
        job.set("train.warmupSteps", top.get("warmup_steps", INTEGER))
    if (norm := top.get("gradient_clipping", NUMBER)) == 0:
        top.leave_out("gradients are always clipped", "gradient_clipping")
    job.set("train.optimizer.maxGradNorm", norm or None)
    if top.is_list("micro_batch_size_per_gpu"):
        top.leave_out("all sets share one train.microBatchSize", "micro_batch_size_per_gpu")
        clips = None
    else:
        clips = top.get("micro_batch_size_per_gpu", COUNT)
    job.set_batch(clips, top.get("gradient_accumulation_steps", COUNT))
    for section, verb in (("checkpoints", "save"), ("validation", "eval")):
        if steps := top.get(f"{verb}_every_n_steps", COUNT):
            job.set(f"{section}.everySteps", steps)
        elif section == "checkpoints" or top.has("eval_datasets"):  # Without those it evaluates nothing.
            job.set(f"{section}.everyEpochs", top.get(f"{verb}_every_n_epochs", COUNT))
    job.set("checkpoints.everyMinutes", top.get("checkpoint_every_n_minutes", NUMBER))
    if (top.get("video_clip_mode", TEXT) or "single_beginning") != "single_beginning":
        top.leave_out("a video's start is used, unless you set data.windows", "video_clip_mode")
    job.set("data.windows", "first")
    top.leave_out(OUR_OUTPUT, "output_dir")
    top.leave_out("validation.holdoutClips takes its clips from the training sets", "eval_datasets")
    top.table("monitoring").leave_out_all("set tracking.wandb, whose key goes in a Secret")
    top.leave_out(
        NOT_NEEDED,
        *("pipeline_stages", "partition_method", "partition_split", "blocks_to_swap", "compile"),
        *("activation_checkpointing", "reentrant_activation_checkpointing", "disable_block_swap_for_eval"),
        *("caching_batch_size", "map_num_proc", "steps_per_print", "logging_steps"),
    )


def _set_length(job: Conversion, top: Table) -> None:
    if steps := top.get("max_steps", COUNT):
        job.set("train.steps", steps)
        top.leave_out("the run ends after max_steps", "epochs")
    elif (epochs := top.get("epochs", COUNT)) and epochs >= _ENDLESS_EPOCHS:
        top.leave_out("so many stand for a run that is stopped by hand, and the job has an end", "epochs")
    else:
        job.set("train.epochs", epochs)


def _set_adapter(job: Conversion, top: Table) -> None:
    if not top.has("adapter"):
        job.set("train.mode", "full")
        return
    adapter = top.table("adapter")
    if adapter.get("type", TEXT) != "lora":
        adapter.leave_out_all(ONLY_LORA)
        return
    job.set("train.lora.rank", adapter.get("rank", COUNT))
    job.set("train.lora.dropout", adapter.get("dropout", NUMBER))
    job.set("train.lora.initial", adapter.path("init_from_existing"))


def _set_model(job: Conversion, model: Table) -> None:
    lowest, highest = model.get("min_t", NUMBER), model.get("max_t", NUMBER)
    job.set("train.timesteps.min", lowest)
    job.set("train.timesteps.max", highest)
    job.set("train.timesteps.shift", model.get("shift", NUMBER))
    if method := model.get("timestep_sample_method", TEXT):
        job.set("train.timesteps.distribution", _DISTRIBUTIONS.get(method))
        if method not in _DISTRIBUTIONS:
            model.leave_out("there is no such distribution here", "timestep_sample_method")
    if model.get("type", TEXT) == "wan":
        if (lowest or 0) >= min(_WAN_BOUNDARIES):
            job.set("model.expert", "highNoise")
        elif (highest or 1) <= max(_WAN_BOUNDARIES):
            job.set("model.expert", "lowNoise")
    if (model.get("transformer_dtype", TEXT) or "").startswith("float8") and "train.mode" not in job.settings:
        job.set("train.basePrecision", "fp8")
    else:
        model.leave_out(OUR_MODEL, "transformer_dtype")
    model.leave_out(OUR_MODEL, "type")
    model.leave_out_the_rest(OUR_MODEL)
