"""One rank of the training gang."""

import contextlib
import logging
import uuid
from collections.abc import Iterator
from functools import partial

import torch

from vft.common.formatting import counted
from vft.protocol.stages import Plan
from vft.runs import history, paths, ranking, record_files
from vft.runs.ownership import refuse_shared_folders
from vft.runs.run_record import Run
from vft.spec.resolved import ResolvedSpec
from vft.store import OpenStore, open_store
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.cache.reader import CacheReader
from vft_trainer.cache.references import renewing_references
from vft_trainer.checkpoints.reader import restore_latest
from vft_trainer.checkpoints.writer import CheckpointWriter
from vft_trainer.data.holdout import beside_the_held_out
from vft_trainer.data.order import Order, order_of
from vft_trainer.engine import network
from vft_trainer.engine.builder import build_engines
from vft_trainer.engine.deepspeed_engine import join_gang
from vft_trainer.engine.engines import Engines
from vft_trainer.engine.fast_paths.selector import FastPathSelector
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.health import Health
from vft_trainer.engine.method import Method
from vft_trainer.export.exporter import FullExporter, LoraExporter
from vft_trainer.families import Family, family_of
from vft_trainer.methods import method_of
from vft_trainer.models.adapter_copies import read_adapters
from vft_trainer.models.base_weights import BaseWeights
from vft_trainer.models.initial_lora import InitialLora
from vft_trainer.models.pipelines import component_class
from vft_trainer.models.single_file import denoiser_weights
from vft_trainer.models.text_encoder import part_of, text_weights
from vft_trainer.outputs.lease import Lease
from vft_trainer.planning.found_card import fit_to_card
from vft_trainer.planning.smaller_gangs import fit_on_nodes
from vft_trainer.runtime.devices import card_of
from vft_trainer.stages.finish import final_result
from vft_trainer.stages.gpu import compiler_cache_of, device_of
from vft_trainer.stages.pod import Pod
from vft_trainer.tracking.publisher import Publisher
from vft_trainer.tracking.recorder import Recorder
from vft_trainer.training.batches import Batches, ReadCaption, tokenizing
from vft_trainer.training.deadlines import Deadlines
from vft_trainer.training.loop import Loop, Paused
from vft_trainer.training.schedule import Schedule
from vft_trainer.training.validation import Validator

log = logging.getLogger(__name__)


def run(pod: Pod) -> Plan | None:
    """Gives a plan only if the run has paused."""
    device = device_of(pod)
    spec = pod.run.spec
    family = family_of(pod.run.model)
    examples = pod.examples(paths.EXAMPLE_LIST)
    order = order_of(examples, pod.run)
    total = order.total_steps

    refuse_shared_folders(pod.output, pod.run)
    laid_out = spec
    if pod.request.pods != spec.compute.nodes:
        with pod.progress.keep_alive():
            laid_out = fit_on_nodes(pod.request.pods, family, spec, pod.request.spec).spec
    gang, lease = _join(pod, laid_out, device)
    health = Health(gang, pod.request.pods)
    health.check(pod.request.floors, pod.progress.network)
    bases = base_weights(pod, family)
    compiler_cache = compiler_cache_of(pod)
    compiler_cache.load()
    selector = FastPathSelector(
        gang.device,
        gang.gather(pod.run.fast_path_timings)[0],
        gang.gather,
        verbose=gang.is_main,
        beat=pod.progress.beat,
    )
    if gang.device.type == "cuda":
        smallest = min(gang.gather(card_of(gang.device)), key=lambda card: card.memory)
        laid_out = fit_to_card(family, laid_out, pod.request.spec.train.zero, smallest)
    method = method_of(family, laid_out.train)
    engines = build_engines(method, laid_out, bases.of_module, gang, selector)

    def report_saved(step: int) -> None:
        pod.progress.count(step, total, "steps", saved=step)

    resumed, earlier = restore_latest(
        pod.run, pod.output, pod.scratch, engines, gang, on_fallback=report_saved
    )
    if not resumed:
        _start_from_initial_loras(engines, pod.store)

    recorder = Recorder(
        gang,
        resumed,
        earlier,
        total=total,
        operations=pod.run.operations,
        started_at=pod.started_at,
        attempts=history.load_attempts(pod.output) if gang.is_main else (),
    )
    recorded = _record_settings(pod, selector, recorder, lease) if gang.is_main else pod.run
    exporter_kind = LoraExporter if spec.train.mode == "lora" else FullExporter
    exporter = exporter_kind(pod.run, family, bases, engines, gang, lease, pod.scratch)
    schedule = Schedule.of(spec.train, total=total, resumed=resumed)
    checkpoints = CheckpointWriter(
        recorded, pod.scratch, engines, gang, lease, exporter, recorder, resumed, schedule.stored_at
    )
    batches = batches_of(pod, family, method, order, gang)
    measured = [example for example in examples if example.measured]
    set_names = [data_set.name for data_set in spec.data.all_sets]
    trained = beside_the_held_out(examples)
    validator = Validator(engines, gang, batches, measured, trained, set_names, family.denoiser.variant)
    deadlines = Deadlines(partial(pod.mailbox.post_pace, pod.worker))
    loop = Loop(
        pod.run,
        gang,
        method,
        engines,
        batches,
        schedule,
        validator,
        checkpoints,
        recorder,
        compiler_cache,
        pod.progress,
        deadlines,
        health,
        pod.request.spec.pause_at_step,
    )
    paused = None
    with deadlines.posting():
        try:
            with _publishing(pod, recorder, lease) if gang.is_main else contextlib.nullcontext():
                loop.run()
                with recorder.pause("saving"):
                    exporter.publish_final(
                        recorder.step, recorder.held_out.loss if recorder.held_out else None
                    )
        except Paused:
            paused = Plan(paused_at=recorder.step)

        if gang.is_main:
            standing = ranking.standing(pod.output, recorder.steps, stopped_early=recorder.stopped_early)
            pod.progress.report(loop.progress_so_far().but(standing=standing), "steps")
        if gang.is_main and not paused:
            log.info("Exported %s", pod.output.url(paths.FINAL_EXPORT))
            if not spec.validation.prompts:
                lease.check()
                lease.commit(paths.RESULT, final_result(pod.output, pod.run))
        with pod.progress.keep_alive():  # Rank 0 may be waiting for a dashboard, and has its own supervisor.
            gang.barrier()
    return paused


