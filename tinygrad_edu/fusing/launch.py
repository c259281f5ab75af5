"""Running an expression on arrays: seeing them all as rows and columns, and calling a kernel on those."""

from __future__ import annotations

import functools
import math
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Written
from ..native import arithmetic, target
from ..native.helpers import aligned, shared_team
from .kernel import PARTS, Kernel, Line, Stores, code_for

ROW = 1024  # one long run is cut into rows of this length, so that the cores can share it and its sum stays accurate
LONGEST_SUM = 5000  # a longer row of float64 is left to NumPy, whose pairwise sum rounds less
FEWEST_ROWS = 16  # with fewer, NumPy totals each column as fast
WORTH_SHARING = 40_000  # entries for each core

Shape = tuple[int, ...]
Form = tuple[Shape, Shape, int]  # an array's shape, strides and itemsize


class Job(NamedTuple):
    """The entries of the last line or, given ``axes``, their totals along those."""

    lines: tuple[Line, ...]
    shape: Shape
    combine: str = "add"
    axes: Shape = ()
    is_running: bool = False  # the total so far at each entry, as in cumsum


class Run(NamedTuple):
    """Neighbouring axes, along which every array goes on evenly."""

    length: int
    strides: list[int]
    is_totalled: bool


def run(job: Job, arrays: list[Array], numbers: list[float]) -> Array | None:
    """Totalled axes stay, with length 1. None if there is no kernel for totals of arrays that lie as these do."""
    call = _prepared(job, tuple([(x.shape, x.strides, x.itemsize) for x in arrays]), target.host())
    if call is None:
        return None if job.axes else run(job, _alike(arrays, job.shape), numbers)
    return call(arrays, numbers)


@functools.lru_cache(maxsize=1024)
def _prepared(job: Job, forms: tuple[Form, ...], host: target.Target) -> Callable[..., Array] | None:
    """All that is the same for arrays of these forms is worked out once."""
    strides = [_broadcast(own, steps, job.shape) for own, steps, _ in forms]
    order, entries = _order(job.shape, strides), math.prod(job.shape)
    is_serial = job.is_running or job.combine == "multiply"  # in another order, a product could overflow
    *outer, inner = _runs(job, strides, order)
    columns = inner.length if outer or is_serial else ROW
    across = outer[0] if outer else Run(-(-entries // columns), [s * columns for s in inner.strides], inner.is_totalled)

    stores = _stores(job, across, inner._replace(length=columns))
    is_packed = all(stride in (0, size) for stride, (_, _, size) in zip(inner.strides, forms))
    if len(outer) > 1 or stores is None or not (is_serial or is_packed):
        return None
    code = code_for(Kernel(job.lines, stores, job.combine, is_serial, tuple(map(bool, inner.strides))), host)

    dtype, parts = job.lines[-1][1], max(1, min(host.cores, across.length, entries // WORTH_SHARING))
    shape = [1 if a in job.axes and not job.is_running else n for a, n in enumerate(job.shape)]
    steps = [dtype.itemsize * math.prod(shape[b] for b in order[order.index(a) + 1 :]) for a in range(len(shape))]
    # The cores' rows of subtotals lie whole cache lines apart.
    width = {"rows": 1, "columns": -(-columns // 32) * 32}.get(stores, columns)
    known = [across.length, columns, entries, parts, *(s for pair in zip(across.strides, inner.strides) for s in pair)]
    known += [dtype.itemsize * width, dtype.itemsize]

    def call(arrays: list[Array], numbers: list[float]) -> Array:
        out: Any = np.ndarray(shape, dtype, None, 0, steps)
        if stores == "columns":
            subtotals = aligned(parts * width * dtype.itemsize).view(dtype).reshape(parts, width)[:, :columns]
            subtotals.fill(arithmetic.neutral(job.combine, dtype))
        elif stores == "rows" and across.is_totalled:
            subtotals = np.empty((across.length, 1), dtype)
        else:
            if _call(code, known, [*arrays, out], numbers) and stores == "entries":
                Written.last_finite = weakref.ref(out)
            return out
        _call(code, known, [*arrays, subtotals], numbers)
        getattr(np, job.combine).reduce(subtotals, out=out.transpose(order).reshape(-1))
        return out

    return call


def add_rows(total: Array, places: Array, rows: Array) -> None:
    """``np.add.at(total, places, rows)``, for a ``total`` in C order and ``rows`` of its dtype."""
    places = np.arange(len(total))[places.ravel()]  # NumPy checks them, and counts negative ones from the end
    total, rows = total.reshape(len(total), -1), rows.reshape(len(places), -1)
    rows = rows if rows.strides[1] in (0, rows.itemsize) else rows.copy()
    lines = ("array", places.dtype, ()), ("array", rows.dtype, ())
    is_serial = rows.shape[1] < 4  # a vector that is stored in part is slow to load again
    code = code_for(Kernel(lines, "chosen rows", "add", is_serial, (False, bool(rows.strides[1]))), target.host())
    known = [*rows.shape, rows.size, 1, *places.strides, 0, *rows.strides, *total.strides]
    _call(code, known, [places, rows, total], [])


def _call(code: Any, known: list[int], arrays: list[Array], numbers: list[float]) -> bool:
    addresses = [x.ctypes.data for x in arrays]
    table = struct.pack(f"{len(known) + len(arrays)}q{len(numbers)}d", *known, *addresses, *numbers)
    return bool(shared_team().run(code, table, parts=known[PARTS]))


def _broadcast(own: Shape, strides: Shape, shape: Shape) -> Shape:
    """An array's strides once it is broadcast to ``shape``."""
    return (0,) * (len(shape) - len(own)) + tuple(stride * (n > 1) for n, stride in zip(own, strides))


def _order(shape: Shape, strides: Sequence[Shape]) -> list[int]:
    """The axes from the outermost in memory, if the arrays that have all entries agree on that. The result lies so."""
    axes = range(len(shape))
    full = [s for s in strides if all(step or n == 1 for n, step in zip(shape, s))]
    orders = [sorted(axes, key=lambda a: -abs(s[a])) for s in full]
    return orders[0] if orders and orders.count(orders[0]) == len(orders) else [*axes]


def _runs(job: Job, strides: Sequence[Shape], order: list[int]) -> list[Run]:
    runs: list[Run] = []
    for a in order:
        if job.shape[a] > 1:
            run = Run(job.shape[a], [s[a] for s in strides], a in job.axes)
            if runs and runs[-1][1:] == ([stride * run.length for stride in run.strides], run.is_totalled):
                run = run._replace(length=run.length * runs.pop().length)
            runs.append(run)
    return runs


def _stores(job: Job, rows: Run, columns: Run) -> Stores | None:
    if not job.axes:
        return "entries"
    if job.is_running:
        return "running" if columns.is_totalled else None
    if job.combine == "multiply":
        return "rows" if columns.is_totalled and (rows.length == 1 or not rows.is_totalled) else None
    if columns.is_totalled:
        is_exact_enough = job.combine != "add" or job.lines[-1][0] == "convert" or columns.length <= LONGEST_SUM
        return "rows" if is_exact_enough else None
    return "columns" if rows.is_totalled and rows.length >= FEWEST_ROWS else None


def _alike(arrays: Sequence[Array], shape: Shape) -> list[Array]:
    """The arrays in full and in one order, copied where they are not so already."""
    order = _order(shape, [_broadcast(x.shape, x.strides, shape) for x in arrays])
    arrays = [np.broadcast_to(x, shape) for x in arrays]
    back = np.argsort(order)
    return [np.ascontiguousarray(x.transpose(order)).transpose(back) if any(x.strides) else x for x in arrays]
