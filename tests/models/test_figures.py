"""The published and reference figures, through models and tg.fit, to every digit given."""

import numpy as np
import pytest
from sklearn.datasets import make_moons
from tinygrad_edu.models import starts

import tinygrad_edu as tg
from tinygrad_edu import models, nn, optim
from tinygrad_edu.nn import functional as F

both_ways = pytest.mark.parametrize("compile", [False, True], ids=["plain", "compiled"])


@pytest.mark.parametrize(
    ("build", "lr", "steps", "costs", "accuracies"),
    [
        (lambda: models.Perceptron(12288, start=starts.zeros), 0.005, 2000,
         {0: 0.693147, 1000: 0.214820, 1900: 0.140872}, [0.990431, 0.70]),
        (lambda: models.Perceptron(12288), 0.005, 2000,
         {0: 1.253964, 1900: 0.140480}, [0.990431, 0.70]),
        (lambda: models.LLayerNet([12288, 7, 1]), 0.005, 2000,
         {0: 0.984759, 1000: 0.324741, 1900: 0.184298}, [0.980861, 0.76]),
        (lambda: models.LLayerNet([12288, 20, 7, 5, 1], start=starts.scaled_normal), 0.0075, 2500,
         {0: 0.771749, 1000: 0.315187, 2400: 0.092878}, [0.985646, 0.80]),
    ],
    ids=["perceptron from zeros", "perceptron", "two layers", "four layers"],
)  # fmt: skip
@both_ways
def test_cats(cats, compile, build, lr, steps, costs, accuracies):
    tg.manual_seed(1)
    model = build()
    optimizer = optim.SGD(model.parameters(), lr)
    history = tg.fit(model, *cats[:2], loss=F.binary_cross_entropy, optimizer=optimizer, epochs=steps, compile=compile)
    assert {step: round(history.loss[step], 6) for step in costs} == costs
    assert [round(np.mean(model.predict(x) == y), 6) for x, y in (cats[:2], cats[2:])] == accuracies


@both_ways
def test_moons(compile):
    x, y = make_moons(400, noise=0.2, random_state=0)
    model = models.BPNet([2, 3, 1])
    optimizer = optim.SGD(model.parameters(), 0.2)
    tg.fit(model, x[:320], y[:320], loss=F.half_mse_loss, optimizer=optimizer, epochs=10_000, l2=0.005, compile=compile)
    cost = F.half_mse_loss(model(x[:320]), y[:320]) + nn.l2_penalty(model, 0.005)
    wrong = model.predict(x) != y
    assert (round(cost, 6), wrong[:320].mean(), wrong[320:].mean()) == (0.095905, 0.1625, 0.0625)
