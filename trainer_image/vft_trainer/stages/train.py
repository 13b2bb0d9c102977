"""One rank of the training gang."""

import contextlib
import logging
import uuid

from vft import layout, runfiles
from vft.runfiles import Result, Tally
from vft.spec.model import Recompute
from vft_trainer.checkpoints.lease import Lease
from vft_trainer.checkpoints.reader import restore_latest
from vft_trainer.checkpoints.writer import CheckpointWriter
from vft_trainer.data.holding import renewing
from vft_trainer.data.samples import load_samples
from vft_trainer.devices import claim_device
from vft_trainer.export.exporter import FullExporter, LoraExporter
from vft_trainer.families import family_of
from vft_trainer.families.base import Tensors
from vft_trainer.models.local import component_folder
from vft_trainer.models.weights import Weights
from vft_trainer.pod import Pod
from vft_trainer.training import network
from vft_trainer.training.batches import Batches
from vft_trainer.training.engine import WEIGHT, Engine, join_gang
from vft_trainer.training.initial import initial_weights
from vft_trainer.training.loop import Loop
from vft_trainer.training.order import Order, hold_out
from vft_trainer.training.recompute import Recomputation
from vft_trainer.training.schedule import Schedule

log = logging.getLogger(__name__)


def run(pod: Pod) -> None:
    device = claim_device(pod)
    spec, family = pod.run.spec, family_of(pod.run.model)
    samples = hold_out(load_samples(pod.output, layout.SAMPLES), spec)
    order = Order(samples.training, spec.train)
    total = order.total_steps
    base = Weights(component_folder(pod, family.denoiser))

    network.capture_nccl_log(pod.scratch / "nccl.log")
    gang = join_gang(device, spec.compute)
    if pod.task.pods > 1:
        pod.network = network.measure(gang, pod.scratch / "nccl.log")
    lease = Lease(pod.output, gang.gather(uuid.uuid4().hex)[0])
    if gang.leads:
        log.info(
            "Training on %d rank(s)%s", gang.size, f"; all-reduce at {pod.network}" if pod.network else ""
        )
        lease.take()

    engine = Engine(family, spec, base, gang)
    automatic: Recompute = "all" if device.type == "cuda" else "none"
    Recomputation(
        family.blocks(engine.denoiser), automatic if spec.train.recompute == "auto" else spec.train.recompute
    )
    resumed = restore_latest(pod, engine, gang)
    if not resumed:
        engine.start_from(initial_weights(pod, spec.train.lora, family, engine.shapes))
    parts = (pod, engine, gang, lease)
    exporter = LoraExporter(*parts) if spec.train.mode == "lora" else FullExporter(*parts, base)
    schedule = Schedule.of(spec.train, total=total, earlier=resumed.horizon if resumed else None)
    checkpoints = CheckpointWriter(
        *parts, exporter, step=resumed.step if resumed else 0, horizon=schedule.horizon
    )
    batches = Batches(pod, order, family, gang)
    loop = Loop(
        pod,
        gang,
        engine,
        batches,
        checkpoints,
        held_out=samples.held_out,
        resumed=resumed,
        schedule=schedule,
        total=total,
    )
    with renewing(pod.run, pod.store(spec.storage.cache)) if gang.leads else contextlib.nullcontext():
        loop.run()

    weights: Tensors = {}
    for name, _, weight in engine.state((WEIGHT,)):
        weights |= exporter.share(name, weight)
    if resumed and resumed.step == total:  # It may have been saved on SIGTERM, without an export.
        exporter.publish(layout.export(total), total, weights)
    exporter.publish(layout.FINAL_EXPORT, total, weights)
    if gang.leads:
        lease.commit(layout.RESULT, _result(pod, loop, total))
        log.info("Exported %s", pod.output.url(layout.FINAL_EXPORT))
    gang.barrier()


def _result(pod: Pod, loop: Loop, step: int) -> Result:
    keys = [entry.key for entry in pod.output.list(layout.TALLIES) if entry.key.endswith(".json")]
    tallies = [runfiles.load(pod.output, key, Tally) for key in keys]
    return Result(
        step=step,
        loss=loop.loss,
        gradient_norm=loop.gradient_norm,
        latents_encoded=sum(tally.latents_encoded for tally in tallies),
        texts_encoded=sum(tally.texts_encoded for tally in tallies),
    )
