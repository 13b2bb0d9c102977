"""Cache keys. They cover all that decides an entry's tensors, and a CPU can work each one out."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from vft import cache
from vft.runfiles import FIRST_FRAME, Run
from vft.spec import Bucket
from vft.spec.resolved_data import DataSet
from vft.store import absolute
from vft_trainer.data.example import NO_CONDITIONS, Condition, Example, Target
from vft_trainer.data.source import media_root
from vft_trainer.decoding.media import Media
from vft_trainer.runtime.hashing import short_digest


class CacheKeys:
    def __init__(self, run: Run) -> None:
        self._data = run.spec.data
        self._scheme = scheme = run.scheme()
        self._drops_captions = run.spec.train.caption_dropout > 0
        self.scans = [scans_folder(each) for each in self._data.all_sets]
        self.receipt = f"{self.scans[0]}/{cache.RECEIPTS}/{short_digest(scheme.latents, scheme.texts)}.json"
        self.references = f"{cache.LISTS}/{short_digest(absolute(run.spec.storage.output))}.json"

    def target(self, media: Media, start: float, bucket: Bucket) -> Target:
        return Target(media, start, bucket, self._latent(self._scheme.latents, [media], start, bucket))

    def conditions(self, target: Target, listed: Mapping[str, Media | None]) -> Mapping[str, Condition]:
        """The conditions that have an entry: those whose files are listed, and those from the target."""
        conditions = {}
        for role, scheme in self._scheme.conditions.items():
            media = listed.get(role)
            if media or scheme.is_from_target:
                start = None if media and not scheme.is_video else target.start
                key = self._latent(scheme.encoder, [media or target.media], start, target.bucket)
                conditions[role] = Condition(media, key)
        return conditions or NO_CONDITIONS

    def in_bucket(self, example: Example, bucket: Bucket) -> Example:
        """The example moved to another bucket."""
        target = self.target(example.target.media, example.target.start, bucket)
        conditions = self.conditions(target, {role: each.media for role, each in example.conditions.items()})
        moved = replace(example, target=target, conditions=conditions)
        return (example.conditions_in(example.target.key) and self.combined(moved)) or moved

    def combined(self, example: Example) -> Example | None:
        """The example under the one key that release 0.1.0 had for its target and its first frame."""
        target = example.target
        if not (self._scheme.combined and (first_frame := example.conditions.get(FIRST_FRAME))):
            return None
        sources = [media for media in (target.media, first_frame.media) if media]
        key = self._latent(self._scheme.combined, sources, target.start, target.bucket)
        conditions = {**example.conditions, FIRST_FRAME: replace(first_frame, key=key)}
        return replace(example, target=replace(target, key=key), conditions=conditions)

    def failure(self, latent_key: str) -> str:
        """The key of an entry's EncodeFailure. It has the time limit, so a higher one gives another try."""
        return f"{latent_key.removesuffix('.safetensors')}.setback-{self._data.decode_timeout_seconds}s.json"

    def text(self, caption: str) -> str:
        return f"{cache.TEXTS}/{self._scheme.texts}/{short_digest(caption)}.safetensors"

    def captions(self, examples: Iterable[Example]) -> dict[str, str]:
        """The captions that training will read, by key. A dropped caption is the empty prompt, not zeros."""
        captions = {each.key: each.text for example in examples for each in example.captions}
        if self._drops_captions:
            captions[self.text("")] = ""
        return captions

    def _latent(self, encoder: str, sources: list[Media], start: float | None, bucket: Bucket) -> str:
        """`start` is None for a file that gives one frame, whatever its target's window."""
        timing = (
            None if start is None else (float(start), float(self._data.fps) if bucket.frames > 1 else None)
        )
        shape = f"{bucket}-tiled" if bucket in self._scheme.tiled_buckets else bucket
        name = short_digest(list(map(_content, sources)), timing)
        return f"{cache.LATENTS}/{encoder}/{shape}/{name}.safetensors"


def scans_folder(data: DataSet) -> str:
    """Where scans remember what they found out about a set's files."""
    return f"{cache.SCANS}/{short_digest(absolute(media_root(data)))}"


def _content(media: Media) -> tuple[object, ...]:
    """A corrected decoder gives new keys only to the files that it reads differently."""
    return (media.identity, media.offset, media.revision)[: 3 if media.revision > 1 else 2]
