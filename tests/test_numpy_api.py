import numpy as np
import pytest
import scipy.special
from helpers import close, gradient, leaf


def test_a_forward_pass_written_in_numpy_runs_unchanged():
    X, Y = np.array([[1.0, 2.0, -1.0], [0.5, 0.0, 3.0]]), np.array([[1, 0, 1]])
    w = np.array([[0.3], [-0.2]])

    def cost(w):
        A = 1 / (1 + np.exp(-np.dot(w.T, X)))
        return np.squeeze(-np.sum(np.multiply(Y, np.log(A)) + (1 - Y) * np.log(1 - A)) / X.shape[1])

    close(cost(leaf(w)), cost(w))
    close(gradient(cost, w), X @ (scipy.special.expit(w.T @ X) - Y).T / 3)


def test_scipys_sigmoid_is_recorded():
    close(gradient(scipy.special.expit, [0]), [0.25])


def test_functions_with_no_gradient_to_lose_answer_on_values():
    w = leaf([[1, 3], [4, 2]])
    assert np.argmax(w, axis=1).tolist() == w.argmax(1).tolist() == [1, 0]
    assert np.allclose(w, w)
    assert np.zeros_like(w).shape == np.shape(w) == (2, 2)
    assert np.median(w.detach()) == 2.5


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (np.sort, "np.sort"),
        (np.arcsin, "np.arcsin"),
        (np.linalg.inv, "np.linalg.inv"),
        (np.add.reduce, "np.add.reduce"),
        (lambda w: np.sum(w, where=True), "np.sum with where="),
        (lambda w: np.exp(w, where=True), "np.exp with where="),
        (lambda w: np.append(np.ones(2), values=w), "np.append"),
        (lambda w: np.ones((2, 2)).__iadd__(w), "np.add cannot write"),
    ],
)
def test_any_other_function_raises_and_names_itself(call, name):
    with pytest.raises(TypeError, match=name):
        call(leaf(np.eye(2)))


def test_an_array_can_be_updated_in_place_by_a_gradient():
    w, array = leaf([1, 2]), np.zeros(2)
    (w * w).sum().backward()
    array -= w.grad
    assert type(array) is np.ndarray
    close(array, [-2, -4])
