"""Classify real images: the 8 × 8 handwritten digits that come with scikit-learn."""

from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_edu as tg
from tinygrad_edu import nn, optim
from tinygrad_edu.nn import functional as F

out = Path("out")
out.mkdir(exist_ok=True)

digits = load_digits()
x, x_test, y, y_test = train_test_split(digits.images / 16, digits.target, test_size=0.25, random_state=0)

tg.manual_seed(0)
model = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
optimizer = optim.Adam(model.parameters(), lr=0.005)
history = tg.fit(
    model, x, y, loss=F.cross_entropy, optimizer=optimizer, epochs=40, batch_size=32, validation=(x_test, y_test)
)
print(f"Accuracy: {history.accuracy[-1]:.3f} in training, {history.val_accuracy[-1]:.3f} in test")

figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
guesses = model(x_test[:15]).argmax(axis=1)
tg.plot.images(x_test[:15], guesses, columns=5, ax=axes[0]).set_title("Test images, as the network reads them")
tg.plot.history(history, ax=axes[1])
tg.plot.gradient_flow(model, ax=axes[2])
figure.savefig(out / "digits.png")
print("In out/: digits.png")
