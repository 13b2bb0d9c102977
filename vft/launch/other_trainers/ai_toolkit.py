"""ai-toolkit's job file. Checked against its `toolkit/config_modules.py` at commit 27a03a91."""

from pathlib import Path
from typing import Any

from vft.common.errors import UserError
from vft.launch.other_trainers.ai_toolkit_samples import set_samples
from vft.launch.other_trainers.conversion import (
    NOT_NEEDED,
    ONLY_LORA,
    OUR_FRAME_RATE,
    OUR_MODEL,
    OUR_OUTPUT,
    Conversion,
    with_controls,
)
from vft.launch.other_trainers.table import COUNT, COUNTS, INTEGER, NUMBER, SWITCH, TEXT, TEXTS, Table

_TRAINERS = {"sd_trainer", "diffusion_trainer", "ui_trainer"}
_OPTIMIZERS = {"adamw": "adamw", "adamw8bit": "adamw8bit", "adamw8": "adamw8bit", "prodigy": "prodigy"}
_NUMBERED_CONTROLS = ("control_path_1", "control_path_2", "control_path_3")
_LEAST_RATE_OF_PRODIGY = 0.1
"""ai-toolkit replaces a lower one by 1."""
_USUAL_RANK, _USUAL_RATE, _USUAL_STEPS, _USUAL_RESOLUTION = 4, 1e-6, 1000, 512
"""ai-toolkit's own defaults."""


def convert(top: Table, trigger: str | None) -> Conversion:
    config = top.table("config")
    trainers = [process for process in config.tables("process") if process.get("type", TEXT) in _TRAINERS]
    if not trainers:
        raise UserError(f"{top.file} has no process that fine-tunes: {', '.join(sorted(_TRAINERS))}")
    process = trainers[0]
    for other in config.tables("process"):
        if other is not process:
            other.leave_out_all("a job is made of the first process that fine-tunes")
    process.name = ""  # Its settings are named as the comments in such files name them.
    top.get("job", TEXT)
    job = Conversion("ai-toolkit", [top], reads_subfolders=True)
    name = config.get("name", TEXT) or ""
    if trigger:
        process.leave_out("--trigger takes its place", "trigger_word")
    trigger = trigger or _trigger_word(process, name)
    job.set("data.triggerWord", trigger)
    for dataset in process.tables("datasets"):
        _add_dataset(job, dataset, process.table("train"), name)
    _set_network(job, process)
    _set_training(job, process.table("train"))
    _set_model(job, process.table("model"))
    if process.table("train").get("disable_sampling", SWITCH):
        process.leave_out("train.disable_sampling turns it off", "sample")
    else:
        set_samples(job, process.table("sample"), {"[name]": name, "[trigger]": trigger or ""})
    save = process.table("save")
    job.set("checkpoints.everySteps", save.get("save_every", INTEGER) or None)
    if (kept := save.get("max_step_saves_to_keep", INTEGER)) and kept > 0:
        job.set("exports.keepLast", kept)
    else:
        save.leave_out("exports.keepLast needs a number above 0", "max_step_saves_to_keep")
    save.leave_out("vft publish uploads an export", "push_to_hub", "hf_repo_id", "hf_private")
    config.leave_out(OUR_OUTPUT, "name")
    process.leave_out(OUR_OUTPUT, "training_folder")
    process.leave_out(NOT_NEEDED, "device", "performance_log_every", "sqlite_db_path")
    return job


def _trigger_word(table: Table, name: str) -> str | None:
    word = (table.get("trigger_word", TEXT) or "").replace("[name]", name).strip()
    if "${" in word:
        raise table.error("trigger_word", "comes from the environment; write the word itself")
    return word or None


