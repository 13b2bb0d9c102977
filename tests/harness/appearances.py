"""The appearances of windows that have no footage."""

import random

from vft_trainer.data.appearance import Appearance

KINDS = ("varied", "half copies", "fixed cameras", "slow pans")


def appearance(bits, shot):
    return Appearance(tuple(bits >> shift & (2**64 - 1) for shift in (0, 64, 128)), shot)


def flipped(bits, count, rng):
    return bits ^ sum(1 << bit for bit in rng.sample(range(192), count))


def appearances(kind, count, seed=0):
    """Unrelated windows, among which the second half has the kind's likeness."""
    rng = random.Random(seed)

    def unrelated():
        """As in a real window, the three frames' hashes have most of their bits in common."""
        return flipped(rng.getrandbits(64) * (1 + 2**64 + 2**128), 30, rng)

    windows = [appearance(unrelated(), shot) for shot in range(count if kind == "varied" else count // 2)]
    scene = unrelated()
    for number in range(len(windows), count):
        if kind == "half copies":  # Clips of one scene, each a shot of its own.
            windows.append(appearance(flipped(scene, rng.randrange(12), rng), number))
        elif kind == "fixed cameras":  # Five long takes of one scene.
            windows.append(appearance(flipped(scene, 10, rng), count + 10 * number // count))
        else:  # Each window is like the next.
            scene = flipped(scene, 12, rng)
            windows.append(appearance(scene, number))
    return windows
