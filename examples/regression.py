"""Regression with the BP network. Its sigmoid output lies in (0, 1), so targets are squashed in and mapped back."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_edu as tg
from tinygrad_edu import models, optim
from tinygrad_edu.nn import functional as F

out = Path("out")
out.mkdir(exist_ok=True)

rng = np.random.default_rng(0)
x = rng.uniform(-4, 4, 200)
y = 10 * np.sin(x) + 2 * x + rng.normal(size=200)

low, span = y.min(), np.ptp(y)
squashed = 0.1 + 0.8 * (y - low) / span  # clear of 0 and 1, which a sigmoid never reaches

tg.manual_seed(0)
model = models.BPNet([1, 8, 1])
optimizer = optim.SGD(model.parameters(), lr=2, momentum=0.9)
history = tg.fit(model, x, squashed, loss=F.half_mse_loss, optimizer=optimizer, epochs=5000)


def predict(x):
    return low + span * (model(x).numpy().ravel() - 0.1) / 0.8


print(f"Root mean square error: {np.sqrt(np.mean((predict(x) - y) ** 2)):.2f}, where the noise alone gives about 1")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
grid = np.linspace(-4, 4, 200)
left.scatter(x, y, s=10, label="samples")
left.plot(grid, predict(grid), color="black", label="network")
left.set(xlabel="x", ylabel="y")
left.legend()
tg.plot.history(history, ax=right).set_yscale("log")
figure.savefig(out / "regression.png")
print("In out/: regression.png")
