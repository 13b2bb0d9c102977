"""One rank of the training gang."""

import contextlib
import logging
import uuid

from vft import paths, runfiles
from vft.formatting import counted
from vft_trainer.checkpoints.lease import Lease
from vft_trainer.checkpoints.reader import restore_latest
from vft_trainer.checkpoints.writer import CheckpointWriter
from vft_trainer.data.holding import renewing
from vft_trainer.data.samples import load_samples
from vft_trainer.devices import claim_device
from vft_trainer.export.exporter import FullExporter, LoraExporter
from vft_trainer.families import family_of
from vft_trainer.families.base import Tensors
from vft_trainer.fast.compiler_cache import CompilerCache
from vft_trainer.fast.selector import FastPathSelector
from vft_trainer.fast.training import fast_engine
from vft_trainer.models.local import component_folder
from vft_trainer.models.weights import Weights
from vft_trainer.pod import Pod
from vft_trainer.stages.finish import wrap_up
from vft_trainer.tracking.journal import Journal
from vft_trainer.tracking.publisher import Publisher
from vft_trainer.training import network
from vft_trainer.training.batches import Batches
from vft_trainer.training.engine import WEIGHT, join_gang
from vft_trainer.training.initial import initial_weights
from vft_trainer.training.loop import Loop
from vft_trainer.training.order import Order, hold_out
from vft_trainer.training.schedule import Schedule
from vft_trainer.training.validation import Validator

log = logging.getLogger(__name__)


def run(pod: Pod) -> None:
    device = claim_device(pod)
    spec, family = pod.run.spec, family_of(pod.run.model)
    samples = hold_out(load_samples(pod.output, paths.EXAMPLE_LIST), spec)
    order = Order(samples.training, spec.train)
    total = order.total_steps
    base = Weights(component_folder(pod, family.denoiser))

    network.capture_nccl_log(pod.mailbox.nccl_log(pod.worker))
    gang = join_gang(device, spec.compute)
    if pod.request.pods > 1:
        pod.network = network.measure(gang, pod.mailbox.nccl_log(pod.worker))
    lease = Lease(pod.output, gang.gather(uuid.uuid4().hex)[0])
    if gang.leads:
        network_note = f"; all-reduce at {pod.network}" if pod.network else ""
        log.info("Training on %s%s", counted(gang.size, "rank"), network_note)
        lease.take()

    compiler_cache = CompilerCache.of(pod)
    compiler_cache.load()
    selector = FastPathSelector(
        device, gang.gather(pod.run.fast_path_timings)[0], gang.gather, verbose=gang.leads
    )
    engine = fast_engine(family, spec, base, gang, selector)
    if gang.leads and (current := pod.run.with_fast_paths(selector.chosen, selector.timings)) != pod.run:
        lease.check()
        pod.output.write(paths.RUN, runfiles.to_json(current))
    resumed, earlier = restore_latest(pod, engine, gang, total=total)
    if not resumed:
        engine.start_from(initial_weights(pod, spec.train.lora, family, engine.shapes))

    parts, journal = (pod, engine, gang, lease), Journal(pod, gang, resumed, earlier, total)
    exporter = LoraExporter(*parts) if spec.train.mode == "lora" else FullExporter(*parts, base)
    schedule = Schedule.of(spec.train, total=total, earlier=resumed.horizon if resumed else None)
    checkpoints = CheckpointWriter(*parts, exporter, journal, resumed=resumed, horizon=schedule.horizon)
    batches = Batches(pod, order, family, gang)
    with contextlib.ExitStack() as stack:
        if gang.leads:
            stack.enter_context(renewing(pod.run, pod.store(spec.storage.cache)))
            stack.enter_context(Publisher(pod, journal, lease))
        validator = Validator(engine, gang, batches, samples)
        Loop(pod, gang, engine, batches, schedule, validator, checkpoints, journal, compiler_cache).run()
        with journal.pause("saving"):
            weights: Tensors = {}
            for name, _, weight in engine.state((WEIGHT,)):
                weights |= exporter.share(name, weight)
            exporter.publish(
                paths.FINAL_EXPORT, total, weights, journal.held_out.loss if journal.held_out else None
            )

    if gang.leads:
        log.info("Exported %s", pod.output.url(paths.FINAL_EXPORT))
        if not spec.validation.prompts:
            lease.check()
            lease.commit(paths.RESULT, wrap_up(pod.output))
    with pod.waiting():  # Rank 0 may be waiting for a dashboard, and is watched by its own supervisor.
        gang.barrier()
