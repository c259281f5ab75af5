"""One step unit learns AND and OR, but not XOR. Two layers compute XOR, and with sigmoids they learn it."""

from pathlib import Path

import matplotlib.pyplot as plt

import tinygrad_edu as tg
from tinygrad_edu import models, nn, optim
from tinygrad_edu.nn import functional as F

out = Path("out")
out.mkdir(exist_ok=True)

x = [[0, 0], [0, 1], [1, 0], [1, 1]]
tables = {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "XOR": [0, 1, 1, 0]}

for name, y in tables.items():
    unit = models.StepPerceptron()
    mistakes = unit.learn(x, y)
    print(f"One step unit on {name}: {unit.predict(x)}, with {mistakes[-1]} mistakes in epoch {len(mistakes)}")

fixed = models.xor_network()
print(f"Two layers of step units: {fixed.predict(x)}")

# A step has zero slope, so backpropagation needs a smooth activation.
tg.manual_seed(0)
learned = nn.Sequential(nn.Linear(2, 4), nn.Sigmoid(), nn.Linear(4, 1), nn.Sigmoid())
optimizer = optim.SGD(learned.parameters(), lr=2)
tg.fit(learned, x, tables["XOR"], loss=F.binary_cross_entropy, optimizer=optimizer, epochs=3000)
print(f"Two layers of sigmoids, learned: {learned(x).numpy().ravel().round(2)}")

figure, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
tg.plot.decision_boundary(fixed, x, tables["XOR"], ax=axes[0]).set_title("Step units, fixed weights")
tg.plot.decision_boundary(learned, x, tables["XOR"], ax=axes[1]).set_title("Sigmoid units, learned")
figure.savefig(out / "xor.png")
tg.draw(fixed).save(out / "xor_network.png")
print("In out/: xor.png, xor_network.png")
