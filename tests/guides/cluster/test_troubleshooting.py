"""docs/guides/troubleshooting.md: each symptom is brought about, and each quoted message is the product's."""

import ast
import json
import re
import shutil

import pytest

from tests.harness.footage import plain, write_clip
from tests.harness.processes import eventually
from tests.harness.runs import phase_is, pods
from tests.harness.specs import manifest
from tests.harness.tools import ROOT
from vft.runs.scores import Scores
from vft.spec.resolved import overlay
from vft_trainer.judging.contender import Contender
from vft_trainer.judging.rules import judge

pytestmark = pytest.mark.release

PAGE = "troubleshooting.md"
WAN = "Wan-AI/Wan2.1-T2V-14B-Diffusers"
_HLG = 18
_COMMANDS_THAT_FAIL = [
    "kubectl apply -f job.yaml\n",
    "vft check job.yaml\n```\n\n```text\nClips",
    "vft fetch harbour lora/ --step 150\n",
]


def strings_of_the_source():
    """Every string but the docstrings, in which NUL stands for what is filled in."""
    for folder in ("vft", "operator", "trainer_image"):
        for file in (ROOT / folder).rglob("*.py"):
            nodes = list(ast.walk(ast.parse(file.read_text())))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            for node in nodes:
                if isinstance(node, ast.JoinedStr):
                    yield "".join(
                        part.value if isinstance(part, ast.Constant) else "\0" for part in node.values
                    )
                elif (
                    isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings
                ):
                    yield node.value


def sentences_of_verdicts():
    """The source puts these together from parts."""
    for fault in ("frozen", "copy", "leak", "flickering"):
        contender = Contender(100, 1, {"case": Scores(motion=0, drift=0.5, faults=[fault])})
        yield judge(None, [contender]).reason
        yield from contender.warnings()


def test_every_quoted_message_is_the_products_own():
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", (ROOT / "docs/guides" / PAGE).read_text())
    quotes = [" ".join(quote.split()) for quote in re.findall(r'"([^"]+)"', prose)]
    messages = "\n".join([*strings_of_the_source(), *sentences_of_verdicts()])
    assert len(quotes) > 30
    assert [
        quote for quote in quotes if not re.search(re.escape(quote).replace(r"\.\.\.", "\0"), messages)
    ] == []


def write_table_with_bad_clips(good_clips, folder):
    shutil.copytree(good_clips, folder, ignore=shutil.ignore_patterns("*.txt"))
    grey = (90, 90, 90)
    write_clip(folder / "short.mp4", plain(grey, frames=4), caption=None)
    write_clip(folder / "unnamed.mp4", plain(grey), caption=None)
    tag_as_hdr = lambda stream: setattr(stream.codec_context, "color_trc", _HLG)  # noqa: E731
    write_clip(folder / "hdr.mp4", plain(grey), caption=None, prepare=tag_as_hdr)
    (folder / "empty.mp4").touch()
    captioned = [
        *(clip.name for clip in good_clips.glob("*.mp4")),
        "gone.mp4",
        "short.mp4",
        "hdr.mp4",
        "empty.mp4",
    ]
    rows = ["video,caption", "unnamed.mp4,", *(f"{name},a clip" for name in captioned)]
    (folder / "metadata.csv").write_text("\n".join(rows))
    return folder


def test_each_symptom_shows_its_cause(installed, models, hub, toy_model, clips, here, tmp_path):
    kube, s3 = installed.kube, installed.s3
    hub.push("studio/toy", toy_model())
    sound = {
        "model": {"source": "studio/toy"},
        "data": {"source": s3.put_folder(clips, "s3://footage/harbour")},
        "train": {"steps": 100_000, "lora": {"rank": 4}, "learningRate": 1e-3, "precision": "fp32"},
        "compute": {"gpusPerNode": 0},
        "storage": {"output": "s3://runs/harbour", "endpoint": s3.endpoint},
        "validation": {"everySteps": 100},
    }

    def write(**changes):
        (here / "job.yaml").write_text(json.dumps(manifest(overlay(sound, changes))))

    def apply(**changes):
        write(**changes)
        kube("apply", "-f", here / "job.yaml")

    failing = {command: f"! {command}" for command in _COMMANDS_THAT_FAIL}
    with installed.members_guide(PAGE, here, failing) as guide:
        write(train={"learningRat": 1e-4})
        guide.follow(until="vft status")

        apply(data={"source": "s3://fotage/harbour"})
        installed.status_when(phase_is("Failed"))
        guide.follow(until="kubectl get vft")
        eventually(lambda: kube.get("vft", "harbour")["status"]["attempt"] == 2)
        kube("delete", "vft", "harbour", "--cascade=foreground")

        kube("create", "quota", "team", "--hard=requests.cpu=100m")
        eventually(lambda: kube.get("quota", "team").get("status"))  # Until then it is not enforced.
        apply()
        installed.status_when(lambda status: "exceeded quota" in status["message"])
        guide.follow(until="vft check")
        kube("delete", "vft", "harbour", "--cascade=foreground")
        kube("delete", "quota", "team")

        elsewhere = {"output": "s3://runs/other"}
        bad_clips = s3.put_folder(write_table_with_bad_clips(clips, tmp_path / "bad"), "s3://footage/bad")
        write(data={"source": bad_clips}, storage=elsewhere)
        guide.follow(until="gpuType")

        models.serve_released_configuration()
        wide = write_clip(tmp_path / "wide/a.mp4", plain((90, 90, 90), frames=81), rate=16).parent
        write(
            model={"source": WAN},
            data={"source": str(wide)},
            train={"precision": "bf16", "recompute": "none", "steps": 2000, "zero": {"stage": 0}},
            compute={"gpusPerNode": 1},
            storage=elsewhere,
        )
        guide.follow(until="vft status")

        apply(train={"learningRate": 1e30})
        installed.status_when(phase_is("Failed"))
        guide.follow(until="vft logs")

        apply()
        installed.status_when(lambda status: status.get("step", 0) > 100)
        guide.follow(until="lastFailure", any_numbers=True)

        (gang,) = (pod for pod in pods(kube, "train") if pod["status"]["phase"] == "Running")
        installed.nodes.first_rank(gang).kill()
        installed.status_when(lambda status: status.get("restartsInPlace"))
        guide.follow(until="vft status")
        installed.status_when(lambda status: "timeLeft" in status)
        guide.follow(until="vft report", any_numbers=True)

        prompts = {"everySteps": 100_000, "prompts": [{"text": "a disc"}], "rendering": {"steps": 2}}
        apply(train={"steps": kube.get("vft", "harbour")["status"]["step"] + 400}, validation=prompts)
        installed.status_when(phase_is("Succeeded"))
        guide.follow(until="vft check", any_numbers=True)

        caption = min(clips.glob("*.txt")).name
        s3.client().put_object(Bucket="footage", Key=f"harbour/{caption}", Body=b"a green disc")
        guide.follow(until="--named")
        guide.follow(any_numbers=True)
