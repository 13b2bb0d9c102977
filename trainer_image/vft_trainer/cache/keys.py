"""Cache keys. They cover all that decides an entry's tensors, and a CPU can work each one out."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from vft.runs import cache, scores
from vft.runs.cache_scheme import FIRST_FRAME
from vft.runs.pinned_model import PinnedFiles
from vft.runs.run_record import Run
from vft.spec import Bucket
from vft.spec.resolved_data import Data, DataSet
from vft.spec.trigger import trigger_words
from vft.store import absolute
from vft_trainer.data.example import NO_CONDITIONS, Caption, Condition, Example, Target
from vft_trainer.data.source import media_root
from vft_trainer.decoding import analysis
from vft_trainer.decoding.crop import Crop
from vft_trainer.decoding.media import Media
from vft_trainer.runtime.hashing import short_digest


class CacheKeys:
    def __init__(self, run: Run) -> None:
        self._data = run.spec.data
        self._scheme = scheme = run.scheme()
        self._train = run.spec.train
        self._methods = run.spec.train.methods
        self._trigger_words = trigger_words(run.spec.data)
        self._empty = self.caption("")
        self.scans = [scans_folder(data_set) for data_set in self._data.all_sets]
        self.receipt = f"{self.scans[0]}/{cache.RECEIPTS}/{short_digest(scheme.latents, scheme.texts)}.json"
        self.references = f"{cache.LISTS}/{short_digest(absolute(run.spec.storage.output))}.json"

    def target(self, media: Media, start: float, bucket: Bucket, crop: Crop | None = None) -> Target:
        key = self._latent(self._scheme.latents, [media], start, bucket, *_cropped(crop))
        return Target(media, start, bucket, key, crop)

    def conditions(self, target: Target, listed: Mapping[str, Condition]) -> Mapping[str, Condition]:
        """The conditions that have an entry, with their keys: those that are listed, or from the target."""
        schemes = self._scheme.conditions
        present = {
            role: listed.get(role) or Condition(None, "")
            for role, scheme in schemes.items()
            if role in listed or scheme.is_from_target
        }
        conditions = {}
        for role, condition in present.items():
            first = schemes[role].joined_to or role
            joined = {
                name: condition
                for name, condition in present.items()
                if first in {name, schemes[name].joined_to}
            }
            is_timed = any(
                schemes[name].is_video or not condition.media for name, condition in joined.items()
            )
            sources = [condition.media or target.media for condition in joined.values()]
            details: list[object] = [condition.size] if condition.size else []
            if len(joined) > 1:
                details.append({name: bool(condition.media) for name, condition in joined.items()})
            details += _cropped(target.crop) if is_timed else []
            details += (way for condition in joined.values() for way in condition.reading)
            start = target.start if is_timed else None
            key = self._latent(schemes[first].encoder, sources, start, target.bucket, *details)
            conditions[role] = replace(condition, key=key)
        return conditions or NO_CONDITIONS

    def in_bucket(self, example: Example, bucket: Bucket) -> Example:
        """The example in this bucket, with an entry for its target and one for each of its conditions."""
        target = self.target(example.target.media, example.target.start, bucket, example.target.crop)
        conditions = self.conditions(target, example.conditions)
        return replace(
            example, target=target, conditions={role: conditions[role] for role in example.conditions}
        )

    def combined(self, example: Example) -> Example | None:
        """The example with the key of a combined entry, which holds its target and its first frame."""
        target = example.target
        if target.crop or not (
            self._scheme.combined and (first_frame := example.conditions.get(FIRST_FRAME))
        ):
            return None
        sources = [media for media in (target.media, first_frame.media) if media]
        key = self._latent(self._scheme.combined, sources, target.start, target.bucket)
        conditions = {**example.conditions, FIRST_FRAME: replace(first_frame, key=key)}
        return replace(example, target=replace(target, key=key), conditions=conditions)

    def failure(self, latent_key: str) -> str:
        """The key of an entry's EncodeFailure. It has the time limit, so a higher one gives another try."""
        return f"{latent_key.removesuffix('.safetensors')}.setback-{self._data.decode_timeout_seconds}s.json"

    def caption(self, text: str, conditions: Mapping[str, Condition] = NO_CONDITIONS) -> Caption:
        """With its key, which covers those of the conditions that the text encoder is shown."""
        shown = (conditions[role].key for role in self._scheme.roles_in_texts if role in conditions)
        return Caption(text, f"{cache.TEXTS}/{self._scheme.texts}/{short_digest(text, *shown)}.safetensors")

    def captions(self, example: Example) -> Iterator[Caption]:
        """The captions that training reads from the cache. A dropped one is the empty prompt, not zeros."""
        if not self._train.text_encoder:
            # A caption that is still to be generated has no key.
            drawn = [caption for caption in example.captions if caption.key]
            if self._train.caption_dropout:
                drawn.append(
                    self.caption("", example.conditions) if self._scheme.roles_in_texts else self._empty
                )
            for caption in drawn:
                yield caption
                yield from self.beside(caption, example).values()

    def beside(self, caption: Caption, example: Example) -> dict[str, Caption]:
        """The further captions that the run's method needs when this one is drawn, by their names."""
        return {
            name: self.caption(text, example.conditions)
            for method in self._methods
            for name, text in method.other_captions(caption.text, self._trigger_words).items()
        }

    def by_text_key(self, examples: Iterable[Example]) -> dict[str, Example]:
        """For each such caption, an example that has it."""
        return {caption.key: example for example in examples for caption in self.captions(example)}

    def _latent(
        self, encoder: str, sources: list[Media], start: float | None, bucket: Bucket, *details: object
    ) -> str:
        """`start` is None for a file that gives one frame, whatever its target's window."""
        timing = (
            None if start is None else (float(start), float(self._data.fps) if bucket.frames > 1 else None)
        )
        shape = f"{bucket}-tiled" if bucket in self._scheme.tiled_buckets else bucket
        name = short_digest(list(map(_content, sources)), timing, *details)
        return f"{cache.LATENTS}/{encoder}/{shape}/{name}.safetensors"


