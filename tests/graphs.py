"""Graphs for the tests of pictures and derivations."""

import numpy as np
from helpers import leaf
from hypothesis import strategies as st

import tinygrad_edu as tg
from tinygrad_edu import models, nn
from tinygrad_edu.nn import functional as F

AWKWARD = [
    "<w>",
    'a"b',
    "w\\",
    "\\nabla",
    "\\N",
    "fc:w",
    "a&b",
    "&amp;",
    "&#65;",
    "权重",
    "</script>",
    "$x$",
    "]]>",
    "{0}",
    "a  b",
    "%s",
    "it's",
]
names = st.sampled_from(AWKWARD) | st.text(
    st.characters(exclude_categories=["C", "Zl", "Zp"]), min_size=1, max_size=8
).filter(str.strip)

STEPS = [
    lambda a, b: a + b, lambda a, b: a - 2 * b, lambda a, b: a * b, lambda a, b: a / (2 + b**2),
    lambda a, b: a @ b.T / 3,
    lambda a, b: -a.T, lambda a, b: 1 / (1 + np.exp(-a)), lambda a, b: np.tanh(a), lambda a, b: tg.relu(a - b / 2),
    lambda a, b: a - b.mean(0), lambda a, b: a * b.sum(1, keepdims=True), lambda a, b: tg.softmax(a, 0),
    lambda a, b: np.where(a > b, a, b / 3), lambda a, b: a[[0, 0, 2]] + b[1], lambda a, b: a * (b > 0) - (a < 0),
    lambda a, b: np.concatenate([a[:1], b[1:]]), lambda a, b: a.reshape(-1)[::-1].reshape(3, 3),
    lambda a, b: np.sin(a) * b.max(),
    lambda a, b: F.linear(a, b, b[0]) / 3, lambda a, b: a * F.binary_cross_entropy(tg.sigmoid(b), np.eye(3)),
]  # fmt: skip


@st.composite
def programs(draw):
    """A function from three (3, 3) leaves to a number, some of whose values have names."""
    steps = draw(
        st.lists(
            st.tuples(st.sampled_from(STEPS), st.integers(1, 3), st.integers(1, 3), st.booleans()),
            min_size=1,
            max_size=12,
        )
    )

    def program(leaves):
        values = list(leaves)
        for number, (step, i, j, is_named) in enumerate(steps):
            values.extend([step(values[-i], values[-j])])
            values[-1].name = f"h{number}" if is_named else None
        return (values[-1] * sum(leaves)).mean()

    return program


def square_leaves(seed):
    return [leaf(np.random.default_rng([seed, i]).uniform(-1, 1, (3, 3)), name=name) for i, name in enumerate("UVW")]


def neuron(name="w"):
    w, b, x = leaf([0.5, -1.0], name=name), leaf(1.0), tg.Tensor([2.0, 1.5], name="x")
    z = w @ x + b
    a = tg.sigmoid(z)
    return -tg.log(a)


def dense(kind=models.LLayerNet, dims=(3, 4, 2, 1)):
    model, x, y = kind(dims), np.random.default_rng(0).normal(size=(5, dims[0])), [0, 1, 1, 0, 1]
    if kind is models.BPNet:
        return F.half_mse_loss(model(x), y) + nn.l2_penalty(model, 0.005)
    return F.binary_cross_entropy(model(x), y)


def rnn(steps=50):
    rng = np.random.default_rng(0)
    Wx, Wh = tg.track([rng.normal(size=(2, 4)), rng.normal(size=(4, 4)) / 2])
    h = np.zeros((3, 4))
    for x in rng.normal(size=(steps, 3, 2)):
        z = x @ Wx + h @ Wh
        h = np.tanh(z)
    return (h**2).mean()
