"""One whole training step in each library's own idiom. Each builder returns ``step() -> loss``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from workloads import RATE, Workload

Step = Callable[[], Any]


def _sequential(nn: Any, work: Workload, **options: Any) -> Any:
    """Our nn and PyTorch's spell this alike. The model ends in logits, the faster idiom for both."""
    layers = []
    for n_in, n_out in zip(work.dims, work.dims[1:]):
        layers += [nn.Linear(n_in, n_out, **options), nn.Sigmoid() if work.hidden == "sigmoid" else nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def _module_step(model: Any, loss_of: Any, optimizer: Any, x: Any, y: Any) -> Step:
    def step() -> Any:
        optimizer.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def ours(work: Workload, dtype: DTypeLike = np.float32) -> Step:
    import tinygrad_edu as tg

    x, y, start = work.arrays(dtype)
    model = _sequential(tg.nn, work, dtype=dtype)
    model.load_state_dict(dict(zip(model.state_dict(), start)))
    optimizer = tg.optim.SGD(model.parameters(), lr=RATE)
    return _module_step(
        model, tg.nn.functional.binary_cross_entropy_with_logits, optimizer, tg.Tensor(x), tg.Tensor(y)
    )


def pytorch(work: Workload, retain: bool = False) -> Step:
    """With ``retain``, the graph and the intermediate gradients are kept, as ours always are."""
    import torch

    x, y, start = work.arrays()
    model = _sequential(torch.nn, work)
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, start))))
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    loss_of = torch.nn.functional.binary_cross_entropy_with_logits
    inputs, labels = torch.tensor(x), torch.tensor(y)
    if not retain:
        return _module_step(model, loss_of, optimizer, inputs, labels)

    def step() -> Any:
        optimizer.zero_grad()
        values = [inputs]
        for layer in model:
            values.append(layer(values[-1]))
            values[-1].retain_grad()
        loss = loss_of(values[-1], labels)
        loss.backward(retain_graph=True)
        optimizer.step()
        return loss

    return step


def _functional_loss(xp: Any, work: Workload) -> Callable[..., Any]:
    """The loss as a pure function, for the libraries that wrap NumPy."""

    def loss(params: list[Any], x: Any, y: Any) -> Any:
        for W, b in zip(params[:-2:2], params[1::2]):
            z = xp.dot(x, W.T) + b
            x = 1 / (1 + xp.exp(-z)) if work.hidden == "sigmoid" else xp.maximum(z, 0)
        z = xp.dot(x, params[-2].T) + params[-1]
        return xp.mean(xp.logaddexp(0, z) - y * z)

    return loss


def jax_jit(work: Workload) -> Step:
    import jax

    x, y, params = jax.device_put(work.arrays())
    value_and_grad = jax.value_and_grad(_functional_loss(jax.numpy, work))

    def update(params: list[Any], x: Any, y: Any) -> tuple[Any, list[Any]]:
        loss, grads = value_and_grad(params, x, y)
        return loss, [p - RATE * g for p, g in zip(params, grads)]

    compiled = jax.jit(update, donate_argnums=0)

    def step() -> Any:
        loss, params[:] = compiled(params, x, y)
        return loss  # the timer waits for the last one, so that JAX can run ahead of Python

    return step


def hips_autograd(work: Workload) -> Step:
    import autograd
    import autograd.numpy

    x, y, params = work.arrays()
    value_and_grad = autograd.value_and_grad(_functional_loss(autograd.numpy, work))

    def step() -> Any:
        loss, grads = value_and_grad(params, x, y)
        for p, g in zip(params, grads):
            p -= RATE * g
        return loss

    return step


def numpy_by_hand(work: Workload) -> Step:
    x, y, params = work.arrays()
    layers, smooth = list(zip(params[::2], params[1::2])), work.hidden == "sigmoid"

    def step() -> Any:
        inputs = [x]
        for W, b in layers[:-1]:
            z = inputs[-1] @ W.T + b
            inputs.append(1 / (1 + np.exp(-z)) if smooth else np.maximum(z, 0))
        z = inputs[-1] @ layers[-1][0].T + layers[-1][1]
        loss = np.mean(np.logaddexp(0, z) - y * z)
        dz = (1 / (1 + np.exp(-z)) - y) / len(x)
        for (W, b), a in zip(layers[::-1], inputs[::-1]):
            dW, db = dz.T @ a, dz.sum(0)
            if a is not x:
                dz = dz.dot(W) * (a * (1 - a) if smooth else a > 0)
            W -= RATE * dW
            b -= RATE * db
        return loss

    return step
