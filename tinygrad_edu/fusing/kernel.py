"""An expression as machine code: a loop over rows, around a loop over vectors of columns.

Sizes, strides and numbers are read from a table at each call, so one kernel serves arrays of every shape.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from ..native import arithmetic, team
from ..native.builder import Function, Vector, element
from ..native.llvm import function_of
from ..native.target import Target

# The table starts with these sizes. Where the entries do not fill the rows, the last row is shorter. Then
# come each array's strides between rows and between columns, the arrays' addresses, and the numbers. The last array
# is the result.
ROWS, COLUMNS, ENTRIES, PARTS, FIRST_STRIDE = range(5)

# An op, its dtype and its inputs: an entrywise primitive on earlier lines, or the table's next "array" or "number".
Line = tuple[str, np.dtype[Any], tuple[int, ...]]

Stores = Literal[
    "entries",  # those of the last line
    "rows",  # a total for each row
    "running",  # at each entry, its row's total so far
    "columns",  # a total for each column, of each core's part of the rows
    "chosen rows",  # each row is added to the one that the first line numbers
]
_ADDED_TO = ("columns", "chosen rows")


class Kernel(NamedTuple):
    lines: tuple[Line, ...]
    stores: Stores
    combine: str  # the primitive that makes a total
    is_serial: bool  # it takes one entry at a time, in order, and at any stride
    varies: tuple[bool, ...]  # for each input array, whether it changes along a row


@functools.cache  # the library's ops have only so many expressions
def code_for(kernel: Kernel, target: Target) -> Any:
    """``run(table, slots)``, which gives each core a part of the rows and says if all entries stored were finite."""
    return function_of(module_text(kernel, target), "run", target, ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p)


def module_text(kernel: Kernel, target: Target) -> str:
    declared: set[str] = set()
    part = Function("internal void @part(ptr %table, ptr %is_finite, ptr %unused, i64 %part)", declared)
    _Writer(part, kernel, target).rows()

    run = Function("i64 @run(ptr %table, ptr %slots)", declared)
    flag, others = run.let("alloca i64"), run.let(f"sub i64 {_word(run, PARTS)}, 1")
    given = f"ptr %table, ptr {flag}, ptr null"
    slot = functools.partial(run.advanced, "%slots", stride=team.SLOT_BYTES)
    run.do(f"store i64 1, ptr {flag}")
    run.each(others, lambda i: run.do(f"call void @post(ptr {slot(i)}, ptr @part, {given}, i64 {i})"))
    run.do(f"call void @part({given}, i64 {others})")
    run.each(others, lambda i: run.do(f"call void @collect(ptr {slot(i)})"))
    return "\n".join([*sorted(declared), part.text(), team.RUNNER, run.text(f"i64 {run.let(f'load i64, ptr {flag}')}")])


def _word(function: Function, index: int, kind: str = "i64") -> str:
    return function.let(f"load {kind}, ptr {function.moved('%table', 8 * index)}, align 1")


class _Writer:
    def __init__(self, function: Function, kernel: Kernel, target: Target):
        self.function, self.kernel = function, kernel
        ops, self.dtypes, _ = zip(*kernel.lines)
        self.lanes = 1 if kernel.is_serial else target.lanes(self.dtypes)
        self.arrays = [i for i, op in enumerate(ops) if op == "array"]  # the line that loads each

        count = len(self.arrays) + 1
        self.row_strides = [_word(function, FIRST_STRIDE + 2 * k) for k in range(count)]
        self.column_strides = [_word(function, FIRST_STRIDE + 2 * k + 1) for k in range(count)]
        self.starts = [_word(function, FIRST_STRIDE + 2 * count + k, "ptr") for k in range(count)]
        self.steady: dict[int, Vector] = {}  # the lines that stay the same along a row
        for at, i in enumerate((i for i, op in enumerate(ops) if op == "number"), FIRST_STRIDE + 3 * count):
            number = Vector(function, "double", self.lanes).spread(_word(function, at, "double"))
            self.steady[i] = arithmetic.convert(number, np.dtype(float), self.dtypes[i])

    def blank(self, line: int) -> Vector:
        return Vector(self.function, element(self.dtypes[line]), self.lanes)

    def rows(self) -> None:
        function, let = self.function, self.function.let
        rows, columns, entries, parts = (_word(function, at) for at in (ROWS, COLUMNS, ENTRIES, PARTS))
        first = let(f"udiv i64 {let(f'mul i64 %part, {rows}')}, {parts}")
        end = let(f"udiv i64 {let('mul i64 ' + let('add i64 %part, 1') + f', {rows}')}, {parts}")

        def turn(number: str, marks: list[Vector]) -> list[Vector]:
            row = let(f"add i64 {first}, {number}")
            left = let(f"sub i64 {entries}, {let(f'mul i64 {row}, {columns}')}")
            return self.row(row, function.intrinsic("i64", "umin.i64", ("i64", columns), ("i64", left)), marks)

        # Zero times an entry is NaN only for inf and NaN, so adding those products up marks any such entry.
        is_checked = self.kernel.stores == "entries" and self.blank(-1).is_float
        for mark in function.loop(let(f"sub i64 {end}, {first}"), turn, [self.blank(-1)] * is_checked):
            is_marked = arithmetic.across_lanes(mark, "add").test("ne", 0).lane(0)
            function.when(is_marked, lambda: function.do("store atomic i64 0, ptr %is_finite monotonic, align 8"))

    def row(self, row: str, length: str, marks: list[Vector]) -> list[Vector]:
        """Whole vectors, and then one that is filled in part or in full."""
        function, kernel, let = self.function, self.kernel, self.function.let
        whole = let(f"udiv i64 {let(f'sub i64 {length}, 1')}, {self.lanes}")
        rest = let(f"sub i64 {length}, {let(f'mul i64 {whole}, {self.lanes}')}") if self.lanes > 1 else 1
        pointers = [function.advanced(start, row, stride) for start, stride in zip(self.starts, self.row_strides)]
        fixed = [(i, pointer) for i, pointer, varies in zip(self.arrays, pointers, kernel.varies) if not varies]
        self.steady = self.known(self.steady | {i: self.blank(i).load(pointer, 0, 1) for i, pointer in fixed})
        if kernel.stores in _ADDED_TO:
            place = "%part" if kernel.stores == "columns" else self.steady[0].lane(0)
            pointers[-1] = function.advanced(self.starts[-1], place, self.row_strides[-1])

        is_totalled = kernel.stores in ("rows", "running")
        carried = [self.blank(-1).of(arithmetic.neutral(kernel.combine, self.dtypes[-1]))] if is_totalled else marks
        carried = function.loop(whole, lambda turn, carried: self.vector(pointers, turn, self.lanes, carried), carried)
        carried = self.vector(pointers, whole, rest, carried)
        if kernel.stores == "rows":
            arithmetic.across_lanes(carried[0], kernel.combine).store(pointers[-1], 1, 1)
        return [] if is_totalled else carried

    def vector(self, pointers: list[str], turn: str, count: int | str, carried: list[Vector]) -> list[Vector]:
        kernel, combine = self.kernel, arithmetic.ENTRYWISE[self.kernel.combine]

        def address(k: int, line: int) -> str:
            stride = self.column_strides[k] if kernel.is_serial else self.lanes * self.dtypes[line].itemsize
            return self.function.advanced(pointers[k], turn, stride)

        varying = [(k, i) for k, i in enumerate(self.arrays) if i not in self.steady]
        loaded = {i: self.blank(i).load(address(k, i), 1, count) for k, i in varying}
        result = self.known(self.steady | loaded)[len(kernel.lines) - 1]
        totals = [result.call("fmuladd", 0, x) if kernel.stores == "entries" else combine(x, result) for x in carried]
        if count != self.lanes:  # unused lanes have no say
            totals = [new.unless(new.lanes_from(count), old) for new, old in zip(totals, carried)]

        if kernel.stores in _ADDED_TO:
            result = combine(result.load(address(-1, -1), 1, count), result)
        if kernel.stores != "rows":
            (totals[0] if kernel.stores == "running" else result).store(address(-1, -1), 1, count)
        return totals

    def known(self, given: dict[int, Vector]) -> dict[int, Vector]:
        """The given lines, and all that can be computed from them."""
        found = dict(given)
        for i, (op, dtype, args) in enumerate(self.kernel.lines):
            if i not in found and args and all(a in found for a in args):
                found[i] = arithmetic.entrywise(op, [found[a] for a in args], self.dtypes[args[0]], dtype)
        return found