def _add_dataset(job: Conversion, dataset: Table, train: Table, name: str) -> None:
    key = "dataset_path" if dataset.get("dataset_path", TEXT) else "folder_path"
    if not (written := dataset.get(key, TEXT)):
        raise dataset.error(key, "is missing")
    source = dataset.located(key, written.replace("[name]", name))
    repeats = dataset.get("num_repeats", COUNT)
    settings: dict[str, Any] = {
        "source": source,
        "layout": None if source.lower().endswith(".json") else "sidecars",
        "repeats": None if repeats == 1 else repeats,
        "triggerWord": _trigger_word(dataset, name),
        "captionDropout": dataset.get("caption_dropout_rate", NUMBER) or None,
        "mirror": dataset.get("flip_x", SWITCH) or None,
        "maskFolder": _mask_folder(job, dataset),
    }
    weight = dataset.get("loss_multiplier", NUMBER)
    if dataset.get("is_reg", SWITCH):
        settings["triggerWord"] = ""
        if (factor := train.get("reg_weight", NUMBER)) is not None:
            weight = factor if weight is None else weight * factor
        job.notes.append(
            "ai-toolkit gives every second step to the regularisation sets. Here they are drawn like any"
            " other set: vft check shows each set's share, and repeats changes it."
        )
    settings["lossWeight"] = None if weight == 1 else weight
    controls = _controls(dataset)
    default = dataset.get("default_caption", TEXT)
    # A clip without a caption is trained on there. But an empty caption must not let in what is no clip.
    has_other_pictures = controls or Path(source, "_controls").is_dir()
    if job.reads_captions(dataset, "caption_ext") and not has_other_pictures:
        settings["fallbackCaption"] = default or ""
    elif default:
        dataset.leave_out("a clip without a caption file is rejected in this set", "default_caption")
    settings = with_controls(settings, controls, dataset, "control_path", *_NUMBERED_CONTROLS)
    frames = dataset.get("num_frames", COUNT) or 1
    if frames > 1:
        settings["windows"] = "random"
        if dataset.get("shrink_video_to_frames", SWITCH) is not False:
            job.notes.append(
                "ai-toolkit spreads num_frames over the whole of a video, which changes its speed. Here a"
                " video keeps its speed, and each epoch takes another window of it."
            )
    if dataset.is_list("resolution"):
        sides = dataset.get("resolution", COUNTS) or []
    else:
        sides = [dataset.get("resolution", COUNT) or _USUAL_RESOLUTION]
    # With `auto_frame_count` each video has its own length, so a look at the footage chooses them.
    lengths = None if dataset.get("auto_frame_count", SWITCH) else [frames]
    job.add_sets(settings, [{"resolutions": [side], "frames": lengths} for side in dict.fromkeys(sides)])
    dataset.leave_out(OUR_FRAME_RATE, "fps")
    dataset.leave_out("model.task says whether a first frame is given, for all sets", "do_i2v")
    dataset.leave_out(NOT_NEEDED, "cache_latents", "cache_latents_to_disk", "cache_text_embeddings")


def _controls(dataset: Table) -> list[str]:
    if numbered := list(filter(None, map(dataset.path, _NUMBERED_CONTROLS))):
        return numbered
    if dataset.is_list("control_path"):
        return [dataset.located("control_path", path) for path in dataset.get("control_path", TEXTS) or ()]
    return list(filter(None, [dataset.path("control_path")]))


def _mask_folder(job: Conversion, dataset: Table) -> str | None:
    if not (folder := dataset.path("mask_path")):
        return None
    if dataset.get("invert_mask", SWITCH):
        reason = "white counts in a folder of masks, so list yours in a table's column inverted_mask"
        dataset.leave_out(reason, "mask_path", "invert_mask")
        return None
    floor = dataset.get("mask_min_value", NUMBER) or 0
    if job.settings.setdefault("train.maskFloor", floor) != floor:
        dataset.leave_out("all sets share one train.maskFloor", "mask_min_value")
    return folder


