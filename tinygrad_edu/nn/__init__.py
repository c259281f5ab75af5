"""Modules, layers and losses, named as in PyTorch."""

from . import functional, init
from .layers import Dropout, Flatten, LeakyReLU, Linear, ReLU, Sequential, Sigmoid, Softmax, Tanh
from .losses import BCELoss, BCEWithLogitsLoss, CrossEntropyLoss, MSELoss
from .module import Module, Parameter
from .regularize import clip_grad_norm_, l2_penalty

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "Dropout", "Flatten", "LeakyReLU", "Linear", "MSELoss",
    "Module", "Parameter", "ReLU", "Sequential", "Sigmoid", "Softmax", "Tanh", "clip_grad_norm_", "functional",
    "init", "l2_penalty",
]  # fmt: skip
