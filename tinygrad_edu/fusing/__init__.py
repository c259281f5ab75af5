"""Large arrays. NumPy takes a pass over memory for each of ``g * out * (1 - out)``'s three operations, on one core.

Here the same Python code runs on a stand-in that collects the expression (``lazy``), which then runs as one loop of
machine code (``kernel``) on all cores (``launch``). Whether that happens depends on the arrays' sizes alone, and
never on timing or on earlier calls, so a seeded run repeats to the last bit.
"""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..op import Op
from ..ops import elementwise, indexing, losses, ops_in, reductions, shapes, windows

# A user's own op is not among them: its code may need real arrays.
OPS = ops_in(elementwise, reductions, losses)
OPS |= {indexing.scatter, shapes.unbroadcast, windows.max_pool, windows.avg_pool}


def runner(op: Op) -> Callable[..., Any]:
    """What calls the op's forward function or its rules where some array is large: ``run(function, *args)``."""
    return fused if op in OPS else _on_whole_arrays if op.multilinear else operator.call


def _on_whole_arrays(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """A large sum's gradient is a broadcast view, and some versions of NumPy multiply those without BLAS."""
    return function(*[x.copy() if _is_broadcast(x) else x for x in args], **options)


def _is_broadcast(x: Any) -> bool:
    return type(x) is np.ndarray and 0 in x.strides and any(n > 1 and not s for n, s in zip(x.shape, x.strides))


def fused(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """``function(*args, **options)``, to rounding. It must not write into an array."""
    return _lazy().run(function, args, options)


@functools.cache
def _lazy() -> Any:
    return importlib.import_module(".lazy", __name__)  # LLVM loads on first use
