"""One rank of the training gang."""

import contextlib
import logging
import uuid
from collections.abc import Iterator

import torch

from vft import paths, runfiles
from vft.formatting import counted
from vft.stages import Progress
from vft.store import open_store
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.cache.reader import CacheReader
from vft_trainer.cache.references import renewing_references
from vft_trainer.checkpoints.reader import restore_latest
from vft_trainer.checkpoints.writer import CheckpointWriter
from vft_trainer.data.order import Order, order_of
from vft_trainer.engine import network
from vft_trainer.engine.builder import build_engine
from vft_trainer.engine.deepspeed_engine import Engine, join_gang
from vft_trainer.engine.fast_paths.selector import FastPathSelector
from vft_trainer.engine.gang import Gang
from vft_trainer.export.exporter import FullExporter, LoraExporter
from vft_trainer.families import Family, family_of
from vft_trainer.models.weights import Weights
from vft_trainer.outputs.lease import Lease
from vft_trainer.planning.found_card import fit_to_card
from vft_trainer.runtime.devices import card_of
from vft_trainer.stages.finish import final_result
from vft_trainer.stages.gpu import compiler_cache_of, device_of
from vft_trainer.stages.pod import Pod
from vft_trainer.tracking.publisher import Publisher
from vft_trainer.tracking.recorder import Recorder
from vft_trainer.training.batches import Batches
from vft_trainer.training.initial_lora import initial_weights
from vft_trainer.training.loop import Loop
from vft_trainer.training.schedule import Schedule
from vft_trainer.training.validation import Validator

log = logging.getLogger(__name__)


def run(pod: Pod) -> None:
    device = device_of(pod)
    spec = pod.run.spec
    family = family_of(pod.run.model)
    examples = pod.examples(paths.EXAMPLE_LIST)
    order = order_of(examples, spec.train, pod.run.rules)
    total = order.total_steps
    base = Weights(pod.model.folder(pod.run.model.denoiser))

    gang, lease = _join(pod, device)
    compiler_cache = compiler_cache_of(pod)
    compiler_cache.load()
    engine = _engine(pod, family, base, gang, lease)

    def report_saved(step: int) -> None:
        pod.progress.report(Progress(done=step, total=total, saved=step), "steps")

    resumed, earlier = restore_latest(
        pod.run, pod.output, pod.scratch, engine, gang, on_fallback=report_saved
    )
    if not resumed:
        engine.start_from(
            initial_weights(spec.train.lora, family.export, engine.shapes, pod.store, pod.scratch)
        )

    recorder = Recorder(
        gang, resumed, earlier, total=total, operations=pod.run.operations, started_at=pod.started_at
    )
    exporting = (pod.run, family.export, engine, gang, lease, pod.scratch)
    exporter = LoraExporter(*exporting) if spec.train.mode == "lora" else FullExporter(*exporting, base)
    schedule = Schedule.of(spec.train, total=total, earlier=resumed.horizon if resumed else None)
    checkpoints = CheckpointWriter(
        spec, pod.scratch, engine, gang, lease, exporter, recorder, resumed, schedule.horizon
    )
    batches = batches_of(pod, family, order, gang)
    measured = [example for example in examples if example.measured]
    set_names = [each.name for each in spec.data.all_sets]
    validator = Validator(spec.validation, engine, gang, batches, measured, set_names)
    with _publishing(pod, recorder, lease) if gang.is_main else contextlib.nullcontext():
        Loop(
            gang, engine, batches, schedule, validator, checkpoints, recorder, compiler_cache, pod.progress
        ).run()
        with recorder.pause("saving"):
            exporter.publish_final(total, recorder.held_out.loss if recorder.held_out else None)

    if gang.is_main:
        log.info("Exported %s", pod.output.url(paths.FINAL_EXPORT))
        if not spec.validation.prompts:
            lease.check()
            lease.commit(paths.RESULT, final_result(pod.output))
    with pod.progress.keep_alive():  # Rank 0 may be waiting for a dashboard, and has its own supervisor.
        gang.barrier()


def batches_of(pod: Pod, family: Family, order: Order, gang: Gang) -> Batches:
    cache = CacheReader(pod.run, pod.cache, pod.output, pod.shared_scratch / "entries")
    empty_prompt_key = CacheKeys(pod.run).text("")
    train = pod.run.spec.train
    return Batches(train, order, cache, family.task, family.noise, gang, empty_prompt_key, pod.run.operations)


def _join(pod: Pod, device: torch.device) -> tuple[Gang, Lease]:
    """Meets the other ranks, measures the network between them, and takes the output's lease."""
    nccl_log = pod.mailbox.nccl_log(pod.worker)
    network.capture_nccl_log(nccl_log)
    gang = join_gang(device, pod.run.spec.compute)
    pod.progress.network = measured = network.measure(gang, nccl_log) if pod.request.pods > 1 else None
    lease = Lease(pod.output, gang.gather(uuid.uuid4().hex)[0])
    if gang.is_main:
        shared = f", {gang.context.size} to an example" if gang.context.size > 1 else ""
        network_note = f"; all-reduce at {measured}" if measured else ""
        log.info("Training on %s%s%s", counted(gang.size, "rank"), shared, network_note)
        lease.take()
    return gang, lease


def _engine(pod: Pod, family: Family, base: Weights, gang: Gang, lease: Lease) -> Engine:
    """Builds the engine, and records its fast paths in run.json."""
    timings = gang.gather(pod.run.fast_path_timings)[0]
    selector = FastPathSelector(gang.device, timings, gang.gather, verbose=gang.is_main)
    spec = pod.run.spec
    if gang.device.type == "cuda":
        smallest = min(gang.gather(card_of(gang.device)), key=lambda card: card.memory)
        spec = fit_to_card(family, spec, pod.request.spec.train.zero, smallest)
    engine = build_engine(family, spec, base, gang, selector)
    if gang.is_main and (current := pod.run.with_fast_paths(selector.chosen, selector.timings)) != pod.run:
        lease.check()
        pod.output.write(paths.RUN, runfiles.to_json(current))
    return engine


@contextlib.contextmanager
def _publishing(pod: Pod, recorder: Recorder, lease: Lease) -> Iterator[None]:
    """What rank 0 does beside the loop."""
    output = open_store(pod.output.url(), pod.request.spec.storage, patient=False)
    publisher = Publisher(pod.run, recorder, lease.writer_id, output, pod.scratch, pod.progress.keep_alive)
    with renewing_references(pod.run, pod.cache), publisher:
        yield
