import numpy as np
import pytest
from hypothesis import find, given
from hypothesis import strategies as st
from learner import sigmoid

import tinygrad_edu as tg


def grade(network, wrong_from_layers=99):
    params, X, Y = network
    L, m = len(params) // 2, X.shape[1]
    tracked, As = tg.track(params), [X]
    for n in range(1, L + 1):
        As.append(sigmoid(tracked[f"W{n}"] @ As[-1] + tracked[f"b{n}"]))
    cost, As = ((As[-1] - Y) ** 2).sum() / (2 * m), tg.untrack(As)
    grads, dA = {}, (As[-1] - Y) / m
    for n in range(L, 0, -1):
        dZ = dA if L - n + 1 >= wrong_from_layers else dA * As[n] * (1 - As[n])
        grads |= {f"dW{n}": dZ @ As[n - 1].T, f"db{n}": dZ.sum(1)}
        dA = params[f"W{n}"].T @ dZ
    tg.testing.assert_gradients_match(cost, grads)


@given(tg.testing.networks(tg.testing.layer_dims(outputs=3)) | tg.testing.networks(dtype=np.float32))
def test_a_right_backward_pass_is_accepted(network):
    grade(network)


def test_the_smallest_failing_network_is_found():
    def fails(network):
        try:
            grade(network, wrong_from_layers=2)
        except AssertionError as error:
            return "activation_derivative_missing" in str(error)
        return False

    params, X, _ = find(tg.testing.networks(), fails)
    assert ([p.shape for p in params.values()], X.shape) == ([(1, 1)] * 4, (1, 3))


def test_a_missing_gradient_fails():
    w, b = tg.track([1.0, 2.0])
    with pytest.raises(AssertionError, match="No gradient was given for b"):
        tg.testing.assert_gradients_match(w * b, {"dw": 2})


@given(st.data())
def test_rows_fit_the_models(data):
    dims = data.draw(tg.testing.layer_dims())
    model = tg.models.LLayerNet(dims)
    model.load_state_dict(data.draw(tg.testing.parameters(dims, "rows")))
    x, y = data.draw(tg.testing.batches(dims, "rows"))
    assert model(x).shape == y.shape
