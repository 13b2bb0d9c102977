"""The `VideoFinetune` spec. The CRD, the field reference and local validation all derive from it."""

from vft.spec.model import Bucket, Checkpoints, Lora, Precision, Spec, Storage

__all__ = ["Bucket", "Checkpoints", "Lora", "Precision", "Spec", "Storage"]
