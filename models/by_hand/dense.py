"""Fully connected networks. They take one row per sample, and work in columns, as the texts do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def sigmoid(Z: Array) -> Array:
    return np.exp(-np.logaddexp(0, -Z))  # 1 / (1 + e⁻ᶻ), without overflow


def _in_columns(params: Mapping[str, Any], x: Any, y: Any) -> tuple[dict[int, Array], dict[int, Array], Array, Array]:
    layers = range(1, len(params) // 2 + 1)
    W = {layer: np.asarray(params[f"W{layer}"], float) for layer in layers}
    b = {layer: np.asarray(params[f"b{layer}"], float).reshape(-1, 1) for layer in layers}
    X, Y = (np.asarray(data, float).reshape(len(data), -1).T for data in (x, y))
    if len(X) != W[1].shape[1] or Y.shape != (len(W[len(W)]), X.shape[1]):
        raise ValueError(f"Expected one row per sample, but x has shape {np.shape(x)} and y {np.shape(y)}.")
    return W, b, X, Y


def perceptron(params: Mapping[str, Any], x: Any, y: Any) -> dict[str, Array]:
    """One sigmoid unit under the mean cross-entropy."""
    W, b, X, Y = _in_columns(params, x, y)
    w, m = W[1].T, X.shape[1]
    A = sigmoid(w.T @ X + b[1])
    dw = X @ (A - Y).T / m
    db = np.sum(A - Y, axis=1) / m
    return {"dW1": dw.T, "db1": db}


def l_layer_net(params: Mapping[str, Any], x: Any, y: Any) -> dict[str, Array]:
    """ReLU layers and a last sigmoid, under the mean cross-entropy."""
    W, b, X, Y = _in_columns(params, x, y)
    L, m = len(W), Y.size  # with several outputs, the mean is over those too

    Z, A = {}, {0: X}
    for layer in range(1, L + 1):
        Z[layer] = W[layer] @ A[layer - 1] + b[layer]
        A[layer] = sigmoid(Z[layer]) if layer == L else np.maximum(0, Z[layer])

    grads = {}
    one_minus_A = sigmoid(-Z[L])  # equal to 1 - A[L], but not rounded to 0 when A[L] is near 1
    dA = (-Y / A[L] + (1 - Y) / one_minus_A) / m
    for layer in range(L, 0, -1):
        dZ = dA * A[L] * one_minus_A if layer == L else dA * (Z[layer] > 0)
        grads[f"dZ{layer}"] = dZ.T
        grads[f"dW{layer}"] = dZ @ A[layer - 1].T
        grads[f"db{layer}"] = dZ.sum(axis=1)
        dA = W[layer].T @ dZ
    return grads


def bp_net(params: Mapping[str, Any], x: Any, y: Any, l2: float = 0.0) -> dict[str, Array]:
    """Sigmoid layers under ``J = (1/m) Σ ½ (h - y)² + (λ/2) Σ W²``. Its ``dZ`` is the book's δ, per sample."""
    W, b, X, Y = _in_columns(params, x, y)
    L, m = len(W), X.shape[1]

    a = {0: X}
    for layer in range(1, L + 1):
        a[layer] = sigmoid(W[layer] @ a[layer - 1] + b[layer])

    grads = {}
    error = a[L] - Y
    for layer in range(L, 0, -1):
        delta = error * a[layer] * (1 - a[layer])  # σ'(z) = σ(z) (1 - σ(z))
        grads[f"dZ{layer}"] = delta.T
        grads[f"dW{layer}"] = delta @ a[layer - 1].T / m + l2 * W[layer]
        grads[f"db{layer}"] = delta.sum(axis=1) / m
        error = W[layer].T @ delta
    return grads
