"""Copies a parent's checkpoint into its fork, which from then on needs nothing of the parent's."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

from vft.common.errors import Stale, UserError
from vft.runs import paths, record_files
from vft.runs.manifests import CheckpointManifest
from vft.runs.run_record import Ancestor, Run, load_run
from vft.store import Missing, OpenStore, Store
from vft_trainer.checkpoints.retention import committed_steps, manifest_key
from vft_trainer.data.example import Example
from vft_trainer.data.parent_split import ParentSplit
from vft_trainer.outputs.example_list import load_examples

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fork:
    """A fork that has yet to be made."""

    parent: Run
    source: Store
    checkpoint: CheckpointManifest
    """The parent's checkpoint, as the fork is to have it."""
    split: ParentSplit
    contents: int
    """A hash of the parent's examples."""

    @classmethod
    def pending(cls, run: Run, open_store: OpenStore) -> "Fork | None":
        origin = run.spec.train.parent
        made = [paths.PARENT_SPLIT, paths.EXAMPLE_LIST]
        if not origin or open_store(run.spec.storage.output).present(made):
            return None
        source = open_store(origin.run)
        parent = load_run(source)
        checkpoint = _checkpoint(source, origin.step).but(scheduled=False, held_out_loss=None, run_id=run.id)
        own, used = run.spec.train, parent.history_up_to(checkpoint.step)
        if used and (own.learning_rate, own.schedule) != (
            used[-1].spec.train.learning_rate,
            used[-1].spec.train.schedule,
        ):
            checkpoint = checkpoint.but(horizon=None)  # The fork's decay starts at its own rate.
        # A migrated parent may lack its scheme, and the fork's has the same roles.
        examples = load_examples(source, paths.EXAMPLE_LIST, parent.but(cache_scheme=run.cache_scheme))
        inherited = record_files.find(source, paths.PARENT_SPLIT, ParentSplit)
        split = ParentSplit.of(examples, parent.spec.data.fps, inherited)
        return cls(parent, source, checkpoint, split, sum(map(Example.content_hash, examples)))

    def has_the_parents_examples(self, examples: Iterable[Example]) -> bool:
        return sum(map(Example.content_hash, examples)) == self.contents

    def with_lineage(self, run: Run) -> Run:
        step = self.checkpoint.step
        parent = Ancestor(id=self.parent.id, output=self.source.url(), step=step, relation="fork")
        return run.but(lineage=[*self.parent.lineage, parent], history=self.parent.history_up_to(step))

    def make(self, output: Store) -> None:
        """The split comes last, and says that the copy is whole."""
        manifest = self.checkpoint
        folder = paths.checkpoint(manifest.step)
        log.info("Copying %s", self.source.url(folder))
        try:
            for file in (*manifest.files, manifest.metrics):
                output.copy_from(self.source, f"{folder}/{file.path}")
        except Missing as error:
            raise Stale(f"the parent's checkpoint was pruned while it was copied: {error}") from error
        output.write(manifest_key(manifest.step), record_files.to_json(manifest))
        output.write(paths.PARENT_SPLIT, self.split.model_dump_json().encode())


def _checkpoint(source: Store, wanted: int | None) -> CheckpointManifest:
    steps = committed_steps(source)
    if not steps:
        raise UserError(f"train.from.run is {source.url()}, which has no checkpoint")
    if wanted and wanted not in steps:
        raise UserError(
            f"train.from.step is {wanted}, and {source.url()} has checkpoints only of"
            f" {', '.join(map(str, steps))}"
        )
    manifest = record_files.load(source, manifest_key(wanted or steps[-1]), CheckpointManifest)
    folder = paths.checkpoint(manifest.step)
    for file in (*manifest.files, manifest.metrics):
        if source.stat(f"{folder}/{file.path}").size != file.size:
            raise file.mismatch(source, folder)
    return manifest
