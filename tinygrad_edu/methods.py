"""The operators and methods that make a value feel like a NumPy array. Each one only calls an op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from . import numpy_api
from .op import Op, Operand
from .ops import elementwise, linalg, reductions, shapes


def _method(op: Op) -> Callable[..., Any]:
    return lambda self, *others: self.apply(op, (self, *others), {})


def _reflected(op: Op) -> Callable[..., Any]:
    return lambda self, other: self.apply(op, (other, self), {})


def _sequence(values: tuple[Any, ...]) -> Any:
    """NumPy's methods take ``(2, 3)`` as well as ``2, 3``."""
    return values[0] if len(values) == 1 else values


class ArrayMethods(Operand):
    __slots__ = ()

    __add__, __radd__ = _method(elementwise.add), _reflected(elementwise.add)
    __sub__, __rsub__ = _method(elementwise.subtract), _reflected(elementwise.subtract)
    __mul__, __rmul__ = _method(elementwise.multiply), _reflected(elementwise.multiply)
    __truediv__, __rtruediv__ = _method(elementwise.divide), _reflected(elementwise.divide)
    __pow__, __rpow__ = _method(elementwise.power), _reflected(elementwise.power)
    __matmul__, __rmatmul__ = _method(linalg.matmul), _reflected(linalg.matmul)
    __neg__, __pos__, __abs__ = _method(elementwise.negative), _method(shapes.copy), _method(elementwise.abs)

    __lt__, __le__ = _method(elementwise.less), _method(elementwise.less_equal)
    __gt__, __ge__ = _method(elementwise.greater), _method(elementwise.greater_equal)
    __and__ = __rand__ = _method(elementwise.logical_and)
    __or__ = __ror__ = _method(elementwise.logical_or)
    __xor__ = __rxor__ = _method(elementwise.logical_xor)
    __invert__ = _method(elementwise.logical_not)

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else elementwise.equal(self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else elementwise.not_equal(self, other)

    __hash__ = Operand.__hash__  # by identity, so that a Tensor can be a key

    sum, mean, max, min = reductions.sum, reductions.mean, reductions.max, reductions.min
    prod, var, std, norm = reductions.prod, reductions.var, reductions.std, reductions.norm
    cumsum, logsumexp = reductions.cumsum, reductions.logsumexp
    softmax, log_softmax = reductions.softmax, reductions.log_softmax
    squeeze, swapaxes, astype = shapes.squeeze, shapes.swapaxes, shapes.astype
    ravel, repeat, dot = shapes.ravel, numpy_api.repeat, linalg.dot
    clip, leaky_relu = elementwise.clip, elementwise.leaky_relu

    sigmoid, tanh, relu = _method(elementwise.sigmoid), _method(elementwise.tanh), _method(elementwise.relu)
    softplus, exp, log = _method(elementwise.softplus), _method(elementwise.exp), _method(elementwise.log)
    sqrt, abs, copy = _method(elementwise.sqrt), _method(elementwise.abs), _method(shapes.copy)

    argmax, argmin = numpy_api.on_values("argmax"), numpy_api.on_values("argmin")
    argsort, nonzero = numpy_api.on_values("argsort"), numpy_api.on_values("nonzero")
    all, any = numpy_api.on_values("all"), numpy_api.on_values("any")
    round, tolist = numpy_api.on_values("round"), numpy_api.on_values("tolist")

    def reshape(self, *shape: Any) -> Self:
        return shapes.reshape(self, _sequence(shape))

    def flatten(self) -> Self:
        return shapes.copy(shapes.ravel(self))

    def transpose(self, *axes: Any) -> Self:
        return shapes.transpose(self, _sequence(axes) if axes else None)

    @property
    def T(self) -> Self:
        return shapes.transpose(self)

    @property
    def mT(self) -> Self:
        return shapes.swapaxes(self, -1, -2)

    __array_ufunc__ = numpy_api.array_ufunc
    __array_function__ = numpy_api.array_function
    __pandas_priority__ = 5000  # above DataFrame's, so that `frame * tensor` is left to the Tensor
