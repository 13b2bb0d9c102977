"""The checks of a spec that the scan and `vft check` share. They write nothing that stays."""

import contextlib
from dataclasses import dataclass
from functools import partial

from vft.common.errors import UserError
from vft.runs import paths, record_files
from vft.runs.manifests import Recipe
from vft.runs.record_files import Damaged
from vft.runs.run_record import Run
from vft.runs.sweep_record import find_sweep
from vft.spec import Spec
from vft.spec.periodic import Validation
from vft.spec.trigger import validation_with_trigger
from vft.store import Store
from vft.store.base import no_conditional_writes_warning
from vft_trainer.checkpoints.fork import Fork
from vft_trainer.checkpoints.retention import committed_steps
from vft_trainer.families import family_of
from vft_trainer.models.adapter_copies import warn_of_changed_sources
from vft_trainer.models.denoiser import build_empty, trained_shapes
from vft_trainer.models.initial_lora import InitialLora
from vft_trainer.models.lora_contents import contents_of_export, contents_of_recipe
from vft_trainer.outputs.free import refuse_unless_free
from vft_trainer.planning.memory_fit import MemoryFit
from vft_trainer.planning.resolve import resolve_run
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.sampling.checks import check_sampling, check_stacked_exports
from vft_trainer.sampling.prompt_files import pin_prompt_files
from vft_trainer.scanning.survey import defaults_from_footage


@dataclass(frozen=True)
class CheckedRun:
    run: Run
    is_new: bool
    """Whether its output holds no run yet."""
    fit: MemoryFit
    fork: Fork | None


def check_output(output: Store) -> str | None:
    """Raises if it cannot be written, and gives any warning. An impatient store shows a mistake soonest."""
    return None if output.check_writable() else no_conditional_writes_warning(output)


def check_run(spec: Spec, workspace: Workspace) -> CheckedRun:
    """Resolves the run, and raises for any mistake that can be found before its examples are made."""
    open_store = workspace.open_store
    output = open_store(spec.storage.output)
    previous = record_files.find(output, paths.RUN, Run)
    if previous is None:
        _refuse_a_sweeps_output(output)
        refuse_unless_free(output)
    survey = partial(defaults_from_footage, workspace=workspace)
    run, fit = resolve_run(spec, previous, open_store, workspace.scratch, survey)
    run = _with_trigger_in_prompts(run, previous)
    open_store(run.spec.storage.cache).check_writable()
    train = run.spec.train
    _refuse_early_stopping_on_training_clips(run.spec.validation, previous)
    warn_of_changed_sources(run.adapters, open_store)
    family = family_of(run.model)
    if train.lora.initial and not train.parent and not committed_steps(output):
        shapes = trained_shapes(build_empty(family, train))
        for expert in family.experts:
            InitialLora(train, expert, open_store).weights(train.lora, shapes, train.seed)
    run = run.but(stacked_loras=check_sampling(run.spec, family, open_store, run.stacked_loras))
    if run.stacked_loras:
        # A finished run may be given a LoRA that was trained on top of its own export.
        own = contents_of_export(output.url(paths.FINAL_EXPORT), family.experts, open_store)
        sampled = {"the run's export": own or contents_of_recipe(Recipe.of(run))}
        check_stacked_exports(run.spec.validation.rendering, family, open_store, sampled)
    run = run.but(prompt_files=pin_prompt_files(run.spec.validation.prompts or [], open_store))
    fork = Fork.pending(run, open_store)
    return CheckedRun(fork.with_lineage(run) if fork else run, previous is None, fit, fork)


def _refuse_a_sweeps_output(output: Store) -> None:
    with contextlib.suppress(Damaged):  # A file of the user's own may have that name.
        if sweep := find_sweep(output):
            raise UserError(f"{output.url()} holds the sweep {sweep.name}; choose another storage.output")


def _with_trigger_in_prompts(run: Run, previous: Run | None) -> Run:
    """A run that has begun with a mark for which it has no one word may go on, until its prompts change."""
    validation, words = run.spec.validation, Recipe.of(run).words_for_prompts or []
    if previous and len(words) != 1:
        begun_with = previous.spec.validation
        if (begun_with.grid, begun_with.rendering) == (validation.grid, validation.rendering):
            return run
    return run.but(spec=run.spec.but(validation=validation_with_trigger(validation, words)))


def _refuse_early_stopping_on_training_clips(validation: Validation, previous: Run | None) -> None:
    """A run that has begun with it may go on."""
    has_begun_with_it = previous is not None and previous.spec.validation.early_stopping is not None
    if validation.early_stopping and not validation.holdout_clips and not has_begun_with_it:
        raise UserError(
            "validation.earlyStopping needs validation.holdoutClips: the loss on training clips keeps falling"
            " while a model overfits"
        )
