import io

import av
import pytest

from tests.harness.tiers import quick_only
from tests.harness.toys import ONE_OF_EACH
from vft.runs import paths

pytestmark = pytest.mark.slow


def sample(job, step, number):
    file = job.json(f"{paths.samples(step)}/{paths.MANIFEST}")["samples"][number]["file"]
    return job.output.read(f"{paths.samples(step)}/{file['path']}")


@pytest.mark.parametrize("name", quick_only(ONE_OF_EACH, ["Wan 2.1"]))
def test_each_prompt_has_its_own_strength(job_for, name):
    prompts = [{"text": "a", "strength": strength} for strength in (0, 2, None, 1)]
    job = (
        job_for(name)
        .but(train={"steps": 2}, validation={"prompts": prompts, "rendering": {"steps": 2}})
        .run()
    )
    none, double, unset, one = (sample(job, 2, number) for number in range(4))
    assert none == sample(job, 0, 0)
    assert unset == one
    assert len({none, double, one}) == 3


def test_each_prompt_has_its_own_size_if_the_model_can_render_it(job_for):
    def with_prompt(**settings):
        validation = {"prompts": [{"text": "a", **settings}], "rendering": {"steps": 1}}
        return job_for("Wan 2.1").but(train={"steps": 1}, validation=validation)

    assert "the nearest that it can is 13x" in with_prompt(frames=12).refusal()
    assert "only a LoRA" in with_prompt(strength=1).but(train={"mode": "full", "lora": None}).refusal()
    with av.open(io.BytesIO(sample(with_prompt(frames=13, height=64, width=48).run(), 1, 0))) as video:
        assert [(each.height, each.width) for each in video.decode(video=0)] == [(64, 48)] * 13
