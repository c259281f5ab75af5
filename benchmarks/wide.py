"""Time every op, layer, loss, optimiser and tool on a small input, a usual one, and ten times that.

Ops, layers and losses run forward and backward in float32. Where PyTorch has the same thing, each cell also gives its
time over ours. The last column is how our time grows from the last size but one to the last.
"""

from __future__ import annotations

import argparse
import functools
import gc
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tinygrad_edu as tg
from tinygrad_edu import models

Job = Callable[[], object]
rng = np.random.default_rng(0)


def tensor(library: Any, *shape: int) -> Any:
    values = rng.uniform(0.1, 0.9, shape).astype(np.float32)
    return (tg.Tensor if library is tg else torch.tensor)(values, requires_grad=True)


def both_passes(function: Callable[..., Any], inputs: list[Any], parameters: Any = ()) -> Job:
    leaves = [*inputs, *parameters]

    def job() -> None:
        for leaf in leaves:
            leaf.grad = None
        out = function(*inputs)
        (out[0] if isinstance(out, tuple) else out).sum().backward()

    def compiled_job() -> None:
        """It also updates the leaves. Were they the same at each call, the compiler would do the work only once."""
        job()
        for leaf in leaves:
            leaf.data -= 0 if leaf.grad is None else 1e-30 * leaf.grad

    job.for_compiling = compiled_job  # type: ignore[attr-defined]
    return job


def assign(x: Any, y: Any) -> Any:
    x = x * 1
    x[::2] = y[::2]
    return x


def functional(library: Any) -> Any:
    return library.nn.functional


