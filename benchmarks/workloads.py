"""The workloads: fully connected networks under binary cross-entropy and plain SGD."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

RATE = 0.005


@dataclass(frozen=True)
class Workload:
    dims: tuple[int, ...]
    batch: int
    hidden: str = "relu"
    target: float = 1.0  # PyTorch's time over ours

    def __str__(self) -> str:
        return f"{list(self.dims)}, {self.hidden}, {self.batch} samples"

    def arrays(self, dtype: DTypeLike = np.float32) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """The inputs, the labels and the start (W1, b1, W2, ...), the same for every contender."""
        rng = np.random.default_rng(0)
        x = rng.standard_normal((self.batch, self.dims[0]))
        y = x[:, :1] > 0
        start = []
        for n_in, n_out in zip(self.dims, self.dims[1:]):
            start += [rng.standard_normal((n_out, n_in)) / np.sqrt(n_in), np.zeros(n_out)]
        return x.astype(dtype), y.astype(dtype), [p.astype(dtype) for p in start]


WORKLOADS = {
    1: Workload((2, 3, 1), 320, "sigmoid", target=2),
    2: Workload((2, 16, 16, 1), 100, target=2),
    3: Workload((64, 32, 1), 32, target=2),
    4: Workload((12288, 1), 209, target=1.2),
    5: Workload((12288, 7, 1), 209, target=1.2),
    6: Workload((12288, 20, 7, 5, 1), 209, target=1.2),
    7: Workload((784, 256, 128, 1), 128, target=1.2),
}


def drawn(count: int, seed: int) -> dict[int, Workload]:
    """Shapes that nothing was tuned to."""
    rng = np.random.default_rng(seed)

    def size(most: int) -> int:
        return round(float(np.exp(rng.uniform(np.log(2), np.log(most)))))

    return {
        i: Workload((size(16000), *(size(300) for _ in range(rng.integers(0, 4))), 1), size(1000))
        for i in range(1, count + 1)
    }
