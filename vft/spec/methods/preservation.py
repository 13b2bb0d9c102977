"""`train.preservation`."""

from vft.spec.methods.base import MethodSettings
from vft.spec.values import Positive, Text


class Preservation(MethodSettings):
    class_word: Text
    """What stands in for the trigger word, such as `person`."""
    weight: Positive = 1
    """Multiplies the loss on the captions with the class word."""
