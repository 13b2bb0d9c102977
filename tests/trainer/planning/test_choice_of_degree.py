"""How many ranks share an example, if the spec does not say."""

import pytest

from tests.harness.released import planned
from tests.harness.specs import spec_with
from vft.spec import Spec
from vft.spec.resolved import Zero

pytestmark = pytest.mark.slow

WAN = "Wan-AI/Wan2.1-T2V-14B-Diffusers"


def fit_of(**changes):
    return planned(Spec.model_validate(spec_with(model={"source": WAN}, **changes)), num_layers=2)


@pytest.mark.parametrize(
    ("batch", "nodes", "degree"),
    [(None, 4, 1), (64, 4, 1), (4, 4, 8), (12, 1, 2), (12, 3, 2), (1, 2, 16), (8, 3, 3)],
)
def test_the_least_with_which_no_gpu_idles(batch, nodes, degree):
    fit = fit_of(train={"globalBatchSize": batch}, compute={"nodes": nodes, "gpusPerNode": 8})
    assert fit.spec.compute.context_parallel == degree


def test_a_bucket_that_does_not_fit_is_shared_within_a_node():
    """On 24 GPUs three ranks would do too, but some of their groups would span two nodes."""
    data = {"buckets": [{"frames": 241, "height": 720, "width": 1280}]}
    compute = {"nodes": 3, "gpusPerNode": 8, "gpuType": "A100-40GB"}
    fits = {each: fit_of(data=data, compute=compute | {"contextParallel": each}) for each in (2, 3, None)}
    assert [fits[each].fits_without_offloading_activations(Zero(stage=3)) for each in (2, 3)] == [False, True]
    assert (fits[None].spec.compute.context_parallel, fits[None].spec.train.global_batch_size) == (4, 24)


def test_a_stated_degree_makes_the_default_batch_one_example_a_group():
    spec = fit_of(compute={"nodes": 2, "gpusPerNode": 8, "contextParallel": 4}).spec
    assert spec.train.global_batch_size == 4
