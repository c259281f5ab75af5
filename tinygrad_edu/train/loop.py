"""fit: forward, cost, backward, step, over and over."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .. import nonfinite, source
from ..graph import no_grad
from ..nn.inputs import require_count
from ..nn.module import Module
from ..optim import Optimizer
from ..tensor import Tensor
from . import data
from .advice import advice
from .objective import LossFunction, Objective


@dataclass(repr=False)
class History:
    """A run's figures, one per epoch. Costs include the L2 term.

    ``loss`` and ``accuracy`` are taken before each step, and averaged over the epoch's samples. ``val_loss`` and
    ``val_accuracy`` are taken after each epoch. Accuracies stay empty unless a built-in loss meets class labels.
    """

    loss: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    val_accuracy: list[float] = field(default_factory=list)
    diverged: bool = False

    def __repr__(self) -> str:
        last = [
            f"{name}={values[-1]:.6g}" for name, values in vars(self).items() if values and name != "diverged"
        ]
        return f"History({', '.join([f'{len(self.loss)} epochs', *last, *['diverged'] * self.diverged])})"


def fit(
    model: Module,
    x: Any,
    y: Any,
    *,
    loss: LossFunction,
    optimizer: Optimizer,
    epochs: int,
    batch_size: int | None = None,
    l2: float = 0,
    validation: tuple[Any, Any] | None = None,
    progress: bool | None = None,
) -> History:
    """Train ``model`` on the rows of ``x`` and ``y``: arrays, lists, Tensors or pandas objects.

    With no ``batch_size`` an epoch is one full-batch step. ``l2`` adds ``(l2 / 2) Σ W²``, biases left out.
    ``validation`` is a pair ``(x, y)``. A progress bar shows on a terminal or in a notebook, or as ``progress``
    says. If training diverges, it stops with a warning and leaves the last finite weights.
    """
    require_count("epochs", epochs, least=0)
    if batch_size is not None:
        require_count("batch_size", batch_size)
    if set(model.parameters()).isdisjoint(optimizer.parameters()):
        raise ValueError(
            "The optimiser holds none of this model's parameters. Build it from model.parameters()."
        )
    if validation is not None and not (isinstance(validation, (tuple, list)) and len(validation) == 2):
        raise TypeError(f"validation is a pair (x, y), but got a {type(validation).__name__}.")
    x, y = data.samples(model, x, y)
    objective = Objective(model, loss, l2, y)
    history, steps, base_rate, m = History(), 0, None, len(x)

    with _modes_kept(model) as set_training, _progress_bar(epochs, progress) as show:
        if validation is not None:
            validation = data.samples(model, *validation, prefix="the validation ")
            _validate(model, objective, validation, History(), set_training)  # bad data fails before any step
        set_training(True)
        optimizer.zero_grad()

        for _ in range(epochs):
            mean_cost = accuracy = 0.0
            for x_batch, y_batch in data.batches(x, y, batch_size):
                output = model(x_batch)
                cost = objective.cost(output, y_batch)
                if steps == 0:
                    base_rate = objective.base_rate_cost(output)
                if trouble := _step(cost, optimizer):
                    history.diverged = True
                    source.warn(
                        f"Training diverged at step {steps}, and stopped with the last finite weights. {trouble} "
                        "Try a lower learning rate, or scale the data.",
                        RuntimeWarning,
                    )
                    return history
                steps, weight = steps + 1, len(x_batch) / m
                mean_cost += weight * cost.item()
                if objective.classifies:
                    accuracy += weight * objective.accuracy(output, y_batch)

            history.loss.append(mean_cost)
            if objective.classifies:
                history.accuracy.append(accuracy)
            if validation is not None:
                _validate(model, objective, validation, history, set_training)
            show(mean_cost)

    if history.loss and (message := advice(history.loss, base_rate, cost.node)):
        source.warn(message)
    return history


def _step(cost: Tensor, optimizer: Optimizer) -> str | None:
    """Take one step, or say why none can be taken."""
    if not math.isfinite(cost.item()):
        return f"The cost is {cost.item()}: {nonfinite.value_cause(cost.node)}."
    cost.backward()
    try:
        optimizer.step()
    except FloatingPointError as error:
        return str(error)
    return None


def _validate(
    model: Module,
    objective: Objective,
    pair: tuple[Tensor, Tensor],
    into: History,
    set_training: Callable[[bool], None],
) -> None:
    x, y = pair
    set_training(False)
    with no_grad():
        output = model(x)
        into.val_loss.append(objective.cost(output, y).item())
    set_training(True)
    if objective.classifies:
        into.val_accuracy.append(objective.accuracy(output, y))


@contextlib.contextmanager
def _modes_kept(model: Module) -> Iterator[Callable[[bool], None]]:
    """Gives a switch between training and evaluation, and puts each module's own mode back at the end."""
    modes = [(module, module.training) for module in model.modules()]

    def set_training(training: bool) -> None:
        for module, _ in modes:
            module.training = training

    try:
        yield set_training
    finally:
        for module, training in modes:
            module.training = training


@contextlib.contextmanager
def _progress_bar(epochs: int, wanted: bool | None) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with each epoch's cost."""
    if wanted is None:
        wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not wanted:
        yield lambda cost: None
        return
    from tqdm import tqdm

    with tqdm(total=epochs, unit="epoch") as bar:

        def show(cost: float) -> None:
            bar.set_postfix_str(f"cost {cost:.4g}", refresh=False)
            bar.update()

        yield show
