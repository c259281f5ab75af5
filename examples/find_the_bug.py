"""An L-layer network in plain NumPy, with two mistakes that were printed in a set of course notes."""

from pathlib import Path

import numpy as np

import tinygrad_edu as tg

out = Path("out")
out.mkdir(exist_ok=True)


def forward(X, Y, params, add_bias):
    A, caches, L = X, [], len(params) // 2
    for layer in range(1, L + 1):
        A_prev, W = A, params[f"W{layer}"]
        Z = np.dot(W, A_prev)
        if add_bias:  # the first mistake is to leave this out
            Z = Z + params[f"b{layer}"]
        A = np.maximum(0, Z) if layer < L else 1 / (1 + np.exp(-Z))
        caches.append((A_prev, W, Z))
    cost = -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))
    return cost, A, caches


def backward(A, Y, caches, divide_again):
    grads, m, L = {}, Y.shape[1], len(caches)
    dA = (-Y / A + (1 - Y) / (1 - A)) / m
    for layer in range(L, 0, -1):
        A_prev, W, Z = caches[layer - 1]
        dZ = dA * (Z > 0) if layer < L else dA * A * (1 - A)
        db = np.sum(dZ, axis=1, keepdims=True)
        if divide_again:  # the second mistake
            db = db / m
        grads |= {f"dZ{layer}": dZ, f"dW{layer}": np.dot(dZ, A_prev.T), f"db{layer}": db}
        dA = np.dot(W.T, dZ)
    return grads


rng = np.random.default_rng(0)
X, Y = rng.normal(size=(4, 5)), np.array([[0, 1, 1, 0, 1]])
start = {"W1": rng.normal(size=(3, 4)), "b1": np.zeros((3, 1)), "W2": rng.normal(size=(1, 3)), "b2": np.zeros((1, 1))}

runs = [("As printed", False, True), ("With + b", True, True), ("With + b, and without the second / m", True, False)]
for number, (title, add_bias, divide_again) in enumerate(runs, 1):
    cost, A, caches = forward(X, Y, tg.track(start), add_bias)
    grads = backward(tg.untrack(A), Y, tg.untrack(caches), divide_again)
    report = tg.compare(cost, grads)
    print(f"=== {title} ===\n{report}\n")
    tg.draw(report).save(out / f"find_the_bug_{number}.png")
print("In out/: find_the_bug_1.png to find_the_bug_3.png")
