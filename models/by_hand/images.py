"""Convolution and pooling, one window at a time. Images are (samples, channels, height, width)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .dense import Array
from .softmax import cross_entropy_backward


def _windows(X: Array, size: tuple[int, ...], stride: int) -> Iterator[tuple[int, int, Any]]:
    """Each place (i, j) of the output, with the index of its window in ``X``."""
    for i, top in enumerate(range(0, X.shape[2] - size[0] + 1, stride)):
        for j, left in enumerate(range(0, X.shape[3] - size[1] + 1, stride)):
            yield i, j, np.s_[:, :, top : top + size[0], left : left + size[1]]


def _padded(X: Array, padding: int) -> Array:
    return np.pad(X, [(0, 0), (0, 0), (padding, padding), (padding, padding)])


def conv_forward(X: Array, W: Array, b: Array, stride: int = 1, padding: int = 0) -> Array:
    X = _padded(X, padding)
    Z = np.zeros((len(X), len(W), *((n - k) // stride + 1 for n, k in zip(X.shape[2:], W.shape[2:]))))
    for i, j, window in _windows(X, W.shape[2:], stride):
        Z[:, :, i, j] = np.einsum("nchw,ochw->no", X[window], W) + b
    return Z


def conv_backward(dZ: Array, X: Array, W: Array, stride: int = 1, padding: int = 0) -> tuple[Array, Array, Array]:
    """``dX``, ``dW`` and ``db``. The filter is used at every place, so its gradient adds up over them."""
    height, width = X.shape[2:]
    X = _padded(X, padding)
    dX, dW = np.zeros_like(X), np.zeros_like(W)
    for i, j, window in _windows(X, W.shape[2:], stride):
        dW += np.einsum("no,nchw->ochw", dZ[:, :, i, j], X[window])
        dX[window] += np.einsum("no,ochw->nchw", dZ[:, :, i, j], W)
    return dX[:, :, padding : padding + height, padding : padding + width], dW, dZ.sum(axis=(0, 2, 3))


def max_pool_forward(A: Array, size: int = 2) -> Array:
    P = np.zeros((*A.shape[:2], A.shape[2] // size, A.shape[3] // size))
    for i, j, window in _windows(A, (size, size), size):
        P[:, :, i, j] = A[window].max(axis=(2, 3))
    return P


def max_pool_backward(dP: Array, A: Array, size: int = 2) -> Array:
    """Each window's gradient goes to its largest entry, or to the first of several."""
    dA = np.zeros_like(A)
    for i, j, window in _windows(A, (size, size), size):
        winner = A[window].reshape(*A.shape[:2], -1).argmax(axis=2)
        mask = np.eye(size * size)[winner].reshape(A[window].shape)
        dA[window] += mask * dP[:, :, i, j, None, None]
    return dA


def avg_pool_backward(dP: Array, A: Array, size: int = 2) -> Array:
    """Each window's gradient is shared equally among its entries."""
    dA = np.zeros_like(A)
    for i, j, window in _windows(A, (size, size), size):
        dA[window] += dP[:, :, i, j, None, None] / size**2
    return dA


def lenet(params: Mapping[str, Any], x: Any, y: Any) -> dict[str, Array]:
    """LeNet under the mean cross-entropy."""
    names = dict(enumerate(["conv1", "conv2", "fc1", "fc2", "fc3"], 1))
    W = {layer: np.asarray(params[f"{name}.weight"], float) for layer, name in names.items()}
    b = {layer: np.asarray(params[f"{name}.bias"], float) for layer, name in names.items()}
    padding = {1: 2, 2: 0} if W[1].shape[-1] == 5 else {1: 1, 2: 1}
    X = np.asarray(x, float)

    Z, A, inputs = {}, {}, {1: X.reshape(len(X), -1, *X.shape[-2:])}
    for layer in (1, 2):
        Z[layer] = conv_forward(inputs[layer], W[layer], b[layer], padding=padding[layer])
        A[layer] = np.maximum(0, Z[layer])
        inputs[layer + 1] = max_pool_forward(A[layer])
    for layer in (3, 4, 5):
        Z[layer] = inputs[layer].reshape(len(X), -1) @ W[layer].T + b[layer]
        inputs[layer + 1] = np.maximum(0, Z[layer])

    grads: dict[str, Array] = {}
    dZ = cross_entropy_backward(Z[5], y)
    for layer in (5, 4, 3, 2, 1):
        if layer > 2:
            dW, db = dZ.T @ inputs[layer].reshape(len(X), -1), dZ.sum(axis=0)
            d_input = (dZ @ W[layer]).reshape(inputs[layer].shape)
        else:
            d_input, dW, db = conv_backward(dZ, inputs[layer], W[layer], padding=padding[layer])
        grads |= {f"dZ{layer}": dZ, f"d{names[layer]}.weight": dW, f"d{names[layer]}.bias": db}
        if layer > 1:
            dA = max_pool_backward(d_input, A[layer - 1]) if layer <= 3 else d_input
            dZ = dA * (Z[layer - 1] > 0)
    return grads
