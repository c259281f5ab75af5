"""Seeing backpropagation: pictures, the stepper page and printed derivations."""

from .derivation import Derivation, derive
from .drawing import Graph, draw

__all__ = ["Derivation", "Graph", "derive", "draw"]
