"""Runs with samples, scores and curves for `vft ui` to show, written without training."""

import io
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from markupsafe import Markup
from PIL import Image
from ruamel.yaml import YAML

from tests.harness.footage import numbered, write_clip
from tests.harness.stored_runs import MEASURE, StoredRun
from vft.protocol.stages import Evaluation
from vft.runs import history, paths, record_files
from vft.runs.history import BANDS, StepMetrics
from vft.runs.manifests import RenderedSample, SamplesManifest, StoredFile
from vft.runs.scores import PIXELS, ScorerResults, sample_key, store_scores
from vft.store.base import sha256_of

MARKUP = '<img src=x onerror="document.title=1"><b>&amp;</b>'
"""Text that changes a page unless it stays text."""


def video(frames, *, rate=8):
    with tempfile.TemporaryDirectory() as folder:
        return write_clip(Path(folder, "clip.mp4"), frames, rate=rate).read_bytes()


def picture(shade):
    Image.fromarray(np.full((32, 32, 3), shade, np.uint8)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def tagged(content, tag):
    """The same video or picture as a file of its own, which ends with the tag."""
    return content + (8 + len(tag)).to_bytes(4, "big") + b"free" + tag.encode()


class SampledRun(StoredRun):
    def __init__(self, output, *, prompts=("a ferry",), seeds=(0,), strengths=None, **settings):
        listed = [prompt if isinstance(prompt, dict) else {"text": prompt} for prompt in prompts]
        rendering = {"seeds": list(seeds)} | ({"strengths": list(strengths)} if strengths else {})
        super().__init__(output, validation={"prompts": listed, "rendering": rendering}, **settings)

    def pin(self, *files):
        """Records the files that its prompts name, as a scan does."""
        self.write_run(self.run.but(prompt_files={str(file): f"sha256:{sha256_of(file)}" for file in files}))
        return self

    def render(self, *steps, content=None, ending=".mp4", scores=None):
        """Each sample shows its frames' numbers, and ends with a tag such as `step 2 seed 0 at 1 of 0`.

        `content` may instead be a function of the step and the prompt, as `scores` is.
        """
        usual = picture(90) if ending == ".png" else video(numbered(9), rate=int(self.run.spec.data.fps))
        validation = self.run.spec.validation
        for step in steps:
            samples = []
            for number, variants in enumerate(validation.grid):
                for prompt in (prompt for prompt in variants if step or prompt.strength == 1):
                    tag = f"step {step} seed {prompt.seed} at {prompt.strength:g} of {number}"
                    made = content(step, prompt) if content else tagged(usual, f"{self.run.id} {tag}")
                    file = StoredFile.of_content(
                        made, f"{number:03d}-seed-{prompt.seed}-strength-{prompt.strength:g}{ending}"
                    )
                    self.output.write(f"{paths.samples(step)}/{file.path}", made)
                    samples.append(RenderedSample(prompt=prompt, file=file))
            manifest = SamplesManifest(step=step, rendering=validation.rendering, samples=samples)
            self.output.write(f"{paths.samples(step)}/{paths.MANIFEST}", record_files.to_json(manifest))
            if scores:
                scored = {sample_key(sample): scores(step, sample.prompt) for sample in samples}
                store_scores(self.output, step, {PIXELS: ScorerResults(samples=scored)})
        return self


def long_metrics(steps, *, loss=lambda step: 1 / (step + 1), every=250):
    """The lines of metrics.jsonl, with all that a run on a GPU writes."""
    figures = ("gradient_norm", "learning_rate", "samples_per_second", "mfu", "data_wait_seconds")
    line = StepMetrics(step=0, time=datetime(2026, 1, 1, tzinfo=UTC), **dict.fromkeys(figures, 1 / 3))
    line = line.but(loss_by_band=dict.fromkeys(BANDS, 1 / 3), peak_memory_bytes=10**10)

    def at(step):
        plain = line.but(step=step, loss=loss(step))
        held_out = Evaluation(loss=loss(step), clips="heldOut")
        return plain if step % every else plain.but(held_out=held_out, held_out_measure=MEASURE)

    return history.to_lines(map(at, range(steps + 1)))


class Viewer:
    """Makes the requests that the screen Blind choice makes."""

    def __init__(self, served, **contest):
        self._served, self._contest = served, contest

    def offer(self, skipped=()):
        return self._served.post("/choose/pairs", {"skipped": list(skipped)}, **self._contest).json()

    def side(self, pair, side):
        return self._served.get(f"/choose/pairs/{pair['name']}/{side}")

    def choose(self, pair, preferred):
        return self._served.post(f"/choose/pairs/{pair['name']}", {"preferred": preferred})

    def judge_all(self, liking):
        """Prefers the sample whose content gets the higher `liking`, and gives the number of pairs."""
        count = 0
        while (pair := self.offer())["remaining"]:
            left, right = (liking(self.side(pair, side).data) for side in ("left", "right"))
            preferred = None if left == right else "left" if left > right else "right"
            assert self.choose(pair, preferred).status == 204
            count += 1
        return count

    def tally(self):
        return Markup(
            self._served.get("/choose/tally", **self._contest).data.decode().replace("<td", " <td")
        ).striptags()

    def table(self):
        """The `data.source` that the screen shows."""
        return YAML(typ="safe").load(
            self._served.post("/choose/table", {}, **self._contest).json()["settings"]
        )["data"]["source"]
