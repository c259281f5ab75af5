"""A learner's network in NumPy, with a switch for each mistake that a backward pass can be given."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import tinygrad_edu as tg

L2, RATE = 0.7, 0.3


def sigmoid(z):
    s = 1 / (1 + np.exp(-z))
    return s  # noqa: RET504 (learners write it so, and its name must not hide the caller's)


FUNCTIONS = {"sigmoid": sigmoid, "tanh": np.tanh, "relu": lambda z: np.maximum(0, z)}
SLOPES = {
    "sigmoid": lambda z: sigmoid(z) * (1 - sigmoid(z)),
    "tanh": lambda z: 1 - np.tanh(z) ** 2,
    "relu": lambda z: z > 0,
}


@dataclass
class Problem:
    dims: list
    m: int
    hidden: str
    loss: str  # "entropy" or "squares"
    rows: bool  # Z = A W + b with a row per sample, or Z = W A + b with a column
    per_sample: bool  # the 1/m is put off until dW and db
    one_op: bool  # tg.sigmoid, or 1 / (1 + np.exp(-z))
    intermediates: bool  # dZ is given too
    l2: float
    tied: bool  # the second and third layers share their weight
    dtype: type
    seed: int

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.L = len(self.dims) - 1
        self.tied = self.tied and self.L >= 3 and self.dims[1] == self.dims[2] == self.dims[3]
        self.params = {}
        for n in range(1, self.L + 1):
            W = rng.uniform(-1.5, 1.5, (self.dims[n], self.dims[n - 1])) / np.sqrt(self.dims[n - 1])
            self.params[self.weight(n)] = self.laid_out(W)
            self.params[f"b{n}"] = self.laid_out(rng.uniform(-0.3, 0.6, (self.dims[n], 1)))
        self.X = self.laid_out(rng.normal(size=(self.dims[0], self.m)))
        self.Y = self.laid_out(rng.integers(2, size=(self.dims[-1], self.m)))

    def laid_out(self, columns):
        return (columns.T if self.rows else columns).astype(self.dtype)

    def weight(self, layer):
        return "W2" if self.tied and layer == 3 else f"W{layer}"

    def activation(self, layer):
        return "sigmoid" if layer == self.L else self.hidden

    def forward(self, params):
        A, Y, cache = self.X, self.Y, [(None, self.X)]
        for n in range(1, self.L + 1):
            W, b = params[self.weight(n)], params[f"b{n}"]
            Z = np.dot(A, W) + b if self.rows else np.dot(W, A) + b
            function = self.activation(n)
            A = (getattr(tg, function) if self.one_op else FUNCTIONS[function])(Z)
            cache.append((Z, A))
        if self.loss == "entropy":
            cost = -np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A)) / self.m
        else:
            cost = np.sum((A - Y) ** 2) / (2 * self.m)
        if self.l2:
            cost = cost + self.l2 / 2 * sum(np.sum(np.square(W)) for k, W in params.items() if k[0] == "W")
        return cost, cache

    def backward(self, cache, planted=()):
        """Written in columns, and laid out at the end. ``planted`` holds (mistake, layer) pairs."""
        turn = (lambda x: x.T) if self.rows else (lambda x: x)
        Zs, As = ([None if x is None else turn(x) for x in xs] for xs in zip(*cache))
        Y, m, grads = turn(self.Y), self.m, {}
        early, late = (1, m) if self.per_sample else (m, 1)
        A = As[-1]
        dA = ((1 - Y) / (1 - A) - Y / A if self.loss == "entropy" else A - Y) / early
        for n in range(self.L, 0, -1):
            has = {mistake for mistake, layer in planted if layer == n}
            W, Z, A, A_prev, slope = (
                turn(self.params[self.weight(n)]),
                Zs[n],
                As[n],
                As[n - 1],
                SLOPES[self.activation(n)],
            )
            dZ = (A - Y) / early if n == self.L and self.loss == "entropy" else dA * slope(Z)
            dZ = dA if "missing" in has else dA * (A >= 0) if "mask_always" in has else dZ
            dZ = dZ * slope(Z) if "twice" in has else dA * slope(A) if "at_output" in has else dZ
            dZ = dA * (dA > 0) if "mask_from_dA" in has else dA * slope(Zs[n - 1]) if "stale_Z" in has else dZ
            dZ = (
                -dZ
                if "sign" in has
                else 10 * dZ
                if "times_ten" in has
                else np.sin(dZ) + 0.01
                if "nonsense" in has
                else dZ
            )

            dW = dZ @ (A if "stale_A" in has else A_prev).T / (late / m if "no_mean" in has else late)
            dW = dW.T if "dW_transposed" in has else dW
            db = dZ if "not_summed" in has else dZ.sum(axis=0 if "wrong_axis" in has else 1, keepdims=True)
            db = db / (late * m if "mean_twice" in has else late)

            key = f"d{self.weight(n)}"
            if not (self.tied and n == 3) and "no_l2" not in has:
                dW = dW + self.l2 * (W.T if "dW_transposed" in has else W)
            grads[key] = dW if "overwritten" in has else grads.get(key, 0) + dW
            grads[f"db{n}"] = db
            if self.intermediates:
                grads[f"dZ{n}"] = dZ
            W = W - RATE * dW if "updated" in has else W
            dA = (W if "no_transpose" in has else W.T) @ dZ
        return {key: turn(grad) for key, grad in grads.items()}

    def check(self, planted=()):
        cost, cache = self.forward(tg.track(self.params))
        return tg.compare(cost, self.backward(tg.untrack(cache), planted))

    def changes_numbers(self, planted, without=()):
        cache = self.forward(self.params)[1]
        right, wrong = ({k: g.squeeze() for k, g in self.backward(cache, p).items()} for p in (without, planted))
        return any(
            right[k].shape != wrong[k].shape or np.abs(right[k] - wrong[k]).max() > 2e-3 * np.abs(right[k]).max() + 1e-6
            for k in right
        )

    def plantable(self):
        """Each (mistake, layer) that runs on this network, with the kind and the place that it should get."""
        found, dims = {}, self.dims
        for n in range(1, self.L + 1):
            Z, W, b, below = (
                f"Z{n}" if self.L > 1 or self.intermediates else "Z",
                self.weight(n),
                f"b{n}",
                f"A{n - 1}",
            )
            relu, shared = self.activation(n) == "relu", self.tied and n in (2, 3)
            mistakes = {
                "missing": ("relu_mask" if relu else "activation_derivative_missing", Z, True),  # the same numbers
                "mask_always": ("relu_mask", Z, relu),
                "mask_from_dA": ("relu_mask", Z, relu),
                "twice": ("activation_derivative_twice", Z, not relu),
                "at_output": ("derivative_at_output", Z, not relu),
                "sign": ("scale", Z, True),
                "times_ten": ("scale", Z, True),
                "no_mean": ("scale", W, not shared),
                "mean_twice": ("scale", b, True),
                "dW_transposed": ("transpose", W, not shared),
                "no_transpose": ("transpose", below, n > 1 and dims[n] == dims[n - 1]),
                "not_summed": ("bias_axis", b, True),
                "wrong_axis": ("bias_axis", b, True),
                "stale_A": ("stale_value", W, dims[n] == dims[n - 1]),
                "stale_Z": ("stale_value", Z, n > 1 and dims[n] == dims[n - 1]),
                "updated": ("stale_value", below, n > 1 and not shared),
                "no_l2": ("regularizer_missing", W, self.l2 and not (self.tied and n == 3)),
                "overwritten": ("overwritten_gradient", W, self.tied and n == 2),
            }
            found |= {(mistake, n): (kind, at) for mistake, (kind, at, runs) in mistakes.items() if runs}
        return found

    def draw_mistakes(self, count):
        """So many mistakes at different places, or None unless each of them changes the numbers."""
        rng, choices = np.random.default_rng(self.seed + 1), self.plantable()
        planted = []
        for mistake in rng.permutation(sorted({mistake for mistake, _ in choices}))[:count]:
            places = [pair for pair in choices if pair[0] == mistake]
            planted.append(places[rng.integers(len(places))])
        try:
            shows = all(self.changes_numbers(planted, set(planted) - {one}) for one in planted)
        except ValueError:  # two mistakes can add up to a shape error
            return None
        return planted if shows and len({choices[pair][1] for pair in planted}) == count else None

    def is_diagnosed(self, planted):
        expected = {self.plantable()[pair] for pair in planted}
        return {(cause.kind, cause.at) for cause in self.check(planted).causes} == expected


@st.composite
def problems(draw, min_width=2, min_samples=3):
    """One drawn seed decides all, which spreads the cases more evenly than drawing each choice does."""
    return problem(draw(st.integers(0, 2**32 - 1)), min_width, min_samples)


def problem(seed, min_width=2, min_samples=3):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    dims = rng.integers(min_width, 7, rng.integers(1, 5)).tolist()
    if pick(True, False, False):
        dims = dims[:1] * len(dims)
    flags = [pick(True, False) for _ in range(4)]
    return Problem(
        [*dims, pick(1, 1, 3)], int(rng.integers(min_samples, 9)), pick(*FUNCTIONS), pick("entropy", "squares"),
        *flags, pick(0, L2), pick(True, False), pick(np.float64, np.float32), seed,
    )  # fmt: skip
