"""The reference networks' gradients, derived by hand. NumPy alone: nothing here comes from the engine.

Each network's function takes the parameters (``model.state_dict()``, or a dict of arrays) and the data that the model
takes, and returns ``{"dW1": ..., "db1": ..., "dZ1": ...}`` in the model's shapes, ready for ``tg.compare``.
"""

from .dense import bp_net, l_layer_net, perceptron
from .images import avg_pool_backward, conv_backward, conv_forward, lenet, max_pool_backward, max_pool_forward
from .recurrent import sequence_classifier, tree_net

__all__ = [
    "avg_pool_backward", "bp_net", "conv_backward", "conv_forward", "l_layer_net", "lenet", "max_pool_backward",
    "max_pool_forward", "perceptron", "sequence_classifier", "tree_net",
]  # fmt: skip
