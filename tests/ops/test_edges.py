"""Ops where naive formulas overflow, divide by zero, or have no derivative."""

import numpy as np
import pytest
from helpers import close, gradient, leaf

import tinygrad_edu as tg


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sigmoid", [tg.sigmoid, lambda z: 1 / (1 + tg.exp(-z))])
def test_sigmoid_far_out_is_flat(sigmoid, dtype):
    close(sigmoid(leaf([-800, 800], dtype=dtype)), [0, 1])
    close(gradient(sigmoid, [-800, 800], dtype=dtype), [0, 0])


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda x: tg.where(x > 0, tg.sqrt(x), 3 * x), [-9, 4], [3, 0.25]),
        (lambda x: tg.where(x > 0, x * tg.log(x), 0), [0, 1], [0, 1]),
        (lambda x: tg.where(x != 0, 1 / x, x), [0, 2], [1, -0.25]),
        (lambda x: tg.log(x)[1:], [0, 2], [0, 0.5]),
        (lambda x: tg.norm(x) ** 2, [0, 0], [0, 0]),
        (tg.norm, [0, 0], [0, 0]),
        (lambda x: tg.norm(x, 3), [0, 0], [0, 0]),
        (tg.std, [2, 2, 2], [0, 0, 0]),
        (tg.std, [0.1, 0.1, 0.1], [0, 0, 0]),
        (tg.prod, [4, 0, 5], [0, 20, 0]),
        (tg.prod, [4, 0, 0], [0, 0, 0]),
        (lambda x: x[[0, 0, 2]], [1, 2, 3], [2, 0, 1]),
        (tg.relu, [0], [0]),
        (lambda z: np.maximum(0, z), [0], [0]),
        (lambda z: np.maximum(z, np.zeros_like(z)), [0, 1], [0, 1]),
        (abs, [0], [0]),
        (lambda x: tg.sqrt(x) ** 2, [0], [0]),
        (tg.max, [1, 3, 3], [0, 0.5, 0.5]),
        (lambda x: tg.maximum(x[0], x[1]), [2, 2], [0.5, 0.5]),
        (lambda x: x**0, [0], [0]),
        (lambda x: x ** np.array([0.0, 1.0, 2.0]), [0, 0, 0], [0, 1, 0]),
        (lambda b: 0.0**b, [2], [0]),
        (lambda z: tg.softmax(z)[0], [1000, 0], [0, 0]),
        (lambda z: tg.log_softmax(z)[1], [1000, 0], [-1, 1]),
        (tg.logsumexp, [0, -np.inf, 0], [0.5, 0, 0.5]),
        (lambda z: tg.logsumexp(tg.logsumexp(z, 1)), [[-np.inf, -np.inf], [1, 1]], [[0, 0], [0.5, 0.5]]),
        (tg.softplus, [-800, 800], [0, 1]),
    ],
)
def test_gradient_at_an_awkward_point(function, at, expected):
    close(gradient(function, at), expected)
    x = leaf(at)
    close(tg.grad(function(x).sum(), [x], create_graph=True)[0], expected)


def test_softmax_and_logsumexp_stay_finite():
    close(tg.softmax(tg.Tensor([1000, 0])), [1, 0])
    close(tg.logsumexp(tg.Tensor([1000, -np.inf])), 1000)


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda w: (3 * w - 6) ** 2, [2], [18]),
        (lambda x: tg.where(x > 0, tg.sqrt(x), x**2), [-9, 4], [2, -1 / 32]),
        (tg.prod, [4, 0, 5], [5, 9, 4]),
        (lambda x: 3 * x, [1], [0]),
    ],
)
def test_second_derivative_where_a_gradient_is_zero(function, at, expected):
    x = leaf(at)
    (slope,) = tg.grad(function(x).sum(), [x], create_graph=True)
    close(tg.grad(slope.sum(), [x])[0], expected)


@pytest.mark.parametrize(
    "product",
    [np.matmul, lambda x, w: tg.einsum("ij,jk", x, w), lambda x, w: tg.nn.functional.linear(x, w.T, leaf([0]))],
)
def test_a_masked_out_row_of_nan_does_not_spoil_a_product(product):
    x = np.array([[1, 2], [np.nan, np.inf]])
    close(gradient(lambda w: tg.where([[True], [False]], product(x, w), 0), [[1], [1]]), [[1], [2]])


def test_a_live_row_of_nan_does_spoil_a_product():
    w = leaf([1, 1])
    with pytest.warns(RuntimeWarning):
        (np.array([[1, np.nan], [3, 4]]) @ w).backward([1, 0])
    close(w.grad, [1, np.nan])


def test_an_infinite_incoming_gradient_stays_non_finite():
    with pytest.warns(RuntimeWarning, match="derivative of sqrt"):
        grad = gradient(lambda x: tg.sqrt(x * np.array([0.0, 1.0]))[:1], [1, 1])
    close(grad, [np.nan, 0])


def test_steps_have_the_texts_values_and_no_slope():
    close(tg.heaviside(tg.Tensor([-1, 0, 1])), [0, 1, 1])
    close(tg.sign(tg.Tensor([-2, 0, 2])), [-1, 0, 1])
    close(gradient(tg.heaviside, [-1, 0, 1]), [0, 0, 0])


def test_an_op_on_arrays_is_its_forward():
    out = tg.sigmoid(np.array([0, 200], np.uint8))
    assert type(out) is np.ndarray
    close(out, [0.5, 1])
    close(tg.sum([[1, 2], [3, 4]], 0), [4, 6])
    close(tg.matmul([[1, 2]], [3, 4]), [11])


def test_a_product_of_mismatched_shapes_gives_both():
    with pytest.raises(ValueError, match=r"\(3, 2\) and \(3, 4\).*transpose"):
        leaf(np.ones((3, 2))) @ np.ones((3, 4))
