"""Each layer and optimiser against PyTorch's, from the same state_dict."""

import numpy as np
import pytest
from helpers import close, leaf
from hypothesis import given, settings
from hypothesis import strategies as st

from tinygrad_edu import nn, optim

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
small, flag = st.integers(1, 4), st.booleans()


def pairs(low, high):
    return st.integers(low, high) | st.tuples(st.integers(low, high), st.integers(low, high))


def flat(nested):
    return [x for part in nested for x in flat(part)] if isinstance(nested, tuple) else [nested]


def twins(name, *args, **options):
    ours, theirs = getattr(nn, name)(*args, **options), getattr(torch.nn, name)(*args, **options).double()
    rng = np.random.default_rng(0)
    for parameter in ours.parameters():
        parameter.data = rng.normal(size=parameter.shape) / 2
    assert list(ours.state_dict()) == list(theirs.state_dict())
    theirs.load_state_dict({key: torch.tensor(value.numpy()) for key, value in ours.state_dict().items()})
    return ours, theirs


def assert_alike(ours, theirs, *arrays, call=lambda layer, *xs: layer(*xs)):
    inputs, their_inputs = [leaf(x) for x in arrays], [torch.tensor(x, requires_grad=True) for x in arrays]
    outputs, their_outputs = flat(call(ours, *inputs)), flat(call(theirs, *their_inputs))
    weights = [normal(*out.shape) for out in outputs]
    for layer, outs, convert in ((ours, outputs, np.asarray), (theirs, their_outputs, torch.tensor)):
        layer.zero_grad()
        sum((out * convert(w)).sum() for out, w in zip(outs, weights)).backward()
    for a, b in zip([*outputs, *ours.state_dict().values()], [*their_outputs, *theirs.state_dict().values()]):
        close(a, b.detach().numpy(), 1e-9)
    for a, b in zip([*inputs, *ours.parameters()], [*their_inputs, *theirs.parameters()], strict=True):
        close(a.grad, b.grad.numpy(), 1e-9)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


batches = st.sampled_from([(), (1,), (3,)])


@given(
    small, small, pairs(1, 3), pairs(1, 3), pairs(0, 2) | st.sampled_from(["same", "valid"]), pairs(1, 2), flag, batches
)
def test_conv2d(n_in, n_out, kernel, stride, padding, dilation, bias, batch):
    layers = twins("Conv2d", n_in, n_out, kernel, 1 if padding == "same" else stride, padding, dilation, bias=bias)
    assert_alike(*layers, normal(*batch, n_in, 6, 7))


def test_conv2d_on_images_that_take_several_bands():
    assert_alike(*twins("Conv2d", 3, 4, 5, padding=2), normal(20, 3, 21, 30))


@given(st.sampled_from(["MaxPool2d", "AvgPool2d"]), pairs(2, 3), st.none() | pairs(1, 3), pairs(0, 1), flag, batches)
def test_pooling_with_and_without_ties(name, kernel, stride, padding, tied, batch):
    x = normal(*batch, 2, 7, 6)
    assert_alike(*twins(name, kernel, stride, padding), x.round() if tied else x)


def test_dilated_max_pooling():
    assert_alike(*twins("MaxPool2d", 2, 1, 0, 2), normal(2, 2, 5, 6))


@settings(max_examples=100)
@given(
    st.sampled_from(["RNN", "relu", "GRU", "LSTM"]), small, small, st.integers(1, 3), flag, flag, flag, small, batches
)
def test_recurrent_layers(name, n_in, hidden, layers, bias, batch_first, has_start, steps, batch):
    name, options = ("RNN", {"nonlinearity": name}) if name == "relu" else (name, {})
    both = twins(name, n_in, hidden, layers, bias=bias, batch_first=batch_first, **options)
    x = normal(*batch, steps, n_in) if batch_first else normal(steps, *batch, n_in)
    h = normal(layers, *batch, hidden)
    if has_start and name == "LSTM":
        assert_alike(*both, x, h, h + 1, call=lambda layer, x, h, c: layer(x, (h, c)))
    else:
        assert_alike(*both, x, *[h] * has_start)


@given(small, st.integers(2, 5), st.sampled_from([(), (1,), (3,)]), flag)
def test_batch_norm_in_training_and_after(features, m, length, affine):
    ours, theirs = twins("BatchNorm1d", features, 1e-3, 0.3, affine)
    for scale in (1, 3):
        assert_alike(ours, theirs, scale * normal(m, features, *length))
    assert_alike(ours.eval(), theirs.eval(), normal(1, features, *length))


@given(st.lists(small, min_size=1, max_size=2), batches, flag, flag)
def test_layer_norm(shape, batch, affine, bias):
    assert_alike(*twins("LayerNorm", shape, 1e-3, affine, bias), normal(*batch, *shape))


@given(st.lists(st.integers(0, 4), min_size=1, max_size=6))
def test_embedding(rows):
    def call(layer):
        return layer([rows] if isinstance(layer, nn.Module) else torch.tensor([rows]))

    assert_alike(*twins("Embedding", 5, 3), call=call)


@pytest.mark.parametrize(
    "layer", [("Linear", 4, 2), ("Sigmoid",), ("Tanh",), ("ReLU",), ("LeakyReLU", 0.2), ("Softmax", 1), ("Flatten",)]
)
def test_simple_layers(layer):
    assert_alike(*twins(*layer), normal(2, 3, 4))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("Adam", {}),
        ("Adam", {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        ("AdamW", {}),
    ],
)
def test_optimisers_follow_pytorchs_for_100_steps(name, options):
    ours, theirs = twins("Linear", 3, 2)
    runs = (ours, optim, nn, normal(5, 3)), (theirs, torch.optim, torch.nn.utils, torch.tensor(normal(5, 3)))
    for layer, optimizers, utilities, x in runs:
        optimizer = getattr(optimizers, name)(layer.parameters(), lr=0.02, **options)
        for _ in range(100):
            optimizer.zero_grad()
            ((layer(x).tanh() - 0.5) ** 2).sum().backward()
            utilities.clip_grad_norm_(layer.parameters(), 1.0)
            optimizer.step()
    for a, b in zip(ours.parameters(), theirs.parameters()):
        close(a, b.detach().numpy(), 1e-9)
