"""What the networks that end in one logit per class share."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_edu import nn, no_grad
from tinygrad_edu.arrays import Array
from tinygrad_edu.nn.inputs import require_count


class Classifier(nn.Module):
    """Returns logits. Train it with ``F.cross_entropy``."""

    @no_grad()
    def predict(self, x: Any) -> Array:
        """The index of each sample's likeliest class."""
        logits = self(x).numpy()
        if np.isnan(logits).any():
            raise ValueError("The network's output is NaN for some samples. Look for NaN or inf in x.")
        return logits.argmax(-1)


def weight(name: str, n_out: int, n_in: int, dtype: DTypeLike | None) -> nn.Parameter:
    shape = [require_count("A layer's size", n) for n in (n_out, n_in)]
    parameter = nn.Parameter(np.zeros(shape), name=name, dtype=dtype)
    nn.init.xavier_uniform_(parameter)
    return parameter


def bias(name: str, n: int, dtype: DTypeLike | None) -> nn.Parameter:
    return nn.Parameter(np.zeros(n), name=name, dtype=dtype)
