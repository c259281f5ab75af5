"""Autograd against the hand-derived gradients."""

import ast
from pathlib import Path

import numpy as np
from helpers import close
from hypothesis import given
from hypothesis import strategies as st
from tinygrad_edu.models import by_hand

from tinygrad_edu import models, nn
from tinygrad_edu.graph import walk
from tinygrad_edu.nn import functional as F

width = st.integers(1, 7)
layer_dims = st.lists(width, min_size=2, max_size=6)
draws = st.tuples(st.integers(1, 12), st.floats(0.01, 2), st.integers(0, 2**32 - 1))  # batch, weight size, seed


def randomised(model, draw):
    m, size, seed = draw
    rng = np.random.default_rng(seed)
    model.load_state_dict({name: size * rng.normal(size=p.shape) for name, p in model.named_parameters()})
    return rng.normal(size=(m, model.layer_dims[0])), rng.integers(0, 2, (m, model.layer_dims[-1]))


def assert_agree(model, loss, manual, per_sample=1):
    loss.backward()
    autograd = {f"d{node.name}": node.grad for node in walk(loss.node)}
    assert {f"d{name}" for name in model.state_dict()} <= manual.keys()
    for key, expected in manual.items():
        close(autograd[key] * (per_sample if key.startswith("dZ") else 1), expected, 1e-10)


@given(width, draws)
def test_perceptron(n_features, draw):
    model = models.Perceptron(n_features)
    x, y = randomised(model, draw)
    assert_agree(model, F.binary_cross_entropy(model(x), y), by_hand.perceptron(model.state_dict(), x, y))


@given(layer_dims, draws)
def test_l_layer_net(dims, draw):
    model = models.LLayerNet(dims)
    x, y = randomised(model, draw)
    assert_agree(model, F.binary_cross_entropy(model(x), y), by_hand.l_layer_net(model.state_dict(), x, y))


@given(layer_dims, draws, st.floats(0, 1))
def test_bp_net(dims, draw, l2):
    model = models.BPNet(dims)
    x, y = randomised(model, draw)
    loss = F.half_mse_loss(model(x), y) + nn.l2_penalty(model, l2)
    assert_agree(model, loss, by_hand.bp_net(model.state_dict(), x, y, l2), per_sample=len(x))


def test_by_hand_shares_no_code_with_the_engine():
    code = "".join(path.read_text() for path in Path(by_hand.__file__).parent.glob("*.py"))
    imports = [n for n in ast.walk(ast.parse(code)) if isinstance(n, (ast.Import, ast.ImportFrom))]
    modules = {getattr(n, "module", n.names[0].name) for n in imports if getattr(n, "level", 0) != 1}
    assert modules == {"__future__", "collections.abc", "typing", "numpy", "numpy.typing"}