def scans_folder(data: DataSet) -> str:
    """Where scans remember what they found out about a set's files."""
    return f"{cache.SCANS}/{short_digest(absolute(media_root(data)))}"


def analysis_key(media: Media, fps: float) -> str:
    """A frame folder has the rate that it is read at."""
    name = short_digest(analysis.VERSION, _content(media), fps if media.is_folder else None)
    return f"{cache.ANALYSES}/{name}.npz"


def generated_caption_key(captioner: PinnedFiles | None, data: Data, target: Target) -> str:
    """It covers all that the captioner is shown and asked."""
    settings = data.captioner
    assert settings
    assert captioner
    folder = short_digest(captioner.fingerprint, settings.prompt, settings.frames, settings.max_tokens)
    return f"{cache.CAPTIONS}/{folder}/{short_digest(_content(target.media), _window(target, data.fps))}.json"


def scoring_key(target: Target, fps: float, feature_model: PinnedFiles | None = None) -> str:
    """The key of what scoring keeps of a window: its sketch, or else this model's features of it."""
    model = feature_model and feature_model.fingerprint
    name = short_digest("scoring", scores.VERSION, model, _content(target.media), _window(target, fps))
    return f"{cache.ANALYSES}/{name}.npz"


def _window(target: Target, fps: float) -> tuple[object, ...]:
    return float(target.start), float(fps), target.bucket.shape, *_cropped(target.crop)


def _cropped(crop: Crop | None) -> list[object]:
    return [str(crop)] if crop else []


def _content(media: Media) -> tuple[object, ...]:
    """A corrected decoder gives new keys only to the files that it reads differently."""
    return (media.identity, media.offset, media.revision)[: 3 if media.revision > 1 else 2]
