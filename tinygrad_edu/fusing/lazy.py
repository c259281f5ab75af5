"""Lazy: a stand-in for a large array, which collects entrywise operations until their result is needed.

Whatever else is done to it is done by NumPy, to its entries.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .. import arrays, fusing
from ..arrays import FLOATS, Array, StandIn
from ..native import primitives
from ..op import Op, Operand
from ..ops.reductions import axes_of
from . import launch
from .kernel import Line

BOOL, DOUBLE = np.dtype(bool), np.dtype(np.float64)
_broadcast_shapes = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


class Lazy(StandIn, Operand, NDArrayOperatorsMixin):
    """A primitive on ``inputs``. With the op "array" or "number", that is its one input."""

    __slots__ = ("dtype", "inputs", "op", "shape")

    def __init__(self, op: str, inputs: Sequence[Any], shape: tuple[int, ...], dtype: np.dtype[Any]):
        self.op, self.inputs, self.shape, self.dtype = op, inputs, shape, dtype

    def computed(self) -> Array:
        if self.op != "array":
            self.op, self.inputs = "array", [_launched(self)]
        return self.inputs[0]

    def combined(self, combine: str, axis: Any, keepdims: bool = False, running: bool = False) -> Any:
        """Its entries, added, multiplied or compared along some axes."""
        axes = axes_of(self, axis)
        is_sum = combine == "add" and not running
        terms = _as_operand(self, DOUBLE) if is_sum else self  # so that a long sum rounds no worse than NumPy's
        out = _launched(terms, combine, axes, running) if axes and terms.dtype in FLOATS else None
        if out is None and running:
            return _by_numpy(getattr(np, combine).accumulate, (self, axis), {})
        if out is None:
            return _by_numpy(getattr(np, combine).reduce, (self, axis), {"keepdims": keepdims})
        out = out.astype(self.dtype if self.dtype in FLOATS else np.int_, copy=False)
        return deferred(out if keepdims or running else out.squeeze(axes)[()])

    def sum(self, axis: Any = None, keepdims: bool = False) -> Any:
        return self.combined("add", axis, keepdims)

    def max(self, axis: Any = None, keepdims: bool = False) -> Any:
        return self.combined("maximum", axis, keepdims)

    def cumsum(self, axis: int) -> Any:
        return self.combined("add", axis, running=True)

    def apply(self, op: Op, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
        return op.forward(*inputs, **options) if op in fusing.OPS else _by_numpy(op.forward, inputs, options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        assert "out" not in options, "an expression that is not yet computed may depend on that array"
        name = ufunc.__name__
        if method == "__call__" and not options and (found := _entrywise(ufunc, inputs)) is not None:
            return found
        if method == "reduce" and name in _COMBINING and options.keys() <= {"axis", "keepdims", "initial"}:
            found = self.combined(name, options.get("axis", 0), options.get("keepdims", False))
            return ufunc(found, options["initial"]) if "initial" in options else found
        if method == "at" and name == "add" and _adds_whole_rows(*inputs):
            return launch.add_rows(inputs[0], inputs[1][0], self.computed())
        return _by_numpy(getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
        if function in _FUNCTIONS:
            return _FUNCTIONS[function](*args, **options)
        return _by_numpy(function, args, options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.computed(), dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.computed(), name)
        return (lambda *args, **options: _by_numpy(found, args, options)) if callable(found) else deferred(found)

    def __getitem__(self, index: Any) -> Any:
        return deferred(self.computed()[computed(index)])

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def run(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    options = {name: deferred(x) if type(x) is np.ndarray else x for name, x in options.items()}
    return computed(function(*deferred(args), **options))


def deferred(x: Any) -> Any:
    """``x``, with a stand-in for each large array of floats or truth values in it."""
    if type(x) is np.ndarray:
        return Lazy("array", [x], x.shape, x.dtype) if x.size >= arrays.LARGE and x.dtype in (*FLOATS, BOOL) else x
    return type(x)(map(deferred, x)) if type(x) in (tuple, list) else x


def computed(x: Any) -> Any:
    """``x``, with an array for each stand-in in it."""
    if type(x) is Lazy:
        return x.computed()
    return type(x)(map(computed, x)) if type(x) in (tuple, list) else x


def _by_numpy(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    return deferred(function(*computed(args), **options))


def _as_operand(x: Any, dtype: np.dtype[Any]) -> Lazy:
    if type(x) is Lazy:
        return x if x.dtype == dtype else Lazy("convert", [x], x.shape, dtype)
    if type(x) is np.ndarray and x.ndim:
        return Lazy("array", [x.astype(dtype, copy=False)], x.shape, dtype)
    return Lazy("number", [float(x)], (), dtype)


def _node(op: str, inputs: Sequence[Lazy], dtype: np.dtype[Any]) -> Lazy | None:
    shape: tuple[int, ...] = ()
    for x in inputs:
        if x.shape and x.shape != shape:
            shape = _broadcast_shapes(shape, x.shape) if shape else x.shape
    return Lazy(op, inputs, shape, dtype) if all(shape) else None


@functools.cache
def _dtypes(ufunc: np.ufunc, *given: Any) -> tuple[np.dtype[Any], ...]:
    """NumPy's own choice of the operands' types, and of the result's. Python's int and float adapt to the others."""
    kinds = [kind if kind is int or kind is float else np.result_type(kind) for kind in given]
    return ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))


def _entrywise(ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
    """None where there is no primitive, or where NumPy's is the faster."""
    given: list[Any] = [getattr(x, "dtype", type(x)) for x in inputs]
    name, dtypes = ufunc.__name__, _dtypes(ufunc, *given)
    if name.startswith("logical") or (dtypes[0] == BOOL and name in primitives.ON_MASKS):
        return _node(primitives.ON_MASKS.get(name, name), [_as_operand(x, BOOL) for x in inputs], BOOL)
    if dtypes[0] not in FLOATS:
        return None
    if name == "power" and type(inputs[1]) in (int, float) and inputs[1] in primitives.POWERS:
        return primitives.POWERS[inputs[1]](_as_operand(inputs[0], dtypes[0]))
    if name in primitives.SPELLED_OUT:
        return primitives.SPELLED_OUT[name](*[_as_operand(x, dtypes[0]) for x in inputs])
    if name in primitives.ENTRYWISE and name not in primitives.ONE_BY_ONE:
        return _node(name, [_as_operand(x, dtypes[0]) for x in inputs], dtypes[-1])
    return None