def base_weights(pod: Pod, family: Family) -> BaseWeights:
    denoisers = {name: denoiser_weights(family, pod.model.folder(name)) for name in pod.run.model.denoisers}
    is_trained = pod.run.spec.train.text_encoder is not None
    encoder = text_weights(pod.model.folder(paths.TEXT_ENCODER)) if is_trained else None
    with pod.progress.keep_alive():
        return BaseWeights(denoisers, encoder, read_adapters(pod.run.adapters, family, pod.output))


def batches_of(pod: Pod, family: Family, method: Method, order: Order, gang: Gang) -> Batches:
    spec = pod.run.spec
    cache = CacheReader(pod.run, pod.cache, pod.output, pod.shared_scratch / "entries")
    read_caption: ReadCaption = lambda caption: cache.read(caption.key)  # noqa: E731
    if spec.train.text_encoder:
        tokenizer = component_class(family.config.pipeline, "tokenizer").from_pretrained(
            pod.model.folder("tokenizer")
        )
        read_caption = tokenizing(part_of(family), tokenizer, spec.data.text_tokens)
    joined = {role.name for role in method.roles() if role.joined_to}
    keys = CacheKeys(pod.run)
    return Batches(method, spec.train, order, cache, read_caption, keys, joined, gang, pod.run.operations)


def _join(pod: Pod, spec: ResolvedSpec, device: torch.device) -> tuple[Gang, Lease]:
    """Meets the other ranks, measures the network between them, and takes the output's lease."""
    nccl_log = pod.mailbox.nccl_log(pod.worker)
    network.capture_nccl_log(nccl_log)
    gang = join_gang(device, spec.compute)
    pod.progress.network = measured = network.measure(gang, nccl_log) if pod.request.pods > 1 else None
    lease = Lease(pod.output, gang.gather(uuid.uuid4().hex)[0])
    if gang.is_main:
        shared = f", {gang.context.size} to an example" if gang.context.size > 1 else ""
        network_note = f"; all-reduce at {measured}" if measured else ""
        log.info("Training on %s%s%s", counted(gang.size, "rank"), shared, network_note)
        lease.take(pod.shared_scratch / "writer-id")
    return gang, lease


def _start_from_initial_loras(engines: Engines, store_at: OpenStore) -> None:
    for engine in engines.trained.values():
        plan = engine.model.plan
        if (lora := plan.train.lora).initial:
            initial = InitialLora(plan.train, plan.family, store_at)
            engine.start_from(initial.weights(lora, engine.shapes, plan.train.seed))


def _record_settings(pod: Pod, selector: FastPathSelector, recorder: Recorder, lease: Lease) -> Run:
    """Notes in run.json the fast paths, and the spec with which the next steps are taken."""
    current = pod.run.with_fast_paths(selector.chosen, selector.timings)
    if recorder.step < recorder.total:
        current = current.with_spec_used_after(recorder.step)
    if current != pod.run:
        lease.check()
        pod.output.write(paths.RUN, record_files.to_json(current))
    return current


@contextlib.contextmanager
def _publishing(pod: Pod, recorder: Recorder, lease: Lease) -> Iterator[None]:
    """What rank 0 does beside the loop."""
    output = open_store(pod.output.url(), pod.request.spec.storage, patient=False)
    own_lease = Lease(output, lease.writer_id)
    publisher = Publisher(pod.run, recorder, own_lease, pod.scratch, pod.progress.keep_alive)
    with renewing_references(pod.run, pod.cache), publisher:
        yield
