"""`train.preference`."""

from vft.spec.methods.base import MethodSettings


class Preference(MethodSettings):
    pass
