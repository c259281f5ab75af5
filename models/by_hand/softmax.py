"""The last step of every network that ends in one logit per class."""

from __future__ import annotations

from typing import Any

import numpy as np

from .dense import Array


def cross_entropy_backward(logits: Array, y: Any) -> Array:
    """``(softmax(logits) - Y) / m``, the gradient of the mean cross-entropy. ``y`` holds class indices."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    Y = np.eye(logits.shape[1])[np.asarray(y, int).reshape(len(logits))]
    return (powers / powers.sum(axis=1, keepdims=True) - Y) / len(logits)
