"""The defaults that a run's first scan fixes. `run.json` stores them in the shape of a partial spec.

The fields that the scan works out are named here. The spec's own defaults of that day are kept beside them,
so that a later release cannot change the run.
"""

from pydantic import ConfigDict

from vft.common.records import Record
from vft.spec.data import Bucket
from vft.spec.values import Precision


class _PartialSection(Record):
    model_config = ConfigDict(extra="allow")


class DataDefaults(_PartialSection):
    buckets: list[Bucket]
    fps: float
    text_tokens: int
    vae_precision: Precision
    references: int | None = None
    derived_buckets: list[list[Bucket]] | None = None
    """For each set, the buckets that follow from its footage. A set that names its buckets has none here."""
    null_in_a_set_inherits: bool | None = None
    """True in a migrated run, whose sets were resolved with null as unset and must stay as they were."""


class LoraDefaults(_PartialSection):
    rank: int
    alpha: float
    targets: list[str]


class ZeroDefaults(_PartialSection):
    stage: int


class TrainDefaults(_PartialSection):
    lora: LoraDefaults
    zero: ZeroDefaults
    learning_rate: float
    global_batch_size: int


class RunDefaults(_PartialSection):
    data: DataDefaults
    train: TrainDefaults
