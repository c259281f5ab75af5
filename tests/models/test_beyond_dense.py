"""LeNet, the sequence classifier and the tree network."""

import numpy as np
import pytest
from helpers import close, leaf
from hypothesis import given, settings
from hypothesis import strategies as st
from tinygrad_edu.models import by_hand

import tinygrad_edu as tg
from tinygrad_edu import models, nn, optim
from tinygrad_edu.nn import functional as F

seeds, small = st.integers(0, 2**32 - 1), st.integers(1, 4)
SYMBOLS = ["a", "b", 7]
trees = st.recursive(
    st.sampled_from(SYMBOLS),
    lambda tree: st.tuples(st.sampled_from(SYMBOLS), st.lists(tree, max_size=3)).map(lambda t: (t[0], *t[1])),
    max_leaves=8,
)


def randomised(model, seed):
    rng = np.random.default_rng(seed)
    for p in model.parameters():
        p.data = rng.normal(size=p.shape) / np.sqrt(p.size / len(p) + 1)
    return rng


def assert_agree(loss, manual, model):
    report = tg.compare(loss, manual)
    assert report.ok, report
    assert not report.unchecked
    assert len(report.rows) >= len(list(model.parameters())) - 1
    for row in report.rows:
        close(row.theirs, row.ours, 1e-10)


@settings(max_examples=12)
@given(st.sampled_from([4, 8, 9, 20, 28]), st.integers(1, 3), small, seeds)
def test_lenet_equals_its_hand_derived_gradients(size, channels, m, seed):
    model = models.LeNet(size, channels, 3)
    rng = randomised(model, seed)
    x, y = rng.normal(size=(m, channels, size, size)), rng.integers(3, size=m)
    assert_agree(F.cross_entropy(model(x), y), by_hand.lenet(model.state_dict(), x, y), model)


@given(small, small, st.integers(1, 3), st.integers(0, 2), seeds)
def test_convolution_and_average_pooling_equal_their_hand_derived_gradients(n_in, n_out, stride, padding, seed):
    conv = nn.Conv2d(n_in, n_out, (2, 3), stride, padding)
    rng = randomised(conv, seed)
    x, W, b = leaf(rng.normal(size=(2, n_in, 7, 8))), conv.weight.numpy(), conv.bias.numpy()
    pooled = nn.AvgPool2d(2)(z := conv(x))
    pooled.backward(g := rng.normal(size=pooled.shape))
    close(z, by_hand.conv_forward(x.numpy(), W, b, stride, padding), 1e-10)
    manual = by_hand.conv_backward(by_hand.avg_pool_backward(g, z.numpy()), x.numpy(), W, stride, padding)
    for tensor, expected in zip((x, conv.weight, conv.bias), manual):
        close(tensor.grad, expected, 1e-10)


@given(small, small, small, st.integers(1, 9), seeds)
def test_backpropagation_through_time(features, hidden, m, steps, seed):
    model = models.SequenceClassifier(features, hidden, 3)
    rng = randomised(model, seed)
    x, y = rng.normal(size=(m, steps, features)), rng.integers(3, size=m)
    assert_agree(F.cross_entropy(model(x), y), by_hand.sequence_classifier(model.state_dict(), x, y), model)


@given(st.lists(trees, min_size=1, max_size=3), small, seeds)
def test_backpropagation_through_a_tree(batch, hidden, seed):
    model = models.TreeNet(SYMBOLS, hidden, 2)
    y = randomised(model, seed).integers(2, size=len(batch))
    assert_agree(F.cross_entropy(model(batch), y), by_hand.tree_net(model.state_dict(), batch, y, SYMBOLS), model)


def small_problems():
    rng = np.random.default_rng(0)
    return [
        (models.LeNet(8, classes=3), rng.normal(size=(3, 8, 8)), by_hand.lenet),
        (models.SequenceClassifier(2, 4, 3), rng.normal(size=(3, 12, 2)), by_hand.sequence_classifier),
        (
            models.TreeNet(SYMBOLS, 4, 3),
            [("a", 7, ("b", "a")), ("b", 7), "a"],
            lambda *args: by_hand.tree_net(*args, SYMBOLS),
        ),
    ]


@pytest.mark.parametrize("which", range(3))
def test_each_network_is_compared_drawn_and_derived(which, tmp_path, capfd):
    model, x, manual = small_problems()[which]
    loss = F.cross_entropy(model(x), [0, 1, 2])
    grads = manual(model.state_dict(), x, [0, 1, 2])
    name = next(iter(model.state_dict()))
    report = tg.compare(loss, grads | {f"d{name}": grads[f"d{name}"] * 3})
    assert [(cause.kind, cause.at) for cause in report.causes] == [("scale", name)]

    for subject, options in ((model, {}), (report, {}), (loss, {"rules": True})):
        tg.draw(subject, **options).save(tmp_path / "picture.svg")
    tg.draw(loss).save(tmp_path / "steps.html")
    assert not [line for line in capfd.readouterr().err.splitlines() if "Fontconfig" not in line]

    derivation, module = tg.derive(loss), {}
    exec(derivation.to_numpy(), module)
    for key, value in module["gradients"](**derivation.leaves).items():
        close(value, grads[key], 1e-10)
    assert model.predict(x).shape == (3,)


def test_a_tree_5000_deep_and_a_sequence_of_10000_steps_train():
    tree = 7
    for _ in range(5000):
        tree = ("a", tree, "b")
    for model, x in (
        (models.TreeNet(SYMBOLS, 3, 2), [tree]),
        (models.SequenceClassifier(1, 3, 2), np.ones((1, 10_000))),
    ):
        loss = F.cross_entropy(model(x), [1])
        loss.backward()
        optim.SGD(model.parameters(), lr=0.01).step()
        assert F.cross_entropy(model(x), [1]).item() < loss.item()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.TreeNet(SYMBOLS, 2, 2)([("c", 7)]), "'c' is not one of"),
        (lambda: models.TreeNet(SYMBOLS, 2, 2)(("a", 7)), "a list of trees"),
        (lambda: models.TreeNet(SYMBOLS, 2, 2)([("a", ())]), "no symbol first"),
        (lambda: models.LeNet(8, 3)(np.ones((2, 8, 8, 3))), "channels last"),
        (lambda: models.SequenceClassifier(2, 3, 2)(np.ones((2, 0, 2))), "sequence is empty"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
