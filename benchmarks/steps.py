"""Time a training step beside the peers. Prints Markdown tables: microseconds per step, and then the ratios."""

from __future__ import annotations

import argparse
import functools
import statistics
import time
import warnings

import contenders
import numpy as np
from contenders import Run
from workloads import WORKLOADS, Workload, drawn

BUILDERS = {
    "plain": contenders.ours,
    "`tg.jit`": functools.partial(contenders.ours, compiled=True),
    "`tg.fit`": contenders.our_fit,
    "PyTorch": contenders.pytorch,
    "`jax.jit`": contenders.jax_jit,
    "`lax.scan`": contenders.jax_scan,
    "HIPS autograd": contenders.hips_autograd,
    "NumPy by hand": contenders.numpy_by_hand,
    "plain float64": functools.partial(contenders.ours, dtype=np.float64),
    "`tg.jit` float64": functools.partial(contenders.ours, dtype=np.float64, compiled=True),
}
DENSE_ONLY = ("HIPS autograd", "NumPy by hand")
PEERS = ("PyTorch", "`jax.jit`", "`lax.scan`", *DENSE_ONLY)
SECONDS = {"`tg.fit`": 0.4, "`lax.scan`": 0.4}  # of one timing; a whole run is longer than a stretch of single steps


def seconds(run: Run, steps: int) -> float:
    start = time.perf_counter()
    run(steps)
    return (time.perf_counter() - start) / steps


def measure(work: Workload, names: list[str], rounds: int) -> tuple[dict[str, float], dict[str, float]]:
    """Each contender's median over interleaved rounds, and its first call. All must reach the same loss first."""
    runs = {name: BUILDERS[name](work) for name in names if work.is_dense or name not in DENSE_ONLY}
    first = {name: seconds(run, 1) for name, run in runs.items()}
    losses = {name: run(10) for name, run in runs.items()}
    if not np.allclose(list(losses.values()), losses["plain"], rtol=2e-3, atol=1e-6):
        raise SystemExit(f"The losses differ on {work}: {losses}")
    counts = {}
    for name, run in runs.items():
        counts[name] = 10
        while seconds(run, counts[name]) * counts[name] < SECONDS.get(name, 0.05) / 2 or (
            name == "`lax.scan`" and seconds(run, counts[name]) * counts[name] < 0.2  # the first time, it compiled
        ):
            counts[name] *= 3
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(0.15)  # the last contender's threads spin for a while, and would slow this one's
            if name not in SECONDS:
                run(counts[name] // 2)
            times[name].append(seconds(run, counts[name]))
    return {name: statistics.median(found) * 1e6 for name, found in times.items()}, first


def limits() -> tuple[float, float]:
    """What BLAS reaches here: flops per microsecond on large squares, and bytes per microsecond on 10 MB."""
    square, wide = np.ones((2000, 2000), np.float32), np.ones((209, 12288), np.float32)
    products = min(seconds(lambda _: (square @ square)[0, 0], 1) for _ in range(10))
    reading = min(seconds(lambda _: (wide @ wide[0])[0], 1) for _ in range(200))
    return 2 * 2000**3 / products / 1e6, wide.nbytes / reading / 1e6


def ratio_cells(
    work: Workload, times: dict[str, float], first: dict[str, float], limit: tuple[float, float]
) -> list[str]:
    fastest = min(times[name] for name in PEERS if name in times)
    ratios = times["PyTorch"] / times["plain"], times["`jax.jit`"] / times["`tg.jit`"], fastest / times["`tg.fit`"]
    cells = [f"{ratio:.2f}×" for ratio in ratios]
    for i, target in enumerate(work.targets or ()):
        cells[i] = f"{cells[i]} ({target})" if ratios[i] >= target else f"**{cells[i]} ({target}, missed)**"
    least = max(work.flops / limit[0], work.arrays()[0].nbytes / limit[1])
    return [*cells, f"{least / times['`tg.fit`']:.0%}", f"{first['`tg.jit`']:.2f} s", f"{first['`jax.jit`']:.2f} s"]


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="their numbers; all by default")
    parser.add_argument("--drawn", type=int, metavar="N", help="time N random shapes instead")
    parser.add_argument("--seed", type=int, default=0, help="for --drawn")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--quick", action="store_true", help="leave out lax.scan, autograd, NumPy and float64")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # fit's advice on these random data
    names, limit = list(BUILDERS)[: 5 if args.quick else None], limits()
    measure(Workload("relu", (3, 2, 1), 5), names[:5], 1)  # so that no first call below pays for an import

    print(row("", "Workload", *names), "|---" * (len(names) + 2) + "|", sep="\n")
    ratios = [row("", "Plain vs PyTorch", "`tg.jit` vs `jax.jit`", "`tg.fit` vs the fastest peer", "Share of the limit",
                  "First call, ours", "JAX's"), "|---" * 7 + "|"]  # fmt: skip
    over_jax = []
    for number, work in (drawn(args.drawn, args.seed) if args.drawn else WORKLOADS).items():
        if not args.workloads or number in args.workloads:
            times, first = measure(work, names, args.rounds)
            cells = [f"{times[name]:.{int(times[name] < 100)}f}" if name in times else "" for name in names]
            print(row(number, work, *cells), flush=True)
            ratios.append(row(number, *ratio_cells(work, times, first, limit)))
            over_jax.append(times["`jax.jit`"] / times["`tg.jit`"])
    print("", *ratios, sep="\n")
    print(f"\n`tg.jit` vs `jax.jit`, geometric mean: {statistics.geometric_mean(over_jax):.2f}×")
    print(f"The limits: {limit[0] / 1e3:.0f} GFLOP/s and {limit[1] / 1e3:.0f} GB/s")


if __name__ == "__main__":
    main()
