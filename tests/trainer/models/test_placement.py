"""However a pipeline's models are placed, it gives the same captions' embeddings and the same sample."""

from unittest import mock

import numpy as np
import pytest
import torch

from tests.harness.commands import in_new_process
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.toys import ONE_OF_EACH
from vft.protocol.stages import Stage
from vft.runs import paths
from vft.runs.manifests import Recipe
from vft.spec.rendering import Prompt, Rendering
from vft_trainer.data.example import Caption
from vft_trainer.encoding.encoders import Encoders
from vft_trainer.engine.fast_paths.selector import FastPathSelector
from vft_trainer.families import family_of
from vft_trainer.models import placement
from vft_trainer.runtime.devices import claim_gpu
from vft_trainer.sampling.sampler import Sampler
from vft_trainer.stages.pod import Pod

pytestmark = pytest.mark.slow


def results_and_places(request):
    """For a roomy GPU, one that holds a model at a time, one that lacks room for some, and one for none."""
    pod, device, found = Pod(request, 0), claim_gpu(0), []
    family, export = family_of(pod.run.model), pod.output.local_path(paths.FINAL_EXPORT)
    components = (*family.pipeline.denoisers, "text_encoder", "vae")
    half = sum(file.size for file in pod.run.model.files_of(components)) * 0.6 / Machine().card_bytes
    for for_all, for_one in [(1, 1), (0, 1), (half, 0), (0, 0)]:
        with mock.patch.multiple(placement, _MOST_FOR_ALL=for_all, _MOST_FOR_ONE=for_one), torch.no_grad():
            encoders = Encoders(family, pod.run.spec, pod.model.folder, FastPathSelector(device), None)
            (text,) = encoders.texts([(Caption("a red disc", "key"), None)], None)
            sampler = Sampler(family, pod.model.folder, Recipe.of(pod.run), export, device)
            places = {getattr(sampler.pipeline, name).device.type for name in components}
            frames = sampler.render(Prompt(text="a red disc"), {}, Rendering(steps=2)).frames
            found.append((text.tensors, frames, places))
    return found


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.release
def test_streamed_models_give_what_resident_ones_do(job_for, name):
    request = job_for(name).but(train={"steps": 1}).run().request(Stage.SAMPLE)
    texts, samples, places = zip(
        *in_new_process(results_and_places, request, env=Machine().environment()), strict=True
    )
    assert places == ({"cuda"}, {"cpu"}, {"cuda", "meta"}, {"meta"})
    torch.testing.assert_close(texts[1:], texts[:1] * 3, atol=0, rtol=0)
    assert all(np.array_equal(each, samples[0]) for each in samples[1:])
