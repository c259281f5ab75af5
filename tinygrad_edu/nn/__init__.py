"""Modules, layers and losses, named as in PyTorch."""

from . import functional, init
from .conv import AvgPool2d, Conv2d, MaxPool2d
from .layers import Dropout, Embedding, Flatten, LeakyReLU, Linear, ReLU, Sequential, Sigmoid, Softmax, Tanh
from .losses import BCELoss, BCEWithLogitsLoss, CrossEntropyLoss, MSELoss
from .module import Buffer, Module, Parameter
from .normalization import BatchNorm1d, LayerNorm
from .recurrent import GRU, LSTM, RNN
from .regularize import clip_grad_norm_, l2_penalty

__all__ = [
    "GRU", "LSTM", "RNN", "AvgPool2d", "BCELoss", "BCEWithLogitsLoss", "BatchNorm1d", "Buffer", "Conv2d",
    "CrossEntropyLoss", "Dropout", "Embedding", "Flatten", "LayerNorm", "LeakyReLU", "Linear", "MSELoss", "MaxPool2d",
    "Module", "Parameter", "ReLU", "Sequential", "Sigmoid", "Softmax", "Tanh", "clip_grad_norm_", "functional", "init",
    "l2_penalty",
]  # fmt: skip
