"""The losses of ``functional``, as modules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..tensor import Tensor
from . import functional as F
from .module import Module


class Loss(Module):
    function: Callable[..., Tensor]

    def __init__(self, *, reduction: str = "mean"):
        self.reduction = reduction

    def forward(self, input: Any, target: Any) -> Tensor:
        return self.function(input, target, self.reduction)


class BCELoss(Loss):
    function = staticmethod(F.binary_cross_entropy)


class BCEWithLogitsLoss(Loss):
    function = staticmethod(F.binary_cross_entropy_with_logits)


class CrossEntropyLoss(Loss):
    function = staticmethod(F.cross_entropy)


class MSELoss(Loss):
    function = staticmethod(F.mse_loss)
