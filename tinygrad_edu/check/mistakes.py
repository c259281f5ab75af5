"""The catalogue of mistakes. Each entry yields wrong rules, in terms of ops, so that it fits any graph.

To add one, write a generator of ``Mistake`` and list it in ``CATALOGUE``.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..autodiff import local_gradient
from ..graph import Node
from ..ops import elementwise, indexing, linalg, losses, reductions
from ..reading import patterns
from ..reading.patterns import SOFTMAX, Activation
from .replay import Change, Site
from .scene import Scene

NEARBY = 6  # how many earlier and later values of the right shape are tried in place of a cached one


@dataclass(eq=False)
class Mistake:
    kind: str
    at: Node  # the first gradient that it spoils
    message: str  # "{amount}" stands for the fitted number
    changes: dict[Site, Any]  # each a Change; in a mistake with a number to fit, change(amount, g, right)
    alike: Hashable = None  # mistakes that share this are also tried all at once, as a loop would make them
    neutral: float | None = None  # for a mistake with a number to fit: the amount at which it does no harm
    amount: float | None = None
    also: list[Node] = field(default_factory=list)  # its other places

    def rules(self, amount: float | None = None) -> dict[Site, Change]:
        amount = self.amount if amount is None else amount
        return (
            {site: partial(change, amount) for site, change in self.changes.items()}
            if self.neutral is not None
            else self.changes
        )


def _nothing(g: Array, right: Array) -> Array:
    return np.zeros_like(right)


# Activations


def activation_rules(scene: Scene) -> Iterator[Mistake]:
    for found in scene.activations:
        for variant, (kind, message, change) in enumerate(_wrong_slopes(scene, found)):
            yield Mistake(kind, found.z, message, {found: change}, alike=(found.op, variant))


def _wrong_slopes(scene: Scene, found: Activation) -> Iterator[tuple[str, str, Change]]:
    z, a, function = found.z.value, found.a.value, found.op.name
    Z, A, dZ, dA = scene.name(found.z), scene.name(found.a), scene.d(found.z), scene.d(found.a)

    if found.op is elementwise.relu:
        yield "relu_mask", (
            f"{dZ} lets every entry of {dA} through. Either the ReLU's mask is left out, or it is {A} >= 0, which is "
            f"true everywhere: the numbers are the same. The mask is {Z} > 0."
        ), lambda g, right: g  # fmt: skip
    yield (
        "activation_derivative_missing",
        f"{dZ} is just {dA}: the derivative of {function} is left out.",
        lambda g, right: g,
    )
    if "relu" in function:
        yield (
            "relu_mask",
            f"The mask in {dZ} is taken from {dA}. It comes from the forward pass: {Z} > 0.",
            lambda g, right: found.backward(g, g),
        )
        return

    twice = f"{dZ} is multiplied by the derivative of {function} twice."
    if patterns.goes_into_cross_entropy(found.a, scene.uses):
        twice += f" Under cross-entropy, {A} - Y already holds it."
    yield (
        "activation_derivative_twice",
        twice,
        lambda g, right: right * a * (1 - a) if found.op is SOFTMAX else found.backward(right, z, a),
    )
    if found.op is SOFTMAX:
        yield (
            "unknown",
            f"{dZ} treats softmax entry by entry, like a sigmoid. Each output depends on every input.",
            lambda g, right: g * a * (1 - a),
        )
        return
    yield "derivative_at_output", (
        f"{dZ} takes the derivative of {function} at the output {A}, which applies {function} a second time. "
        f"It belongs at the input {Z}."
    ), lambda g, right: found.backward(g, a)  # fmt: skip
    yield (
        "derivative_at_output",
        f"{dZ} puts {Z} into a formula for the derivative of {function} that is written in its output, {A}.",
        lambda g, right: found.backward(g, z, z),
    )


def other_activation(scene: Scene) -> Iterator[Mistake]:
    for found, op in itertools.product(
        scene.activations, (elementwise.sigmoid, elementwise.tanh, elementwise.relu)
    ):
        if found.op not in (op, SOFTMAX):
            other = Activation(found.z, found.a, op, {}, found.inside)
            message = f"{scene.d(found.z)} uses the derivative of {op.name}, but this layer's activation is {found.op.name}."
            for a in (None, found.a.value):
                change = partial(lambda other, a, g, right: other.backward(g, other.z.value, a), other, a)
                yield Mistake("unknown", found.z, message, {found: change}, alike=(found.op, op, a is None))


def twice_in_fused_loss(scene: Scene) -> Iterator[Mistake]:
    """A loss that takes logits has its activation inside."""
    squashes: dict[Any, Any] = {
        losses.bce_of_logits: elementwise.sigmoid,
        losses.cross_entropy: reductions.softmax,
    }
    for node in scene.nodes:
        if node.op in squashes:
            z = node.inputs[0]
            a = squashes[node.op](z.value)
            message = f"{scene.d(z)} is multiplied by A (1 - A), but A - Y already holds the activation's derivative."
            yield Mistake(
                "activation_derivative_twice",
                z,
                message,
                {(node, 0): lambda g, right, a=a: right * a * (1 - a)},
            )


# Matrix products


def _product(variant: int, other: Array, g: Array, right: Array | None = None) -> Array:
    """One of the eight ways to multiply two matrices: with either transposed, in either order."""
    x, y = (g.T if variant & 1 else g), (other.T if variant & 2 else other)
    return y @ x if variant & 4 else x @ y


def product_shape(variant: int, other: tuple[int, ...], g: tuple[int, ...]) -> tuple[int, int] | None:
    x, y = (g[::-1] if variant & 1 else g), (other[::-1] if variant & 2 else other)
    x, y = (y, x) if variant & 4 else (x, y)
    return (x[0], y[1]) if len(x) == len(y) == 2 and x[1] == y[0] else None


def transposes(scene: Scene) -> Iterator[Mistake]:
    for node, position in scene.products():
        x, other = node.inputs[position], node.inputs[1 - position]
        right = {linalg.matmul: (2, 6), linalg.linear: (0, 1)}[node.op][position]  # type: ignore[index]
        for variant in range(8):
            if (
                variant != right
                and product_shape(variant, np.shape(other.value), node.value.shape) == x.value.shape
            ):
                message = (
                    f"A transpose is missing or extra in {scene.d(x)}, in the product with {scene.name(other)}. "
                    "Equal sizes hide that from NumPy's shape check."
                )
                change = partial(_product, variant, node.args[1 - position])
                yield Mistake(
                    "transpose",
                    x,
                    message,
                    {(node, position): change},
                    alike=(node.op, position, variant, not x.op),
                )


# Cached values


def _nearby(pools: dict[tuple[int, ...], list[Node]], own: Node, user: Node) -> Iterator[tuple[int, Node]]:
    """Other values of ``own``'s shape, with how many places before or after ``user`` they were made."""
    pool = pools.get(np.shape(own.value), [])
    middle = bisect.bisect_left(pool, user.serial, key=lambda node: node.serial)
    for i in range(max(middle - NEARBY, 0), min(middle + NEARBY, len(pool))):
        if pool[i] is not own and not np.array_equal(pool[i].value, own.value):
            yield i - middle, pool[i]