def _set_network(job: Conversion, process: Table) -> None:
    if not process.has("network"):
        job.set("train.mode", "full")
        return
    network = process.table("network")
    if (network.get("type", TEXT) or "lora").lower() != "lora":
        network.leave_out_all(ONLY_LORA)
        return
    rank = network.get("rank", COUNT) or network.get("linear", COUNT) or _USUAL_RANK
    job.set("train.lora.rank", rank)
    job.set("train.lora.dropout", network.get("dropout", NUMBER))
    job.set("train.lora.initial", network.path("pretrained_lora_path"))
    for key in ("alpha", "linear_alpha"):
        if network.get(key, NUMBER) != rank:
            network.leave_out(
                "ai-toolkit trains a transformer with alpha equal to the rank, as this job does", key
            )


def _set_training(job: Conversion, train: Table) -> None:
    job.set("train.steps", train.get("steps", COUNT) or _USUAL_STEPS)
    if name := _OPTIMIZERS.get((train.get("optimizer", TEXT) or "adamw").lower()):
        job.set_optimizer(name, train.table("optimizer_params"))
        rate = train.get("lr", NUMBER) or _USUAL_RATE
        job.set("train.learningRate", 1 if name == "prodigy" and rate < _LEAST_RATE_OF_PRODIGY else rate)
    else:
        reason = "there is no such optimizer here, so the job has AdamW at its usual rate"
        train.leave_out(reason, "optimizer", "optimizer_params", "lr")
    job.set_schedule(train)
    job.set("train.optimizer.maxGradNorm", train.get("max_grad_norm", NUMBER))
    job.set("train.offsetNoise", train.get("noise_offset", NUMBER) or None)
    job.set_batch(train.get("batch_size", COUNT), train.get("gradient_accumulation", COUNT))
    if (train.get("gradient_accumulation_steps", INTEGER) or 1) != 1:
        reason = "a step here is a whole batch, so set train.globalBatchSize and divide train.steps"
        train.leave_out(reason, "gradient_accumulation_steps")
    if (ema := train.table("ema_config")).get("use_ema", SWITCH):
        job.set("train.ema", {"decay": ema.get("ema_decay", NUMBER) or 0.999})
    if train.get("diff_output_preservation", SWITCH):
        if class_word := train.get("diff_output_preservation_class", TEXT):
            job.set("train.preservation.classWord", class_word)
            job.set("train.preservation.weight", train.get("diff_output_preservation_multiplier", NUMBER))
        else:
            train.leave_out("train.preservation needs a class word", "diff_output_preservation")
    if train.get("train_text_encoder", SWITCH):
        train.leave_out("set train.textEncoder, if the model's family allows it", "train_text_encoder")
    if train.get("train_unet", SWITCH) is False:
        train.leave_out("the denoiser is always trained", "train_unet")
    train.leave_out("noise levels are drawn as the model's makers do", "noise_scheduler", "timestep_type")
    train.leave_out(NOT_NEEDED, "gradient_checkpointing", "cache_text_embeddings")
    train.leave_out(OUR_MODEL, "dtype")


def _set_model(job: Conversion, model: Table) -> None:
    if (model.get("arch", TEXT) or "").startswith("wan22_14b"):
        options = model.table("model_kwargs")
        high, low = (options.get(f"train_{level}_noise", SWITCH) is not False for level in ("high", "low"))
        job.set("model.expert", "both" if high == low else "highNoise" if high else "lowNoise")
    if model.get("quantize", SWITCH):
        if "train.mode" not in job.settings:
            job.set("train.basePrecision", "fp8")
        else:
            model.leave_out("weights that are trained cannot be quantized", "quantize")
        if (model.get("qtype", TEXT) or "qfloat8") not in {"qfloat8", "float8"}:
            model.leave_out("train.basePrecision is fp8 or int8", "qtype")
    model.leave_out("list it in model.adapters, with trainingOnly: true", "assistant_lora_path")
    model.leave_out(NOT_NEEDED, "low_vram", "layer_offloading")
    model.leave_out(OUR_MODEL, "arch", "name_or_path", "quantize_te", "qtype_te")
