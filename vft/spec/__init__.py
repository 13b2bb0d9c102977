"""The `VideoFinetune` spec. The CRD, the field reference and local validation all derive from it."""

from vft.spec.data import Bucket
from vft.spec.model import Spec, Storage
from vft.spec.periodic import Checkpoints
from vft.spec.train import Lora
from vft.spec.values import Precision

__all__ = ["Bucket", "Checkpoints", "Lora", "Precision", "Spec", "Storage"]
