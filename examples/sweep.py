"""Train the moons network at 100 learning rates from 5 starts each. Compiled, that is a few seconds."""

import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

import tinygrad_edu as tg
from tinygrad_edu import models, optim
from tinygrad_edu.nn import functional as F

out = Path("out")
out.mkdir(exist_ok=True)
x, y = make_moons(320, noise=0.2, random_state=0)
rates, seeds, steps = np.geomspace(0.01, 1000, 100), range(5), 10_000
warnings.filterwarnings("ignore", "The cost has settled|Training is diverging")  # at some of these rates, it will


def final_cost(rate, seed):
    tg.manual_seed(seed)
    model = models.BPNet([2, 3, 1], dtype=np.float32)
    optimizer = optim.SGD(model.parameters(), lr=rate)
    return tg.fit(model, x, y, loss=F.half_mse_loss, optimizer=optimizer, epochs=steps, progress=False).loss[-1]


start = time.perf_counter()
costs = np.array([[final_cost(rate, seed) for seed in seeds] for rate in rates])
print(f"{costs.size * steps:,} steps in {time.perf_counter() - start:.1f} s")
print(f"The best rate, by its median cost: {rates[np.median(costs, 1).argmin()]:.3g}")

figure, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
ax.loglog(np.repeat(rates, len(seeds)), costs.ravel(), ".", color="#56B4E9", label="one start")
ax.loglog(rates, np.median(costs, 1), color="#0072B2", label="median")
ax.set(xlabel="learning rate", ylabel=f"cost after {steps:,} steps", title="Too slow, just right, and too fast")
ax.legend()
figure.savefig(out / "sweep.png")
print("In out/: sweep.png")
