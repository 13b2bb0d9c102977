"""A trained run with samples, scores and a verdict, and ways to look at what is shipped from it."""

import re

import safetensors
from ruamel.yaml import YAML

from vft.runs import paths, record_files
from vft.runs.manifests import RenderedSample, SamplesManifest, StoredFile
from vft.runs.scores import Scores, StepScores, sample_key
from vft.runs.verdict import Candidate, RunVerdict
from vft.spec.rendering import Prompt, Rendering, StackedLora

ODD_PROMPT = 'zqx `ferry` | "quay"\n---\n```\n<script> 🚢 \x1b'
FOOTAGE = "unreleased-take-7.mp4"
_CHECKED = Scores(motion=0.5, similarity=0.3, nearest=FOOTAGE)
_SAMPLES = {
    b"checked": (Prompt(text=ODD_PROMPT, seed=0, strength=1), _CHECKED),
    b"other seed": (Prompt(text=ODD_PROMPT, seed=1, strength=1), _CHECKED),
    b"copied": (Prompt(text="copied", seed=0, strength=1), _CHECKED.but(faults=["copy"])),
    b"unchecked": (Prompt(text="unchecked", seed=0, strength=1), Scores(motion=0.1)),
    b"conditioned": (Prompt(text="conditioned", image=f"s3://private-bucket/{FOOTAGE}.png"), _CHECKED),
}


def add_samples(output, step, *, stacked=True):
    """Leaves a step's samples and scores as the sampling pods do. Each file's content says what it is."""
    folder, samples, scores = paths.samples(step), [], {}
    for number, (content, (prompt, score)) in enumerate(_SAMPLES.items()):
        file = StoredFile.of_content(content, f"{number:03d}.mp4")
        output.write(f"{folder}/{file.path}", content)
        samples.append(RenderedSample(prompt=prompt, file=file))
        scores[sample_key(samples[-1])] = score
    speed = StackedLora(source="s3://private-bucket/speed.safetensors")
    rendering = Rendering(adapters=[speed] if stacked else None)
    manifest = SamplesManifest(step=step, rendering=rendering, samples=samples)
    output.write(f"{folder}/{paths.MANIFEST}", record_files.to_json(manifest))
    output.write(f"{folder}/{paths.SCORES}", record_files.to_json(StepScores(samples=scores)))


def add_verdict(output, step, base_likeness=0.25):
    verdict = RunVerdict(
        recommended=step,
        strength=1,
        reason=f"Later steps copy {FOOTAGE}.",
        base=Candidate(step=0, scores={"likeness": base_likeness}),
        candidates=[Candidate(step=step, scores={"likeness": 0.75}, intervals={"likeness": (0.7, 0.8)})],
    )
    output.write(paths.VERDICT, record_files.to_json(verdict))


def front_matter(card):
    return YAML(typ="safe").load(re.match(r"---\n(.*?)\n---\n", card, re.DOTALL)[1])


def gallery(files):
    return [content for path, content in sorted(files.items()) if path.startswith("gallery/")]


def header_of(file):
    with safetensors.safe_open(file, "pt") as opened:
        return opened.metadata()
