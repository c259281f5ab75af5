import copy
import pickle

import numpy as np
import pytest
from helpers import close, leaf

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.nn import functional as F


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = leaf(2.0)
        self.stack = [nn.Linear(2, 2), (nn.Dropout(), {"head": nn.Linear(2, 1, bias=False)})]
        self.again = self.stack[0]
        self.stack[0].parent = self


def test_parameters_are_found_in_plain_containers_and_count_once():
    names = [name for name, _ in Nested().named_parameters()]
    assert names == ["scale", "stack.0.weight", "stack.0.bias", "stack.1.1.head.weight"]


def test_eval_reaches_every_module():
    model = Nested().eval()
    assert [m.training for m in model.modules()] == [False] * 4
    assert model.train().stack[1][0].training


def test_repr_shows_the_structure():
    model = nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.ReLU()))
    assert repr(model) == "Sequential(\n  (0): Linear(2, 3)\n  (1): Sequential(\n    (0): ReLU()\n  )\n)"
    assert "(scale): Parameter[]" in repr(Nested())


def test_a_state_dict_is_a_snapshot():
    model = nn.Linear(1, 1)
    best, before = model.state_dict(), model.weight.item()
    tg.fit(model, [[1], [2]], [3, 5], loss=F.mse_loss, optimizer=tg.optim.SGD(model.parameters(), 0.1), epochs=3)
    assert best["weight"].item() == before != model.weight.item()
    model.load_state_dict(best)
    assert model.weight.item() == before


def test_a_state_that_does_not_fit_is_described_and_changes_nothing():
    model = nn.Sequential(nn.Linear(2, 1), nn.Linear(1, 1))
    before = model[0].bias.item()
    with pytest.raises(ValueError, match=r"1.bias is missing; x is not in the model; 1.weight has shape \(2,\)"):
        model.load_state_dict({"0.weight": [[1, 1]], "0.bias": [9], "1.weight": [1, 1], "x": 0})
    assert model[0].bias.item() == before


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copied_model_and_optimiser_train_like_the_originals_and_apart(clone):
    def train(model, optimizer):
        tg.fit(model, [[1], [2]], [3, 5], loss=F.mse_loss, optimizer=optimizer, epochs=3)
        return model.weight.item()

    model = nn.Linear(1, 1)
    pair = model, tg.optim.Adam(model.parameters(), 0.1)
    before = train(*pair)
    twin = train(*clone(pair))
    assert model.weight.item() == before
    assert train(*pair) == twin != before


@pytest.mark.parametrize(
    ("layer", "shape", "advice"),
    [
        (nn.Linear(12288, 7), (12288, 209), r"\(m, 12288\), but got \(12288, 209\).\n.*x\.T"),
        (nn.Linear(1, 2), (5,), r"reshape\(-1, 1\)"),
        (nn.Linear(64, 2), (5, 8, 8), "Flatten"),
    ],
)
def test_linear_explains_a_wrong_shape(layer, shape, advice):
    with pytest.raises(ValueError, match=advice):
        layer(np.zeros(shape))


def test_a_float32_layer_computes_in_float32_whatever_it_is_given():
    layer = nn.Linear(2, 1, dtype=np.float32)
    assert {layer(x).dtype for x in ([[1, 2]], np.ones((1, 2)), tg.Tensor([[1, 2]]))} == {np.dtype(np.float32)}


def test_layers_without_parameters_apply_their_functions():
    x = np.array([[[-1.0, 2.0]]])
    close(nn.Sequential(nn.Flatten(), nn.LeakyReLU(0.5), nn.Tanh())(x), np.tanh([[-0.5, 2]]))
    close(nn.Softmax(dim=0)(x), np.ones_like(x))


def test_dropout_keeps_the_mean_repeats_under_a_seed_and_rests_in_eval():
    layer, x = nn.Dropout(0.25), leaf(np.ones(10_000))
    out = layer(x)
    out.sum().backward()
    assert set(out.tolist()) == {0, 4 / 3}
    close(out.mean(), 1.0, 0.02)
    close(x.grad, out)
    tg.manual_seed(0)
    close(layer(x), out)
    close(layer.eval()(x), x)


@pytest.mark.parametrize(
    ("start", "std"),
    [
        (nn.init.xavier_normal_, (2 / 500) ** 0.5),
        (nn.init.xavier_uniform_, (2 / 500) ** 0.5),
        (nn.init.kaiming_normal_, (2 / 400) ** 0.5),
        (nn.init.kaiming_uniform_, (2 / 400) ** 0.5),
        (lambda w: w, (1 / 400 / 3) ** 0.5),
    ],
)
def test_starts_have_their_stated_spread(start, std):
    assert start(nn.Linear(400, 100).weight).std().item() == pytest.approx(std, rel=0.02)


@pytest.mark.parametrize(
    "build", [lambda: nn.Linear(0, 1), lambda: nn.Linear(2.5, 1), lambda: nn.Dropout(2), lambda: nn.Sequential(nn.ReLU)]
)
def test_bad_arguments_are_refused_at_once(build):
    with pytest.raises((ValueError, TypeError), match="but got"):
        build()
