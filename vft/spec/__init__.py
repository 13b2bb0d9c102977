"""The `VideoFinetune` spec. The CRD, the field reference and local validation all derive from it."""

from vft.spec.data import Bucket
from vft.spec.model import Checkpoints, Lora, Spec, Storage
from vft.spec.values import Precision

__all__ = ["Bucket", "Checkpoints", "Lora", "Precision", "Spec", "Storage"]
