"""Sigmoid, tanh and ReLU, with their derivatives taken by autograd."""

from pathlib import Path

import matplotlib.pyplot as plt

import tinygrad_edu as tg

out = Path("out")
out.mkdir(exist_ok=True)

figure, axes = plt.subplots(1, 3, figsize=(11, 3.5), layout="constrained")
for function, ax in zip((tg.sigmoid, tg.tanh, tg.relu), axes):
    z = tg.Tensor([-2, 0, 2], requires_grad=True)
    function(z).sum().backward()
    print(f"The slope of {function.name} at -2, 0 and 2: {z.grad:.3f}")
    tg.plot.activations(function, ax=ax)
figure.savefig(out / "activations.png")
print("In out/: activations.png")