def _adds_whole_rows(total: Array, index: tuple[Any, ...], rows: Lazy) -> bool:
    is_fit = len(index) == 1 and index[0].dtype.kind in "iu" and rows.shape == index[0].shape + total.shape[1:]
    return is_fit and total.ndim > 1 and total.flags.c_contiguous and total.dtype == rows.dtype in FLOATS


def _where(mask: Any, *pair: Any) -> Any:
    dtype = np.result_type(*[getattr(x, "dtype", x) for x in pair])
    found = dtype in FLOATS and _node("where", [_as_operand(mask, BOOL), *[_as_operand(x, dtype) for x in pair]], dtype)
    return found if isinstance(found, Lazy) else _by_numpy(np.where, (mask, *pair), {})


def _launched(root: Lazy, *totals: Any) -> Any:
    lines: list[Line] = []
    loaded: dict[str, list[Any]] = {"array": [], "number": []}
    _list(root, lines, loaded, {})
    return launch.run(launch.Job(tuple(lines), root.shape, *totals), loaded["array"], loaded["number"])


def _list(x: Lazy, lines: list[Line], loaded: dict[str, list[Any]], places: dict[int, int]) -> int:
    """Add an expression's lines, each once, and what they load. Returns the place of its last."""
    if id(x) not in places:
        if x.op in loaded:
            loaded[x.op] += x.inputs
            lines.append((x.op, x.dtype, ()))
        else:
            lines.append((x.op, x.dtype, tuple([_list(each, lines, loaded, places) for each in x.inputs])))
        places[id(x)] = len(lines) - 1
    return places[id(x)]


_COMBINING = ("add", "multiply", "maximum", "minimum")
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.cumsum: Lazy.cumsum,
    np.vdot: lambda a, b: (a * b).sum(),
}
