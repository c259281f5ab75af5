"""Where in the user's code a value was made."""

from __future__ import annotations

import sys
import warnings
from types import CodeType, FrameType

# A user's instruction: its code object and its offset there. Holding no frame keeps none of their data alive.
Place = tuple[CodeType, int]


class _LibraryFiles(dict[str, bool]):
    """Whether a file is one of ours, looked up once per file."""

    def __missing__(self, file: str) -> bool:
        ours = [m for name, m in sys.modules.copy().items() if name.partition(".")[0] == "tinygrad_edu"]
        self[file] = any(getattr(module, "__file__", None) == file for module in ours)
        return self[file]


_in_library = _LibraryFiles()


def _user_frame() -> FrameType:
    frame = sys._getframe(2)
    while _in_library[frame.f_code.co_filename] and frame.f_back:
        frame = frame.f_back
    return frame


def here() -> Place:
    """The user's instruction that is running now."""
    frame = _user_frame()
    return frame.f_code, frame.f_lasti


def describe(place: Place) -> str:
    """A place as ``file:line``."""
    code, offset = place
    line = next(line for start, end, line in code.co_lines() if start <= offset < end)
    return f"{code.co_filename}:{line}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line, however deep in the library the cause was seen."""
    user, frame, level = _user_frame(), sys._getframe(), 1
    while frame is not user and frame.f_back:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
