"""TensorBoard and Weights & Biases. Each is fed from the run's own files, so a restart leaves no gap."""

import io
import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Protocol

import av
from PIL import Image

from vft.common.formatting import redacted
from vft.runs import paths, record_files
from vft.runs.history import StepMetrics
from vft.runs.manifests import SamplesManifest
from vft.runs.run_record import Run
from vft.runs.verdict import RunVerdict, load_verdict
from vft.store import Store

log = logging.getLogger(__name__)

_SECONDS_TO_CONNECT = 30


class _Board(Protocol):
    has_step: int
    has_samples: int
    """The last step whose metrics it has been given, and the last whose samples it had when it was opened."""
    takes_full_size: bool
    """Whether it is given the samples' full files, and not their previews."""

    def add_step(self, metrics: StepMetrics) -> None: ...
    def add_sample(self, step: int, name: str, caption: str, file: Path) -> None: ...
    def add_scores(self, step: int, scores: Mapping[str, float]) -> None: ...
    def add_verdict(self, verdict: RunVerdict) -> None: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...


class Dashboards:
    """The dashboards that the spec asks for. One that fails gets a warning, and another try next time."""

    def __init__(self, run: Run, output: Store, scratch: Path) -> None:
        self._output = output
        self._scratch = scratch
        tracking = run.spec.tracking
        self._openers: dict[str, Callable[[Path], _Board]] = {}
        self._boards: dict[str, _Board] = {}
        self._given: set[tuple[object, ...]] = set()
        """What each board has been given. Several pods finish their steps and their scores in any order."""
        if tracking.tensorboard:
            self._openers["TensorBoard"] = partial(_TensorBoard, output)
        if tracking.wandb:
            self._openers["Weights & Biases"] = partial(_Wandb, run, output)

    def update(self, steps: list[StepMetrics]) -> None:
        for name in self._openers:
            _or_warn(name, partial(self._update, name, steps))

    def close(self) -> None:
        for name, board in self._boards.items():
            _or_warn(name, board.close)

    def _update(self, name: str, steps: list[StepMetrics]) -> None:
        if name not in self._boards:
            self._boards[name] = self._openers[name](Path(tempfile.mkdtemp(dir=self._scratch)))
        board = self._boards[name]
        for metrics in steps:
            if metrics.step > board.has_step:
                board.add_step(metrics)
                board.has_step = metrics.step
        for step in record_files.committed(self._output, paths.SAMPLES):
            if step > board.has_samples and (name, step) not in self._given:
                self._add_samples(board, step)
                self._given.add((name, step))
        if (verdict := load_verdict(self._output)) and verdict.candidates:
            self._add_verdict(name, verdict)
        board.flush()

    def _add_verdict(self, name: str, verdict: RunVerdict) -> None:
        board = self._boards[name]
        for candidate in filter(None, [verdict.base, *verdict.candidates]):
            suffix = "" if candidate.strength == 1 else f"/strength {candidate.strength:g}"
            scores = {f"scores/{score}{suffix}": value for score, value in candidate.scores.items()}
            if new := {
                tag: value for tag, value in scores.items() if (name, candidate.step, tag) not in self._given
            }:
                board.add_scores(candidate.step, new)
                self._given.update((name, candidate.step, tag) for tag in new)
        if (told := (name, verdict.candidates[-1].step, verdict.reason)) not in self._given:
            board.add_verdict(verdict)
            self._given.add(told)

    def _add_samples(self, board: _Board, step: int) -> None:
        folder = paths.samples(step)
        manifest = record_files.load(self._output, f"{folder}/{paths.MANIFEST}", SamplesManifest)
        for sample in manifest.samples:
            if file := sample.file if board.takes_full_size else sample.preview:
                with tempfile.TemporaryDirectory(dir=self._scratch) as temporary:
                    local = Path(temporary, Path(file.path).name)
                    file.fetch(self._output, folder, local)
                    board.add_sample(step, local.stem, sample.prompt.text, local)


def _or_warn(name: str, action: Callable[[], None]) -> None:
    try:
        action()
    except Exception as error:
        log.warning("%s was not updated: %s", name, error)


