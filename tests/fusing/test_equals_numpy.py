"""Fused loops give what NumPy gives. Here every array of two entries or more counts as large."""

import math
import warnings

import numpy as np
import pytest
from helpers import close, leaf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from op_cases import CASES

import tinygrad_edu as tg
from tinygrad_edu import arrays, optim
from tinygrad_edu.fusing import fused, kernel, launch
from tinygrad_edu.native import target
from tinygrad_edu.native.llvm import parsed

pytestmark = pytest.mark.usefixtures("every_target")
dtypes = st.sampled_from([np.float64, np.float32])
shapes = st.lists(st.sampled_from([1, 2, 3, 7, 16, 17, 33]), min_size=1, max_size=3).filter(lambda s: max(s) > 1)
TOLERANCE = {np.float64: 1e-11, np.float32: 2e-4}


def both_ways(function):
    """What it gives with fused loops and with NumPy alone, and how many loops ran."""
    calls, call = [], launch._call
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "_call", lambda *args: calls.append(args[0]) or call(*args))
        patch.setattr(arrays, "LARGE", 2)
        found = function()
        patch.setattr(arrays, "LARGE", math.inf)
        return found, function(), len(calls)


def assert_agrees(function, tolerance):
    found, expected, loops = both_ways(function)
    for ours, numpys in zip(found, expected, strict=True):
        assert (type(ours), ours.dtype) == (type(numpys), numpys.dtype)
        close(ours * 1.0, numpys * 1.0, tolerance)
    return loops


@st.composite
def operands(draw, shape):
    """An array that broadcasts to the shape, with its axes in any order in memory, perhaps reversed or with gaps."""
    own = [draw(st.sampled_from([n, n, n, 1])) for n in shape]
    order, steps = draw(st.permutations(range(len(own)))), [draw(st.sampled_from([1, 1, 1, 1, -1, 2])) for _ in own]
    stored = np.random.default_rng(draw(st.integers(0, 99))).uniform(0.8, 1.2, [own[a] * abs(steps[a]) for a in order])
    array = stored.astype(draw(st.shared(dtypes, key="dtype"))).transpose(np.argsort(order))
    return array[tuple(slice(None, None, step) for step in steps)]


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=4)
@given(data=st.data(), dtype=dtypes)
def test_every_op_forward_and_backward(name, data, dtype):
    call = data.draw(CASES[name])

    def passes():
        leaves = [leaf(x, dtype=dtype) for x in call.inputs]
        out = call.function(*leaves)
        return [out, *(tg.grad(np.sin(out).sum() + out.sum(), leaves) if out.requires_grad else ())]

    assert_agrees(passes, TOLERANCE[dtype])


@settings(max_examples=150)
@given(st.data(), shapes)
def test_arrays_of_any_layout(data, shape):
    a, b = np.broadcast_to(data.draw(operands(shape)), shape), data.draw(operands(shape))
    axes = data.draw(st.none() | hnp.valid_tuple_axes(len(shape)))
    axis, keepdims = data.draw(st.integers(-len(shape), len(shape) - 1)), data.draw(st.booleans())

    def expressions(a, b):
        totals = [ufunc.reduce(a / b, axes, keepdims=keepdims) for ufunc in (np.add, np.maximum, np.minimum)]
        masks = [a > b, (a > 1) & (b < 1), (a > b).sum(axes)]
        return [np.where(a > b, a, 0) - b, *totals, *masks, np.multiply.reduce(a, axis), (a * b).cumsum(axis), -a]

    assert assert_agrees(lambda: fused(expressions, a, b), TOLERANCE[a.dtype.type]) >= 3


@pytest.mark.parametrize("ufunc", [np.add, np.maximum, np.minimum])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("columns", [3, 16, 37])
def test_totals_of_columns(ufunc, sign, columns):
    x = sign * np.random.default_rng(0).uniform(1, 2, (50, columns))
    assert assert_agrees(lambda: [fused(ufunc.reduce, x, 0), fused(ufunc.reduce, x.T, 1)], 1e-13) == 2


@settings(max_examples=30)
@given(shapes, shapes, dtypes, st.sampled_from([np.int8, np.uint8, np.int64]))
def test_rows_that_are_read_more_than_once(table_shape, index_shape, dtype, kind):
    rng = np.random.default_rng(0)
    rows = rng.integers(0 if kind is np.uint8 else -table_shape[0], table_shape[0], index_shape[:2]).astype(kind)
    table, g = rng.normal(size=table_shape), rng.normal(size=(*rows.shape, *table_shape[1:]))

    def gradient():
        x = leaf(table, dtype=dtype)
        return [*tg.grad(x[rows], [x], g), *tg.grad(x[rows].sum(), [x])]

    assert assert_agrees(gradient, 0) or g.size < 2


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "function",
    [tg.exp, tg.log, tg.sqrt, tg.tanh, tg.sigmoid, tg.softplus, tg.relu, tg.abs, tg.sign, tg.heaviside, tg.logsumexp,
     tg.softmax, tg.max, tg.prod, tg.std, lambda x: x**3, lambda x: 1 / x, lambda x: tg.where(x > 0, tg.log(x), x)],
)  # fmt: skip
def test_inf_and_nan_come_out_and_warn_alike(function, dtype):
    for odd in (0, -1, 1e-30, 800, -800, np.inf, -np.inf, np.nan):

        def passes(odd=odd):
            x = leaf([0.5] * 17 + [odd, 0.75], dtype=dtype)
            with warnings.catch_warnings(record=True, action="always") as warned:
                (out := function(x)).sum().backward()
            return out, x.grad, [str(warning.message) for warning in warned]

        found, expected, _ = both_ways(passes)
        close(found[0], expected[0], TOLERANCE[dtype])
        close(found[1], expected[1], TOLERANCE[dtype])
        assert found[2] == expected[2]


@pytest.mark.parametrize("at", [0, 15, 16, 40, 69])
@pytest.mark.parametrize("odd", [np.inf, np.nan])
def test_one_bad_entry_anywhere_is_noticed(at, odd, monkeypatch):
    monkeypatch.setattr(arrays, "LARGE", 2)
    x = np.ones(70)
    assert (clean := fused(np.divide, 1, x)) is arrays.Written.last_finite()  # though the unused lanes divide by zero
    assert arrays.is_finite(clean)
    x[at] = odd
    assert not arrays.is_finite(fused(np.negative, x))
    assert not arrays.is_finite(np.broadcast_to(x[::-1], (3, 70)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "make",
    [lambda p: optim.SGD(p, 0.1, 0.9, weight_decay=0.1), lambda p: optim.Adam(p, 0.1, weight_decay=0.1), optim.AdamW],
)
def test_optimisers(make, dtype):
    def train():
        optimizer = make([w := leaf(np.linspace(-1, 2, 35).reshape(5, 7), dtype=dtype)])
        for _ in range(4):
            tg.tanh(w.T).sum().backward()
            optimizer.step()
        return [w, optimizer.state[w][-1]]

    assert assert_agrees(train, TOLERANCE[dtype]) >= 4 * 5


@pytest.mark.parametrize("stores", ["entries", "rows", "running", "columns"])
def test_kernels_compile_for_arm(stores):
    single = np.dtype(np.float32)
    lines = ("array", single, ()), ("exp", single, (0,))
    arm = target.Target("aarch64-unknown-linux-gnu", "generic", "+neon")
    module, machine = parsed(kernel.module_text(kernel.Kernel(lines, stores, "add", False, (True,)), arm), arm)
    assert "fmla" in machine.emit_assembly(module)