# Each takes the library and two tensors of one shape.
OPS: dict[str, Callable[..., Any]] = {
    **{name: lambda L, x, y, name=name: getattr(L, name)(x) for name in
       "exp log log1p sqrt sin cos abs sign sigmoid tanh relu".split()},  # noqa: SIM905
    **{name: lambda L, x, y, name=name: getattr(functional(L), name)(x) for name in ("softplus", "leaky_relu")},
    **{name: lambda L, x, y, name=name: getattr(L, name)(x, 1) for name in
       "sum mean prod logsumexp softmax log_softmax".split()},  # noqa: SIM905
    "x + y": lambda L, x, y: x + y, "x - y": lambda L, x, y: x - y, "x * y": lambda L, x, y: x * y,
    "x / y": lambda L, x, y: x / y, "x ** 2": lambda L, x, y: x**2, "x ** 3": lambda L, x, y: x**3,
    "x ** y": lambda L, x, y: x**y, "-x": lambda L, x, y: -x, "x + row": lambda L, x, y: x + y[0],
    "maximum": lambda L, x, y: L.maximum(x, y), "where": lambda L, x, y: L.where(x > 0.5, x, y),
    "clip": lambda L, x, y: L.clip(x, 0.3, 0.7), "max": lambda L, x, y: x.max(1) if L is tg else x.amax(1),
    "var": lambda L, x, y: x.var(1), "std": lambda L, x, y: x.std(1), "norm": lambda L, x, y: x.norm(),
    "cumsum": lambda L, x, y: x.cumsum(1), "matmul": lambda L, x, y: x.T @ y,
    "einsum": lambda L, x, y: L.einsum("ij,ik->jk", x, y), "reshape": lambda L, x, y: x.reshape(-1),
    "transpose": lambda L, x, y: x.T, "concatenate": lambda L, x, y: L.concatenate([x, y]),
    "stack": lambda L, x, y: L.stack([x, y]), "x[::2]": lambda L, x, y: x[::2],
    "pad": lambda L, x, y: tg.pad(x, 1) if L is tg else functional(L).pad(x, (1,) * 4),
    "x[rows]": lambda L, x, y: x[np.arange(len(x)) // 2], "x[mask]": lambda L, x, y: x[y > 0.5],
    "x[::2] = y": lambda L, x, y: assign(x, y), "for row in x": lambda L, x, y: L.stack(list(x)),
    "a loop of x[i]": lambda L, x, y: L.stack([x[i] for i in range(len(x))]),
    **{name: lambda L, x, y, name=name: getattr(functional(L), name)(x, y.detach()) for name in
       ("mse_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits")},
    "cross_entropy": lambda L, x, y: functional(L).cross_entropy(x, (np if L is tg else L).arange(len(x)) % 8),
}  # fmt: skip

# Each gives, for rows and columns, the layer's arguments and its input's shape.
LAYERS: dict[str, Callable[[int, int], Any]] = {
    "Linear": lambda m, n: ((n, n), (m, n)),
    "Dropout": lambda m, n: ((), (m, n)),
    "BatchNorm1d": lambda m, n: ((n,), (m, n)),
    "LayerNorm": lambda m, n: ((n,), (m, n)),
    "Embedding": lambda m, n: ((1000, n), (m,)),
    "Conv2d": lambda m, n: ((n // 32 + 1, n // 16 + 1, 3), (m // 8, n // 32 + 1, 16, 16)),
    **dict.fromkeys(("MaxPool2d", "AvgPool2d"), lambda m, n: ((2,), (m // 8, n // 32 + 1, 16, 16))),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), lambda m, n: ((n // 8, n // 4), (m // 8 + 3, n // 8, n // 8))),
}


def op_job(function: Callable[..., Any], library: Any, m: int, n: int) -> Job:
    return both_passes(functools.partial(function, library), [tensor(library, m, n) for _ in range(2)])


def layer_job(name: str, library: Any, m: int, n: int) -> Job:
    arguments, shape = LAYERS[name](m, n)
    has_dtype = library is tg and "Pool" not in name and name != "Dropout"
    layer = getattr(library.nn, name)(*arguments, **{"dtype": np.float32} if has_dtype else {})
    if name == "Embedding":
        numbers = rng.integers(1000, size=shape)
        rows = tg.Tensor(numbers, dtype=int) if library is tg else torch.tensor(numbers)
        return both_passes(lambda: layer(rows), [], layer.parameters())
    return both_passes(layer, [tensor(library, *shape)], layer.parameters())


def optimizer_job(name: str, library: Any, m: int, n: int) -> Job:
    w = tensor(library, m, n)
    optimizer = getattr(library.optim, name)([w], 1e-6, *[0.9] * (name == "SGD"))
    return lambda: (optimizer.zero_grad(), (w * w).sum().backward(), optimizer.step())


def tool_job(name: str, folder: Path, library: Any, m: int, n: int) -> Job:
    """On a network of 2, 10 and 100 layers."""
    model = models.LLayerNet([n // 4] * (m // 256 * 10 or 2) + [1], start=models.starts.scaled_normal)
    x, y, path = rng.normal(size=(16, n // 4)), np.arange(16) % 2, folder / "file.svg"
    loss = functional(tg).binary_cross_entropy(model(x), y)
    manual = models.by_hand.l_layer_net(model.state_dict(), x, y)
    tg.save(path, model)
    return {
        "compare": lambda: tg.compare(loss, manual),
        "compare, with a mistake": lambda: tg.compare(loss, manual | {"db1": manual["db1"] / 16}),
        "gradcheck": lambda: tg.gradcheck(model, x),
        "draw": lambda: tg.draw(loss).save(path),
        "derive": lambda: str(tg.derive(loss)),
        "save": lambda: tg.save(path, model),
        "load": lambda: tg.load(path, model),
    }[name]


def rows(folder: Path) -> Iterator[tuple[str, Callable[..., Job], list[Any]]]:
    yield from ((name, functools.partial(op_job, function), [tg, torch]) for name, function in OPS.items())
    yield from ((name, functools.partial(layer_job, name), [tg, torch]) for name in LAYERS)
    yield from ((name, functools.partial(optimizer_job, name), [tg, torch]) for name in ("SGD", "Adam", "AdamW"))
    for name in ("compare", "compare, with a mistake", "gradcheck", "draw", "derive", "save", "load"):
        yield name, functools.partial(tool_job, name, folder), [tg]


def microseconds(jobs: list[Job], rounds: int) -> list[float]:
    """Each job's median, over rounds in which they take turns."""
    return [statistics.median(times) for times in zip(*[[*map(one_round, jobs)] for _ in range(rounds)])]


def one_round(job: Job) -> float:
    job()  # the first call may compile
    time.sleep(0.12)  # the other library's threads spin for a while
    times, end = list[float](), time.perf_counter() + 0.06
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 3 :]) * 1e6


def compiled(job: Job) -> Job:
    step = tg.jit(getattr(job, "for_compiling", job))
    try:
        for _ in range(3):
            step()
    except tg.TraceError:  # a long loop is past the compiler's limit, and so stays plain
        return job
    return step


def summary(titles: list[str], ratios: dict[str, list[float]]) -> Iterator[str]:
    yield "| Input | Median ratio | Ahead | At most 2× behind | The worst |\n|---|---|---|---|---|"
    for title, column in zip(titles, zip(*ratios.values())):
        worst = ", ".join(f"`{name}` {ratio:.2f}×" for ratio, name in sorted(zip(column, ratios))[:5])
        ahead, near = (sum(ratio >= least for ratio in column) for least in (1, 0.5))
        yield f"| {title} | {statistics.median(column):.2f}× | {ahead} | {near} | {worst} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="all by default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", nargs="+", default=["8x8", "256x256", "2560x256"], help="rows x columns")
    args = parser.parse_args()
    sizes, titles = [tuple(map(int, size.split("x"))) for size in args.sizes], [*args.sizes, "the last, compiled"]
    ratios = {}
    gc.freeze()  # or the collector would search all of PyTorch's objects on our time
    print(f"| µs | {' | '.join(titles)} | Growth |\n{'|---' * (len(titles) + 2)}|")
    with tempfile.TemporaryDirectory() as folder:
        for name, build, libraries in rows(Path(folder)):
            if not args.names or name in args.names:
                times = [microseconds([build(library, *size) for library in libraries], args.rounds) for size in sizes]
                growth = times[-1][0] / times[-2][0]
                if torch in libraries:
                    times.append([*microseconds([compiled(build(tg, *sizes[-1]))], args.rounds), times[-1][1]])
                    ratios[name] = [theirs / ours for ours, theirs in times]
                cells = [f"{ours:.0f}" + "".join(f" ({t / ours:.2f}×)" for t in theirs) for ours, *theirs in times]
                cells += [""] * (len(titles) - len(cells))
                print(f"| `{name}` | {' | '.join(cells)} | {growth:.0f}× |", flush=True)
    print(f"\nOf {len(ratios)} beside PyTorch:\n", *summary(titles, ratios), sep="\n")


if __name__ == "__main__":
    main()
