"""A compiled function: finding the trace that fits a call, and running its machine code."""

from __future__ import annotations

import functools
import itertools
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from types import MethodType
from typing import Any, NamedTuple

from .. import source
from ..arrays import Array
from ..graph import mode
from . import holdings
from .errors import RunPlainly
from .holdings import Holdings, Loan
from .outside import Outside
from .packing import Outline, pack, unpack
from .run.machine import Machine
from .trace.tracing import Trace, settings, trace
from .watch import same

MOST_TRACES = 128  # for the whole process: functions and models of one shape share them
MOST_BRANCHES = 8  # traces that differ only in what their guards found
MOST_MACHINES = 8  # for each function; each holds a step's memory
PATIENCE = 10  # calls in a row that cannot use compiled code, before a warning says why
CALL_SECONDS = 0.03  # how long machine code runs at a stretch, deaf to Ctrl-C


class Key(NamedTuple):
    """All that a trace depends on, but for the numbers in arrays."""

    outside: frozenset[Any]
    arguments: Outline
    settings: Hashable
    state: Hashable
    recording: bool
    is_fed: bool


_traces: OrderedDict[Key, list[Trace]] = OrderedDict()
_traces_lock = threading.Lock()


def _traces_for(key: Key) -> list[Trace]:
    with _traces_lock:
        found = _traces[key] = _traces.pop(key, [])
        if len(_traces) > MOST_TRACES:
            _traces.popitem(last=False)
        return found


