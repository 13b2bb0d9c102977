"""Turns what earlier releases stored into today's formats, as it is read. No other module knows of releases.

Commit fd07bce wrote version 1 of every format. Commit 0d2c6c4 wrote version 2 of `run.json` and of the lists
of examples. Stored data is kept whole, and old behaviour is not: a run goes on under today's recipe, and is
told what has been corrected.
"""

import collections
import copy
import hashlib
import heapq
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Json = dict[str, Any]

_WRONGLY_BLAMED = re.compile(
    r"crashed its decoder \((Killed|Terminated|Interrupt|Hangup|exit)|\(MemoryError"
    r"|has a damaged sound track \(|does not match AudioResampler setup"
)
_UNKNOWN_SETTING = re.compile(r"^(spec\.\S+)\n  .* \[type=(?:extra_forbidden|literal_error), ", re.MULTILINE)
_TRAINING_EXAMPLES_MEASURED = 4
_LTX_FAMILIES = {"ltx", "ltx-2"}
_CORRECTED_MASKS = "an example with a loss mask counts as much as one without"
_ODD_EXIF = re.compile(
    r"cannot be decoded \((TypeError: bad operand type for abs|AttributeError: .* no attribute 'encode'"
    r"|error: (required argument is not|\S+ format requires))"
)
"""How both releases failed on a picture that has an orientation and an EXIF tag of the wrong type."""


def run(stored: Json) -> Json:
    """Migrates `run.json` of version 1 or 2.

    Version 2 kept the first release's behaviour for the runs that had begun with it, and for their forks. It
    said so in `rules` and `familyVersion`, whose absence means the same.
    """
    has_first_order = stored.get("rules", {}).get("order", "byBucket") == "byBucket"
    is_of_first_release = has_first_order and "from" not in stored["spec"]["train"]
    corrections = [
        "each example is drawn equally often, in a new order",
        "the held-out loss is measured at fixed noise levels, and does not compare with the earlier ones",
    ]
    defaults = copy.deepcopy(stored["defaults"])
    defaults["data"]["nullInASetInherits"] = True
    if stored["model"]["family"] in _LTX_FAMILIES:
        defaults["train"]["timesteps"]["distribution"] = "stretchedLogitNormal"
    return stored | {
        "model": _pinned_model(stored["model"]),
        "defaults": defaults,
        "history": stored.get("history") or [{"fromStep": 1, "spec": stored["spec"]}],
        "corrections": [
            *(corrections if has_first_order else []),
            *_corrected_shift(stored),
            *_corrected_ltx_recipe(stored),
            *_corrected_rate(stored),
            _CORRECTED_MASKS,
        ],
        "readDifferently": ["windows", "captions"] if is_of_first_release else ["windows"],
    }


def corrections_that_apply(corrections: Iterable[str], *, has_masks: bool) -> list[str]:
    """Narrows down a run's corrections by its examples, which `run.json` does not show."""
    return [correction for correction in corrections if has_masks or correction != _CORRECTED_MASKS]


def _corrected_shift(stored: Json) -> list[str]:
    model = stored["model"]
    if stored["spec"]["train"]["timesteps"].get("shift"):
        return []
    if model["configs"]["pipeline"].get("boundary_ratio") and model["denoiser"] == "transformer":
        return ["the high-noise expert's noise levels have a shift of 12"]
    if not _has_first_recipe(model):
        return []
    if model["family"] == "ltx":
        return ["the noise levels are shifted as LTX-Video's makers shift them"]
    scheduler = model["configs"]["scheduler"]
    if model["family"] == "wan" and (scheduler.get("flow_shift") or scheduler.get("shift") or 3) != 3:
        return ["the noise levels have the shift of the model's scheduler, and not 3"]
    return []


def _corrected_ltx_recipe(stored: Json) -> list[str]:
    model = stored["model"]
    corrections = []
    if model["family"] in _LTX_FAMILIES and stored["spec"]["train"]["timesteps"]["distribution"] != "uniform":
        corrections.append("unless train.timesteps.distribution is set, low noise levels are trained too")
    if model["family"] == "ltx-2":
        corrections.append("the sound has a noise level of its own")
    if (model["family"], model["task"]) == ("ltx-2", "imageToVideo"):
        corrections.append("the first frame attends to the sound at its own timestep, as with the makers")
    if model["configs"]["denoiser"].get("use_keyframes_abs_pos_embedding"):
        corrections.append("the first frame has the keyframe embedding, as with the makers")
    return corrections