def stale_values(scene: Scene) -> Iterator[Mistake]:
    factors = {node.inputs[position] for node, position in scene.products()}
    ends = {node for found in scene.activations for node in (found.z, found.a)}
    weights: dict[tuple[int, ...], list[Node]] = {}
    values: dict[tuple[int, ...], list[Node]] = {}
    for node in scene.nodes:
        if node in factors or node in ends:
            (weights if patterns.unmoved(node).leaf else values).setdefault(np.shape(node.value), []).append(
                node
            )

    def message(x: Node, used: Node, right: Node) -> str:
        return f"{scene.d(x)} uses {scene.name(used)} where {scene.name(right)} belongs. Check the index into the cache."

    for node, position in scene.products():
        x, own = node.inputs[position], node.inputs[1 - position]
        is_weight = patterns.unmoved(own).leaf is not None
        for offset, other in _nearby(weights if is_weight else values, own, own if is_weight else node):
            change = partial(_with_operand, node, position, other.value)
            yield Mistake(
                "stale_value",
                x,
                message(x, other, own),
                {(node, position): change},
                alike=(node.place[0], position, offset),
            )
    inputs = {found.z for found in scene.activations}
    for found in scene.activations:
        for offset, other in _nearby(values, found.z, found.a):
            if other in inputs:
                slope = partial(lambda found, z, g, right: found.backward(g, z), found, other.value)
                yield Mistake(
                    "stale_value",
                    found.z,
                    message(found.z, other, found.z),
                    {found: slope},
                    alike=(found.op, offset),
                )


def _with_operand(node: Node, position: int, other: Array, g: Array, right: Array | None = None) -> Array:
    """A product's rule, with ``other`` in place of the other factor."""
    args = list(node.args)
    args[1 - position] = other
    return local_gradient(node, position, g, node.value, args)


def updated_weights(scene: Scene) -> Iterator[Mistake]:
    for node, position in scene.products():
        x, factor = node.inputs[position], node.inputs[1 - position]
        weight = patterns.unmoved(factor)
        if weight.leaf and weight in scene.grads and (factor is weight or factor.inputs[0] is weight):
            step = (
                scene.grads[weight]
                if factor is weight
                else factor.op.forward(scene.grads[weight], **factor.options)
            )  # type: ignore[union-attr]
            message = (
                f"{scene.d(x)} uses {scene.name(weight)} after its update, at a rate of {{amount}}. "
                "Compute all gradients first, and then update."
            )
            change = partial(
                lambda node, position, step, rate, g, right: (
                    right - rate * _with_operand(node, position, step, g)
                ),
                node,
                position,
                step,
            )
            yield Mistake("stale_value", x, message, {(node, position): change}, alike="updated", neutral=0)


# Values that are used more than once


