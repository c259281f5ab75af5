"""The one generator behind starts, dropout and shuffling."""

from __future__ import annotations

import functools

import numpy as np


@functools.cache
def generator() -> np.random.RandomState:
    # RandomState's stream is frozen across NumPy releases, and the course texts draw their starts from it.
    return np.random.RandomState()


def manual_seed(seed: int) -> None:
    """Make every later random draw repeatable. The draws are those of ``numpy.random.RandomState(seed)``."""
    generator().seed(seed)