def _corrected_rate(stored: Json) -> list[str]:
    """Both releases kept a longer run or fork at the rate to which its first decay had fallen."""
    train = stored["spec"]["train"]
    earlier = (entry["spec"]["train"] for entry in stored.get("history", ()))
    lengths = {(settings.get("steps"), settings.get("epochs")) for settings in (train, *earlier)}
    if len(lengths) == 1 or train["schedule"]["shape"] == "constant" or train["schedule"].get("decaySteps"):
        return []
    return ["the steps that were added after the learning rate's decay get a decay of their own"]


def export_manifest(stored: Json) -> Json:
    """Migrates an export's manifest of version 1."""
    recipe = stored["recipe"] | {
        "hasPlainCaptions": _has_first_recipe(stored["recipe"]),
        "omittedAdjustments": ["modulate_by_own_timesteps", "shift_by_size", "mark_first_frame"],
    }
    if mirror := recipe.get("mirror"):
        recipe["mirror"] = mirror | {"model": _pinned_model(mirror["model"])}
    return stored | {"recipe": recipe}


def samples_manifest(stored: Json) -> Json:
    """Migrates the manifest of a step's samples of version 1, which left out a strength of 1."""
    samples = [sample | {"prompt": {"strength": 1} | sample["prompt"]} for sample in stored["samples"]]
    return stored | {"samples": samples}


def _pinned_model(stored: Json) -> Json:
    return stored | {"hasPlainCaptions": _has_first_recipe(stored)}


def _has_first_recipe(stored: Json) -> bool:
    return bool(stored.get("familyVersion", 1) == 1)


def example_rows(
    read_rows: Callable[[], Iterable[Json]], *, holdout_clips: int, has_first_frame: Callable[[Json], bool]
) -> Iterator[Json]:
    """Migrates a list of examples of version 1, which it reads twice.

    That version did not store which examples are held out, and chose them by a hash of their paths. It kept
    a first frame in the target's own cache entry. `has_first_frame` says whether a row has one.
    """
    paths = [_path(row) for row in read_rows()]
    held_out = set(heapq.nsmallest(holdout_clips, set(paths), key=_holdout_rank))
    places = range(len(paths))
    measured = set({paths[place]: place for place in places if paths[place] in held_out}.values()) or set(
        heapq.nsmallest(_TRAINING_EXAMPLES_MEASURED, places, key=lambda place: _holdout_rank(paths[place]))
    )
    for place, row in enumerate(read_rows()):
        condition = {"role": "firstFrame", "media": row["picture"], "key": row["latent_key"]}
        yield {
            "conditions": [condition] if has_first_frame(row) else [],
            "group": paths[place],
            "weight": 1.0,
            "set": 0,
            "repeats": 1,
            "random_window_of": None,
            "other_captions": [],
            "held_out": paths[place] in held_out,
            "measured": place in measured,
        } | row


def _path(row: Mapping[str, Any]) -> str:
    media = row["media"]
    path = f"{media['key']}/{media['member']}" if media["member"] else media["key"]
    return f"{path}#t={row['start']:.10g}" if row["start"] else str(path)


def _holdout_rank(path: str) -> str:
    return hashlib.sha256(json.dumps(["holdout", path], separators=(",", ":")).encode()).hexdigest()


def draws_an_epoch(buckets: Iterable[object], batch_size: int) -> int:
    """The length of an epoch, which `run.json` of version 1 did not store. Each draw has one of the buckets.

    That release filled up each bucket's last batch, and a run that counts in epochs keeps its length.
    """
    return sum(math.ceil(draws / batch_size) * batch_size for draws in collections.Counter(buckets).values())


def is_wrongly_blamed(reason: str) -> bool:
    """Whether a cached failure may be no fault of its clip's, which is then tried again.

    The first release blamed a clip when its decoder was killed. The second gave up on sound that changes its
    layout or has a partial packet where a seek lands, and on pictures with a malformed EXIF tag.
    """
    return bool(_WRONGLY_BLAMED.search(reason) or _ODD_EXIF.search(reason))


def settings_refused_in(log: str) -> list[str]:
    """The settings for which the supervisor of an earlier release crashed, if that is how its log ends.

    A run keeps its image, and the first two releases let pydantic's error escape.
    """
    return _UNKNOWN_SETTING.findall(log)
