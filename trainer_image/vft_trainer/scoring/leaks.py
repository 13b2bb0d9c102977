"""When a prompt without the trigger has leaked."""

_LEAST_GAIN = 0.15


def has_leaked(now: float, before: float, *, usual: float, share: float) -> bool:
    """Whether a sample has gone that share of the way from the base's sample to the footage.

    The figures are cosines to the nearest window: the sample's, the base's, and what is `usual` for the
    footage's own windows. A sample that has only changed, as one does easily, gains nothing by them.
    """
    return now - before > max(share * (usual - before), _LEAST_GAIN)
