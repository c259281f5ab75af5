"""From LLVM IR to a function that Python can call."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from llvmlite import binding

from ..emit.module import module_text
from ..plan.plan import Plan
from ..plan.planner import planned
from ..program import Program
from ..target import Target

MOST_KEPT = 64  # compiled programs, for the whole process
_kept: OrderedDict[Hashable, Code] = OrderedDict()
_lock = threading.RLock()


@functools.cache
def _start_llvm() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


def parsed(text: str, target: Target) -> tuple[Any, Any]:
    """The checked module, and LLVM's description of the target."""
    _start_llvm()
    machine = binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=1, jit=True
    )
    module = binding.parse_assembly(f'target triple = "{target.triple}"\n{text}')
    module.verify()
    return module, machine


def function_of(text: str, name: str, target: Target, result: Any, *arguments: Any) -> Any:
    """The IR is already vectorised and tiled, so it goes straight to LLVM's code generator."""
    with _lock:
        engine = binding.create_mcjit_compiler(*parsed(text, target))
        engine.finalize_object()
        function: Any = ctypes.CFUNCTYPE(result, *arguments)(engine.get_function_address(name))
    function.engine = engine  # it owns the code
    return function


@dataclass
class Code:
    plan: Plan
    run: Any
    needs_team: bool


def compiled(plan: Plan, target: Target) -> Code:
    text, pointer, number = module_text(plan), ctypes.c_void_p, ctypes.c_int64
    return Code(plan, function_of(text, "run", target, number, pointer, number, number, pointer), "@post" in text)


def code_for(program: Program, target: Target) -> Code:
    with _lock:
        key = program.key, target
        code = _kept[key] = _kept.pop(key) if key in _kept else compiled(planned(program, target), target)
        if len(_kept) > MOST_KEPT:
            _kept.popitem(last=False)
        return code
