"""Changes that Ctrl-C must not leave half made."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def see_through(change: Callable[..., None], *args: Any) -> None:
    """Make a change that is safe to repeat. If it is interrupted, make it again before the interrupt goes on."""
    try:
        change(*args)
    except BaseException:
        change(*args)
        raise
