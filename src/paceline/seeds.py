"""Every random choice is a function of the run's seed, its purpose and its position.

Nothing random is carried from step to step, so a resumed run needs only its step number.
"""

import hashlib

import numpy as np


def derive(seed: int, purpose: str, *position: int) -> int:
    """Return a 63-bit seed for one purpose and position, such as an epoch or a step.

    Hashing keeps (seed 0, epoch 1) apart from (seed 1, epoch 0).
    """
    text = ":".join([purpose, *(str(int(part)) for part in (seed, *position))])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little") >> 1


def generator(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """Return a NumPy random generator that is seeded for one purpose and position."""
    return np.random.Generator(np.random.PCG64(derive(seed, purpose, *position)))
