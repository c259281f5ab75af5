"""Backpropagation through time and through a tree. A weight that is used many times adds up its gradients."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from .dense import Array
from .softmax import cross_entropy_backward


def sequence_classifier(params: Mapping[str, Any], x: Any, y: Any) -> dict[str, Array]:
    """``h[t] = tanh(x[t] Wxᵀ + b + h[t-1] Whᵀ)``, under the mean cross-entropy of the last step's logits."""
    Wx, Wh, b, Wy, by = (np.asarray(params[name], float) for name in ("Wx", "Wh", "b", "Wy", "by"))
    x = np.asarray(x, float).reshape(len(x), -1, Wx.shape[1])
    steps = x.shape[1]

    h = {0: np.zeros((len(x), len(Wh)))}
    for t in range(1, steps + 1):
        h[t] = np.tanh(x[:, t - 1] @ Wx.T + b + h[t - 1] @ Wh.T)

    dlogits = cross_entropy_backward(h[steps] @ Wy.T + by, y)
    grads = {"dWy": dlogits.T @ h[steps], "dby": dlogits.sum(axis=0)}
    dWx, dWh, db = np.zeros_like(Wx), np.zeros_like(Wh), np.zeros_like(b)
    dh = dlogits @ Wy
    for t in range(steps, 0, -1):
        dz = grads[f"dz{t}"] = dh * (1 - h[t] ** 2)
        dWx += dz.T @ x[:, t - 1]
        dWh += dz.T @ h[t - 1]
        db += dz.sum(axis=0)
        dh = dz @ Wh
    return grads | {"dWx": dWx, "db": db} | ({"dWh": dWh} if steps > 1 else {})


def tree_net(params: Mapping[str, Any], trees: list[Any], y: Any, symbols: Iterable[Hashable]) -> dict[str, Array]:
    """``h = tanh(E[symbol] + W · the sum of the children's h)``, under the mean cross-entropy of the roots' logits."""
    E, W, Wy, by = (np.asarray(params[name], float) for name in ("E", "W", "Wy", "by"))
    row_of = {symbol: row for row, symbol in enumerate(dict.fromkeys(symbols))}

    # Number the nodes so that the roots come first, and every parent before its children.
    nodes, rows, children = list(trees), [], []
    for node in nodes:
        symbol, *below = node if isinstance(node, (tuple, list)) else [node]
        rows.append(row_of[symbol])
        children.append(list(range(len(nodes), len(nodes) + len(below))))
        nodes += below

    h = np.zeros((len(nodes), len(W)))
    for n in reversed(range(len(nodes))):
        h[n] = np.tanh(E[rows[n]] + W @ h[children[n]].sum(axis=0))

    roots = h[: len(trees)]
    dlogits = cross_entropy_backward(roots @ Wy.T + by, y)
    dh, dE, dW = np.zeros_like(h), np.zeros_like(E), np.zeros_like(W)
    dh[: len(trees)] = dlogits @ Wy
    for n in range(len(nodes)):
        dz = dh[n] * (1 - h[n] ** 2)
        dE[rows[n]] += dz
        dW += np.outer(dz, h[children[n]].sum(axis=0))
        dh[children[n]] = W.T @ dz
    grads = {"dWy": dlogits.T @ roots, "dby": dlogits.sum(axis=0), "dE": dE}
    return grads | ({"dW": dW} if len(nodes) > len(trees) else {})
