"""The reference networks, as ordinary modules. ``by_hand`` has their hand-derived gradients."""

from . import by_hand, starts
from .dense import BPNet, LLayerNet, Perceptron
from .lenet import LeNet
from .sequence import SequenceClassifier
from .step import StepPerceptron, xor_network
from .tree import TreeNet

__all__ = [
    "BPNet", "LLayerNet", "LeNet", "Perceptron", "SequenceClassifier", "StepPerceptron", "TreeNet", "by_hand",
    "starts", "xor_network",
]  # fmt: skip