class _TensorBoard:
    """An event file that has the whole run. Earlier ones stay: TensorBoard freezes if its own goes away."""

    takes_full_size = False  # Its samples are GIFs, and all lie in the one event file.

    def __init__(self, output: Store, folder: Path) -> None:
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto import event_pb2, summary_pb2

        self._event = event_pb2.Event
        self._summary = summary_pb2.Summary
        self._output = output
        self._writer = EventsWriter(str(folder / "events"))
        self._file = next(folder.iterdir())
        self._key = f"{paths.TENSORBOARD}/events.out.tfevents.{time.time_ns()}"
        self.has_step = self.has_samples = -1
        # Makes a running TensorBoard forget what it has read from earlier files.
        start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._writer.write_event(self._event(step=0, wall_time=time.time(), session_log=start))

    def add_step(self, metrics: StepMetrics) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in metrics.scalars().items()]
        self._write(metrics.step, metrics.time.timestamp(), values)

    def add_sample(self, step: int, name: str, caption: str, file: Path) -> None:
        with av.open(file) as container:
            rate = container.streams.video[0].average_rate or 1
            frames: list[Image.Image] = [frame.to_image() for frame in container.decode(video=0)]  # type: ignore[no-untyped-call]
        gif = io.BytesIO()  # The one kind of moving picture that TensorBoard shows.
        frames[0].save(gif, "GIF", save_all=True, append_images=frames[1:], duration=int(1000 / rate), loop=0)
        image = {"width": frames[0].width, "height": frames[0].height, "encoded_image_string": gif.getvalue()}
        self._write(step, time.time(), [{"tag": f"samples/{name}", "image": image}])

    def add_scores(self, step: int, scores: Mapping[str, float]) -> None:
        self._write(step, time.time(), [{"tag": tag, "simple_value": value} for tag, value in scores.items()])

    def add_verdict(self, verdict: RunVerdict) -> None:
        from tensorboardX.summary import text

        summary = text("verdict", verdict.reason)
        self._writer.write_event(
            self._event(step=verdict.candidates[-1].step, wall_time=time.time(), summary=summary)
        )

    def flush(self) -> None:
        self._writer.flush()
        published = self._output.local_path(self._key)
        if not (published and published.exists()):
            self._output.upload(self._key, self._file)
            return
        # In a folder TensorBoard keeps the file open, and would never see one that replaced it.
        with self._file.open("rb") as events, published.open("ab") as copy:
            events.seek(copy.tell())
            shutil.copyfileobj(events, copy)

    def close(self) -> None:
        self._writer.close()

    def _write(self, step: int, when: float, values: list[dict[str, object]]) -> None:
        self._writer.write_event(self._event(step=step, wall_time=when, summary=self._summary(value=values)))


class _Wandb:
    """One W&B run. A resumed one's summary says how far it has got; an offline one gets it all again."""

    takes_full_size = True

    def __init__(self, run: Run, output: Store, folder: Path) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        settings = run.spec.tracking.wandb
        assert settings
        self._wandb = wandb
        self._output = output
        self._offline = settings.offline
        self._offline_folder = f"{paths.WANDB}/offline-run-{run.id}"  # `wandb sync` passes over other names.
        self._run = wandb.init(
            id=run.id,
            name=output.url().rpartition("/")[2],
            project=settings.project,
            entity=settings.entity,
            dir=folder,
            config=json.loads(redacted(json.dumps(run.spec.to_dict()))),
            allow_val_change=True,
            reinit="create_new",
            mode="offline" if settings.offline else None,
            resume=None if settings.offline else "allow",
            settings=wandb.Settings(
                console="off",
                disable_git=True,
                init_timeout=_SECONDS_TO_CONNECT,
                silent=True,
                **{"base_url": settings.base_url} if settings.base_url else {},
            ),
        )
        self._run.define_metric("*", step_metric="step")
        self._run.define_metric("samples/*", step_metric="sampleStep")
        self._run.define_metric("scores/*", step_metric="scoreStep")
        self.has_step, self.has_samples = (self._run.summary.get(key, -1) for key in ("step", "sampleStep"))

    def add_step(self, metrics: StepMetrics) -> None:
        self._run.log(metrics.scalars() | {"step": metrics.step})

    def add_sample(self, step: int, name: str, caption: str, file: Path) -> None:
        kind = partial(self._wandb.Video, format="mp4") if file.suffix == ".mp4" else self._wandb.Image
        self._run.log({f"samples/{name}": kind(str(file), caption=caption), "sampleStep": step})

    def add_scores(self, step: int, scores: Mapping[str, float]) -> None:
        self._run.log({**scores, "scoreStep": step})

    def add_verdict(self, verdict: RunVerdict) -> None:
        self._run.summary.update({"recommendedStep": verdict.recommended, "verdict": verdict.reason})

    def flush(self) -> None:
        """Does nothing, since the client sends in the background."""

    def close(self) -> None:
        folder = Path(self._run.dir).parent
        self._run.finish()
        if self._offline:
            for file in [*folder.glob("*.wandb"), *folder.glob("files/**/*")]:
                if file.is_file():
                    self._output.upload(f"{self._offline_folder}/{file.relative_to(folder)}", file)
