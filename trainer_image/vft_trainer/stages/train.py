"""One rank of the training gang."""

import collections
import logging
import math
import statistics
from functools import partial

from vft import layout, runfiles
from vft.errors import Interrupted, Stale, UserError
from vft.runfiles import Result, Tally
from vft_trainer.checkpoints.reader import restore_latest
from vft_trainer.checkpoints.writer import CheckpointWriter
from vft_trainer.data.samples import load_samples
from vft_trainer.devices import claim_device
from vft_trainer.export.lora import export_lora
from vft_trainer.families import family_of
from vft_trainer.models.local import component_folder
from vft_trainer.pod import Pod
from vft_trainer.training.batches import Batches
from vft_trainer.training.engine import Engine, join_gang
from vft_trainer.training.gang import Gang, stop_on_sigterm
from vft_trainer.training.lora import load_denoiser
from vft_trainer.training.order import Order

log = logging.getLogger(__name__)

_STEPS_IN_THE_MEAN_LOSS = 50


def run(pod: Pod) -> None:
    device = claim_device(pod)
    spec, family = pod.run.spec, family_of(pod.run.model)
    folders = partial(component_folder, pod)
    order = Order(load_samples(pod.output, layout.SAMPLES), spec.train)
    denoiser = load_denoiser(family, folders(family.denoiser), spec.train, device)
    gang = join_gang(device, patience=spec.compute.stall_timeout_seconds)
    engine = Engine(denoiser, family, spec.train, gang)
    batches = Batches(pod, order, family, family.objective(folders), gang)

    step, losses = restore_latest(pod, engine, gang)
    checkpoints = CheckpointWriter(pod, engine, gang, step)
    loss = _train(pod, gang, engine, batches, checkpoints, step, order.total_steps, losses)

    export_lora(pod, engine, gang, order.total_steps)
    if gang.leads:
        _write_result(pod, order.total_steps, loss)
    gang.barrier()


def _train(
    pod: Pod,
    gang: Gang,
    engine: Engine,
    batches: Batches,
    checkpoints: CheckpointWriter,
    step: int,
    total: int,
    losses: list[float],
) -> float:
    """Returns the last mean loss. However the loop is left in good order, its last step is saved."""
    stop = stop_on_sigterm()
    recent = collections.deque(losses, maxlen=_STEPS_IN_THE_MEAN_LOSS)
    ending: Exception | None = None

    def report() -> None:
        loss = statistics.fmean(recent) if recent else None
        pod.report(step, total, unit="steps", saved=checkpoints.committed, loss=loss)

    for batch in batches.after(step):
        stale, stopping, due = gang.any(isinstance(batch, Stale), stop.is_set(), checkpoints.is_due(step))
        if stale or stopping:
            ending = gang.first(batch if isinstance(batch, Stale) else None)
            ending = ending or Interrupted(f"stopped on request, with step {step} saved")
            break
        if due:
            checkpoints.save(step, list(recent))
        assert not isinstance(batch, Stale)
        step += 1
        recent.append(gang.mean(engine.train(step, batch)))
        if not math.isfinite(recent[-1]):
            checkpoints.wait()
            raise UserError(f"the loss is not finite at step {step}; lower train.learningRate")
        report()

    checkpoints.save(step, list(recent))
    checkpoints.wait()
    report()
    if ending:
        raise ending
    return statistics.fmean(recent)


def _write_result(pod: Pod, step: int, loss: float) -> None:
    keys = [entry.key for entry in pod.output.list(layout.TALLIES) if entry.key.endswith(".json")]
    tallies = [runfiles.load(pod.output, key, Tally) for key in keys]
    result = Result(
        step=step,
        loss=loss,
        latents_encoded=sum(tally.latents_encoded for tally in tallies),
        texts_encoded=sum(tally.texts_encoded for tally in tallies),
    )
    pod.output.write(layout.RESULT, runfiles.to_json(result))
