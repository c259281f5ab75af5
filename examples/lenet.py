"""LeNet on scikit-learn's 8 × 8 digits or, with --data, on Fashion-MNIST (by Zalando Research)."""

import argparse
import gzip
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_edu as tg
from tinygrad_edu import models, optim
from tinygrad_edu.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, metavar="DIR", help="the folder with Fashion-MNIST's four .gz files")
folder = parser.parse_args().data
out = Path("out")
out.mkdir(exist_ok=True)


def read(name, header):
    if not (folder / name).is_file():
        parser.error(f"there is no {name} in {folder}. Leave out --data to use the digits.")
    return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)


if folder:
    x, x_test = (read(f"{p}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28) / np.float32(255) for p in ("train", "t10k"))
    y, y_test = (read(f"{p}-labels-idx1-ubyte.gz", 8) for p in ("train", "t10k"))
else:
    digits = load_digits()
    x, x_test, y, y_test = train_test_split(digits.images / 16, digits.target, test_size=0.25, random_state=0)

tg.manual_seed(0)
model = models.LeNet(image_size=x.shape[-1], dtype=np.float32)
optimizer = optim.AdamW(model.parameters(), weight_decay=0.05)
for optimizer.lr in (0.005, 0.0008):  # large steps first, and then small ones to settle
    tg.fit(model, x, y, loss=F.cross_entropy, optimizer=optimizer, epochs=5 if folder else 60, batch_size=32)
guesses = model.predict(x_test)
print(f"Accuracy in test: {np.mean(guesses == y_test):.3f}\n")

loss = F.cross_entropy(model(x[:4]), y[:4])
loss.backward()
print(tg.compare(loss, models.by_hand.lenet(model.state_dict(), x[:4], y[:4])))
tg.draw(loss).save(out / "lenet_graph.png")

figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
tg.plot.images(x_test[:15], guesses[:15], columns=5, ax=axes[0]).set_title("Test images, with the predicted class")
maps = tg.relu(model.conv1(x_test[0][None]))
tg.plot.images(maps, columns=3, ax=axes[1]).set_title("The first image, through each first-layer filter")
figure.savefig(out / "lenet.png")
print("\nIn out/: lenet.png and lenet_graph.png")
