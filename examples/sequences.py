"""Read each digit as a sequence of 8 rows, and backpropagate through time."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_edu as tg
from tinygrad_edu import models, nn, optim
from tinygrad_edu.nn import functional as F

out = Path("out")
out.mkdir(exist_ok=True)
digits = load_digits()
x, x_test, y, y_test = train_test_split(digits.images / 16, digits.target, test_size=0.25, random_state=0)


class Gated(nn.Module):
    def __init__(self):
        self.lstm, self.out = nn.LSTM(8, 64, batch_first=True), nn.Linear(64, 10)

    def forward(self, x):
        states, _ = self.lstm(x)
        return self.out(states[:, -1])


tg.manual_seed(0)
rnn = models.SequenceClassifier(n_features=8, hidden=64, classes=10)
for name, model in {"RNN": rnn, "LSTM": Gated()}.items():
    optimizer = optim.Adam(model.parameters(), lr=0.005)
    tg.fit(model, x, y, loss=F.cross_entropy, optimizer=optimizer, epochs=40, batch_size=32, compile=True)
    print(f"{name} accuracy in test: {np.mean(model(x_test).argmax(1) == y_test):.3f}")

loss = F.cross_entropy(rnn(x[:4]), y[:4])
loss.backward()
print(f"\n{tg.compare(loss, models.by_hand.sequence_classifier(rnn.state_dict(), x[:4], y[:4]))}")
tg.draw(loss).save(out / "sequences_graph.png")
print("\nIn out/: sequences_graph.png")
