"""The reference networks, as ordinary modules. ``by_hand`` has their hand-derived gradients."""

from . import by_hand, starts
from .dense import BPNet, LLayerNet, Perceptron
from .step import StepPerceptron, xor_network

__all__ = ["BPNet", "LLayerNet", "Perceptron", "StepPerceptron", "by_hand", "starts", "xor_network"]