def regularizers(scene: Scene) -> Iterator[Mistake]:
    for node in scene.nodes:
        name, d = (scene.name(node), scene.d(node)) if node.leaf else ("", "")
        if edges := scene.penalties(node):
            message = f"The cost has a penalty on {name}, and {d} leaves its gradient out."
            yield Mistake("regularizer_missing", node, message, dict.fromkeys(edges, _nothing))
        elif node.leaf:
            message = f"{d} has a term {{amount}} · {name}, but the cost has no L2 penalty on {name}. Add it there, or drop it here."
            yield Mistake(
                "regularizer_missing",
                node,
                message,
                {node: lambda decay, g, right, w=node.value: right + decay * w},
                neutral=0,
            )


def overwritten(scene: Scene) -> Iterator[Mistake]:
    hidden = {node for found in scene.activations for node in found.inside}
    for node in scene.nodes:
        penalties = {user for user, _ in scene.penalties(node)}
        uses = [edge for edge in scene.uses[node] if node.requires_grad and edge[0] not in penalties]
        if len(uses) > 1 and not all(user in hidden or user.op is indexing.setitem for user, _ in uses[-1:]):
            for kept in range(len(uses)) if len(uses) < 5 else (0, len(uses) - 1):
                message = (
                    f"{scene.name(node)} is used {len(uses)} times, and {scene.d(node)} holds the share of only one use. "
                    "The shares add up: write += where you have =."
                )
                dropped = dict.fromkeys(uses[:kept] + uses[kept + 1 :], _nothing)
                yield Mistake(
                    "overwritten_gradient",
                    node,
                    message,
                    dropped,
                    alike=(node.place[0], kept) if node.op else None,
                )  # type: ignore[arg-type]
        if node.op is indexing.getitem and indexing.may_repeat(index := node.options["index"]):
            x = node.inputs[0]
            message = f"An index into {scene.name(x)} repeats, and {scene.d(x)} keeps one write for it. NumPy's += does that too: use np.add.at."
            yield Mistake(
                "overwritten_gradient",
                x,
                message,
                {(node, 0): lambda g, right, index=index: indexing.setitem(0 * right, g, index=index)},
            )


# Constant factors


def _times(factor: float, g: Array, right: Array) -> Array:
    return factor * right


def scales(scene: Scene) -> Iterator[Mistake]:
    inputs = {found.z for found in scene.activations}
    for node in scene.grads:
        if node.op and node not in scene.names.labels and node not in inputs and node not in scene.keyed:
            continue
        d = scene.d(node)
        yield Mistake(
            "scale",
            node,
            f"{d} is {{amount}}",
            {node: _times},
            alike=node.place[0] if node.op else None,
            neutral=1,
        )
        if penalties := scene.penalties(node):
            others = [edge for edge in scene.consumers(node) if edge not in penalties]
            for edges, part in ((others, "data"), (penalties, "penalty")):
                yield Mistake(
                    "scale",
                    node,
                    f"The {part} term of {d} is {{amount}}",
                    dict.fromkeys(edges, _times),
                    neutral=1,
                )


# Of mistakes that fit equally well, the first one listed is reported and the others are named beside it.
CATALOGUE: list[Callable[[Scene], Iterator[Mistake]]] = [
    activation_rules, twice_in_fused_loss, regularizers, scales, transposes, overwritten, updated_weights,
    stale_values, other_activation,
]  # fmt: skip


def misshapen(scene: Scene, node: Node, shape: tuple[int, ...]) -> Iterator[tuple[str, str, Array]]:
    """Mistakes that may change a gradient's shape, and so cannot be replayed: their kind, message and result."""
    d, right = scene.d(node), scene.grads[node]
    for z in scene.biased_by(node)[:1]:
        g = sum(
            scene.grads[z]
            for z in scene.biased_by(node)
            if scene.grads[z].shape == scene.grads[scene.biased_by(node)[0]].shape
        )
        advice = f"Each entry of {scene.name(node)} is added to every sample, so {d} sums over the samples, and only over those."
        yield "bias_axis", f"{d} is not summed. {advice}", g
        yield "bias_axis", f"{d} sums all of {scene.d(z)} into one number. {advice}", np.sum(g)
        for axis in range(np.ndim(g)):
            yield (
                "bias_axis",
                f"{d} sums {scene.d(z)} over axis {axis}, the wrong one. {advice}",
                np.sum(g, axis),
            )
    if right.ndim == 2:
        yield (
            "transpose",
            f"{d} is the transpose of the right gradient, which has the shape of {scene.name(node)}.",
            right.T,
        )
    for user, position in scene.consumers(node)[:1]:
        if user.op in (linalg.matmul, linalg.linear) and position < 2:
            other, g = user.args[1 - position], scene.grads[user]
            for variant in range(8):
                if product_shape(variant, np.shape(other), g.shape) == shape:
                    yield (
                        "transpose",
                        f"A transpose is missing or extra in the product that gives {d}.",
                        _product(variant, other, g),
                    )
