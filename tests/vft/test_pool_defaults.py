"""What a job gets from its pool, and reading that pool from the chart's values."""

import pytest

from tests.harness.specs import spec_with
from vft.common.errors import UserError
from vft.protocol.chart_values import pool_of
from vft.protocol.pool_defaults import PoolDefaults, Price
from vft.spec import Spec

STORAGE = {"endpoint": "http://minio:9000", "region": "lab", "secretName": "s3", "cache": "s3://cache"}
VALUES = """COMPUTED VALUES:
defaultPool: big
pools:
  big:
    gpuType: B200
    gpusPerNode: 4
    price: {currency: EUR, perGpuHour: 5.5}
    queue: null
    storage: {endpoint: "http://minio:9000", region: ""}
  "4090":
    gpusPerNode: 1
    price: {currency: USD, perGpuHour: null}
  h100: null
webhook: {url: "https://hooks.example.com/hunter2"}
"""


def spec(**changes):
    return Spec.model_validate(spec_with(**changes))


@pytest.mark.parametrize(
    ("own", "filled"),
    [
        ({}, STORAGE),
        ({"region": "mine"}, STORAGE | {"region": "mine"}),
        ({"endpoint": "http://minio:9000/"}, STORAGE | {"endpoint": "http://minio:9000/"}),
        ({"endpoint": "https://other.example.com"}, {"endpoint": "https://other.example.com"}),
    ],
)
def test_a_pools_storage_fills_in_only_for_its_own_store(own, filled):
    written = PoolDefaults.model_validate({"storage": STORAGE}).applied_to(spec(storage=own)).as_written()
    assert written["storage"] == {"output": "s3://runs/harbour"} | filled


def test_what_the_job_sets_stays_even_if_it_is_the_default():
    pool = PoolDefaults(gpu_type="B200", service_account_name="runs")
    assert pool.applied_to(spec()).as_written()["compute"] == {
        "gpuType": "B200",
        "serviceAccountName": "runs",
    }
    assert pool.applied_to(spec(compute={"gpuType": "H100"})).compute.gpu_type == "H100"
    assert PoolDefaults().applied_to(spec()).as_written() == spec().as_written()


def test_a_job_is_placed_in_its_pool_of_the_values(tmp_path):
    (file := tmp_path / "values.yaml").write_text(VALUES)
    pool = pool_of(spec(), file)
    assert pool.price == Price(per_gpu_hour=5.5, currency="EUR")
    placed = pool.place(spec()).as_written()
    assert placed["compute"] == {"gpuType": "B200", "gpusPerNode": 4}
    assert placed["storage"] == {"endpoint": "http://minio:9000", "output": "s3://runs/harbour"}
    assert pool.place(spec(compute={"gpusPerNode": 0})).compute.gpus_per_node == 0
    with pytest.raises(UserError, match="gpusPerNode is 8, and a node of big has 4"):
        pool.place(spec(compute={"gpusPerNode": 8}))
    assert pool_of(spec(compute={"pool": "4090"}), file).price is None


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("defaultPool: big", "defaultPool: h100", "pool is h100, and those in .* are big, 4090$"),
        ("defaultPool: big", "", "has no defaultPool; --values takes what `helm get values RELEASE --all`"),
        ("pools:", "ponds:", "does not have one table of pools"),
        ("5.5", '"5,50"', "pools.big.price.perGpuHour: Input should be a valid number"),
        ("5.5", "yes", "pools.big.price.perGpuHour"),
        ("5.5", "true", "pools.big.price.perGpuHour"),
        ("perGpuHour: 5.5", "perHour: 5.5", "pools.big.price.perHour: unknown field"),
        ("B200", "B100", "pools.big.gpuType"),
        ('hunter2"}', 'hunter2" [', r"line \d+"),
    ],
)
def test_wrong_values_are_named(tmp_path, old, new, words):
    (file := tmp_path / "values.yaml").write_text(VALUES.replace(old, new))
    with pytest.raises(UserError, match=words) as refusal:
        pool_of(spec(), file)
    assert "hunter2" not in str(refusal.value)
