"""The training loop: ``fit``, the data that it takes, and its advice on runs that go nowhere."""

from .loop import History, fit

__all__ = ["History", "fit"]