class Compiled:
    """What ``tg.jit`` returns. ``__wrapped__`` is the plain function."""

    # Slots keep our own state out of __dict__, which is watched for the user's attributes.
    __slots__ = ("__dict__", "_before", "_key", "_last", "_loan", "_lock", "_machines", "_misses", "_objects",
                 "_outside", "_ready", "_setting_views", "_settings", "_tensors", "_why")  # fmt: skip
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]):
        functools.update_wrapper(self, function, updated=())
        self._lock = threading.RLock()
        self._loan = Loan(self._lock)
        self._outside: Outside | None = None
        self._objects: list[Any] = []
        self._machines: OrderedDict[Trace, Machine] = OrderedDict()
        self._ready: dict[Hashable, tuple[Trace, Machine]] = {}  # those that can run on the state that is on loan
        self._settings: list[Any] = []
        self._key: Key | None = None
        self._last: Machine | None = None
        self._why, self._misses = "", 0

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return Compiled, (self.__wrapped__,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if mode.evaluate:  # within another step's trace, of which this becomes a part
            return self.__wrapped__(*args, **kwargs)
        arrays: list[Any] = []
        objects: list[Any] = []
        outline = pack((args, kwargs), arrays, objects) if kwargs else (*[pack(x, arrays, objects) for x in args],)
        with self._lock:
            failed = None
            if ready := self._still_ready((outline, mode.recording, False), objects):
                self._misses = 0
                if self._ran(ready[1], arrays):
                    return self._result(*ready)
                failed = ready[0]
            for found, machine in self._candidates((args, kwargs), outline, objects, False):
                if found is not failed and self._ran(machine, arrays):
                    return self._result(found, machine)
        return self.__wrapped__(*args, **kwargs)

    def repeat(self, steps: int, feed: Array | None, *args: Any) -> Iterator[dict[str, list[Any]]]:
        """Call ``function(feed[i], *args)`` for each step i, many to one call of the machine code.

        The function returns a dict of numbers. This yields, stretch by stretch, a dict of lists of them.
        """
        done = 0
        while done < steps:
            given = (None if feed is None else feed[done], *args)
            arrays, objects, taken = list[Any](), list[Any](), 0
            outline, is_fed = (*[pack(x, arrays, objects) for x in given],), feed is not None
            with self._lock:
                ready = self._still_ready((outline, mode.recording, is_fed), objects)
                if ready := ready or next(self._candidates((given, {}), outline, objects, is_fed), None):
                    found, machine = ready
                    count = min(machine.stretch, steps - done) if found.form == self._before.form else 1
                    self._load(machine, arrays, skip=is_fed)
                    start, earlier = time.perf_counter(), machine.state.steps
                    logs = machine.repeat(count, None if feed is None else feed[done : done + count])
                    taken, seconds = machine.state.steps - earlier, time.perf_counter() - start
                    machine.stretch = max(1, min(100 * machine.stretch, int(CALL_SECONDS * taken / seconds)))
                    self._settle_unless_steady()
            if taken:
                self._misses = 0
                columns = [logs[x].tolist() if isinstance(x, str) else [x.item()] * taken for x in found.results]
                yield dict(zip(found.outline[1], columns))
            else:  # a guard failed
                yield {name: [float(value)] for name, value in self(*given).items()}
            done += max(taken, 1)

    def explain(self) -> str:
        """Print, and return, why the step was last traced, and the program and plan that it last ran."""
        parts = [f"Last traced because {self._why}." if self._why else "It has not been traced."]
        if self._last:
            parts += [f"Program:\n{self._last.program}", str(self._last.plan)]
        print(text := "\n\n".join(parts))
        return _Printed(text)

    @property
    def draws_random_numbers(self) -> bool:
        """Whether any trace so far does, or might."""
        values = [value for found in self._machines for value in found.program.values]
        return not values or any(value.op == "call" and not value.inputs for value in values)

    def release(self) -> None:
        """Bring all Tensors up to date, and free the step's memory."""
        self._loan.settle()
        self._loan.forget()
        self._machines.clear()
        self._ready, self._last, self._outside = {}, None, None

    # The quick way: nothing has been touched since the last call

    def _still_ready(self, call: Hashable, objects: list[Any]) -> tuple[Trace, Machine] | None:
        ready = self._ready.get(call)
        if not (ready and self._loan.is_intact() and self._outside and self._outside.watch.is_unchanged()):
            return None
        if (objects or self._objects) and not same(objects, self._objects):
            return None
        if not same(values := [*itertools.chain.from_iterable(self._setting_views)], self._settings):
            fixed, floats = settings(self._outside)
            if self._key is None or fixed != self._key.settings:
                return None
            for (_, machine), (name, value) in itertools.product(self._ready.values(), floats.items()):
                machine.load(name, value)
            self._settings = values
        return ready

    def _load(self, machine: Machine, arrays: list[Any], skip: int = 0) -> None:
        for i in range(skip, len(arrays)):
            machine.load(i, arrays[i])
        self._last = machine

    def _ran(self, machine: Machine, arrays: list[Any]) -> bool:
        self._load(machine, arrays)
        return machine.run()

    def _result(self, found: Trace, machine: Machine) -> Any:
        arrays = [(machine.results[x] if type(x) is str else x).copy() for x in found.results]
        result = unpack(found.outline, iter(arrays), self._tensors)
        self._settle_unless_steady()
        return result

    def _settle_unless_steady(self) -> None:
        if not self._ready:
            self._loan.settle()

    # The long way

    def _candidates(
        self, arguments: Any, outline: Outline, objects: list[Any], is_fed: bool
    ) -> Iterator[tuple[Trace, Machine]]:
        """Each known trace that fits this call, and then a new one, each ready to run."""
        outside = self._outside
        if not (outside and outside.watch.is_unchanged() and same(objects, self._objects)):
            self._loan.settle()
            self._outside = None
            outside = self._outside = Outside(self.__wrapped__, objects)
            self._objects, self._tensors = objects, [*outside.tensors.values()]
        fixed, floats = settings(outside)
        if not (self._loan.is_intact() and self._ready and self._key and fixed == self._key.settings):
            self._read(outside)
        key = Key(outside.key, outline, fixed, self._before.form, mode.recording, is_fed)
        previous, self._key, known = self._key, key, _traces_for(key)
        call = outline, mode.recording, is_fed

        for found in known[::-1]:
            self._misses = 0 if len(known) == 1 else self._misses
            yield found, self._prepared(found, outside, floats, call)
            known[:] = [found, *(other for other in known if other is not found)]  # it failed: try it last next time
        self._why = "a value took another branch, or a check failed" if known else _difference(previous, key, outside)
        self._read(outside)
        try:
            found = trace(self.__wrapped__, arguments, outside, self._before, is_fed)
        except RunPlainly as reason:
            self._why = f"{self._why}; that call ran plainly, as {reason}"
            return self._missed()
        self._missed()
        if not any(_is_repeat(found, other) for other in known):
            known[:] = [*known[1 - MOST_BRANCHES :], found]
            yield found, self._prepared(found, outside, floats, call)
        return None

    def _missed(self) -> None:
        self._misses += 1
        if self._misses == PATIENCE:
            source.warn(
                f"This compiled step was traced again on each of its last {PATIENCE} calls, which is slower than not "
                f"compiling it. The last time, {self._why}. Pass a number that changes as a NumPy scalar or array."
            )

    def _read(self, outside: Outside) -> None:
        self._loan.settle()
        self._ready, self._before = {}, Holdings(outside)

    def _prepared(self, found: Trace, outside: Outside, floats: dict[Hashable, float], call: Hashable) -> Machine:
        """The trace's machine, with the state on loan to it."""
        machine = self._machines[found] = self._machines.get(found) or Machine(found.program)
        self._machines.move_to_end(found)
        if len(self._machines) > MOST_MACHINES:
            self._machines.popitem(last=False)
        is_steady = found.form == self._before.form  # the next call will find the state as this one did
        other = next(iter(self._ready.values()))[1] if self._ready and self._loan.is_intact() else None
        if other and is_steady and other.state.layout == machine.state.layout and len(self._ready) < MOST_MACHINES:
            machine.use(other.state)
        else:
            if self._loan.is_active:
                self._read(outside)
            self._lend(found, machine, outside)
        for name, value in self._before.values.items():
            machine.load(name, value)
        for (_, each), (name, value) in itertools.product([*self._ready.values(), (found, machine)], floats.items()):
            each.load(name, value)
        self._setting_views = [group.values() for o in outside.optimizers.values() for group in o.param_groups]
        self._settings = [*itertools.chain.from_iterable(self._setting_views)]
        if is_steady:
            self._ready[call] = found, machine
        return machine

    def _lend(self, found: Trace, machine: Machine, outside: Outside) -> None:
        state, earlier = machine.state, machine.state.steps
        for name, place in state.current().items():
            if name in self._before.values:
                place[...] = self._before.values[name]

        def update() -> None:
            if state.steps != earlier:
                holdings.write(outside, found.form, {name: place.copy() for name, place in state.current().items()})

        self._ready = {}
        self._loan.begin(outside, found.program.carried, update)


class _Printed(str):
    def _ipython_display_(self) -> None:
        """It has been printed, so a notebook need not show it again."""


def _is_repeat(new: Trace, old: Trace) -> bool:
    """A trace whose guards have just failed is not worth keeping twice."""
    has_calls = any(value.op == "call" for value in new.program.values)
    constants = [[array.tobytes() for array in found.program.constants.values()] for found in (new, old)]
    return new.program.key == old.program.key and constants[0] == constants[1] and not has_calls


def _difference(old: Key | None, new: Key, outside: Outside) -> str:
    if old is None or old == new:
        return "no trace was at hand"
    if old.outside != new.outside:
        return f"`{outside.difference(old.outside)}` changed"
    if old.arguments != new.arguments:
        i = next((i for i, (a, b) in enumerate(zip(old.arguments, new.arguments)) if a != b), None)
        is_number = i is not None and isinstance(new.arguments[i], tuple) and new.arguments[i][0] == "plain"
        what = f"its value, to {new.arguments[i or 0][1]}" if is_number else "its type, shape or dtype"
        return f"an argument changed {what}"
    if old.settings != new.settings:
        return "an optimiser's settings changed"
    if old.recording != new.recording:
        return "tg.no_grad() was switched"
    return "the gradients or an optimiser's state had another form, as they do after the first step"
