"""Time a training step beside the peers. Prints a Markdown table of microseconds per step."""

from __future__ import annotations

import argparse
import statistics
import time

import contenders
import numpy as np
from contenders import Step
from workloads import WORKLOADS, Workload, drawn

BUILDERS = {
    "ours": contenders.ours,
    "PyTorch": contenders.pytorch,
    "`jax.jit`": contenders.jax_jit,
    "HIPS autograd": contenders.hips_autograd,
    "NumPy by hand": contenders.numpy_by_hand,
    "ours, float64": lambda work: contenders.ours(work, np.float64),
}


def run(step: Step, count: int) -> tuple[float, float]:
    """Seconds per step, and the last loss."""
    start = time.perf_counter()
    for _ in range(count):
        loss = step()
    last = loss.item()
    return (time.perf_counter() - start) / count, last


def measure(work: Workload, names: list[str], rounds: int) -> dict[str, float]:
    """Each contender's median over interleaved rounds. All must reach the same loss first."""
    steps = {name: BUILDERS[name](work) for name in names}
    losses = {name: run(step, 20)[1] for name, step in steps.items()}
    if not np.allclose(list(losses.values()), losses["ours"], rtol=2e-3):
        raise SystemExit(f"The losses differ on {work}: {losses}")
    counts = {name: max(5, round(0.05 / run(step, 10)[0])) for name, step in steps.items()}
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            time.sleep(0.15)  # the last contender's threads spin for a while, and would slow this one's
            run(step, counts[name] // 2)
            times[name].append(run(step, counts[name])[0])
    return {name: statistics.median(seconds) * 1e6 for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", type=int, help="their numbers; all by default")
    parser.add_argument("--drawn", type=int, metavar="N", help="time N random shapes instead")
    parser.add_argument("--seed", type=int, default=0, help="for --drawn")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--quick", action="store_true", help="only PyTorch beside us")
    args = parser.parse_args()
    names = list(BUILDERS)[: 2 if args.quick else None]

    print(f"| | Workload | {' | '.join(names)} | PyTorch / ours | Target |")
    print("|---" * (len(names) + 4) + "|")
    for number, work in (drawn(args.drawn, args.seed) if args.drawn else WORKLOADS).items():
        if not args.workloads or number in args.workloads:
            times = measure(work, names, args.rounds)
            ratio = times["PyTorch"] / times["ours"]
            target = "" if args.drawn else f"{work.target}×" + ", missed" * (ratio < work.target)
            cells = " | ".join(f"{times[name]:.0f}" for name in names)
            print(f"| {number} | {work} | {cells} | {ratio:.2f}× | {target} |", flush=True)


if __name__ == "__main__":
    main()
