"""Measures what `checkout` reads from a bucket when its folder holds the step before.

    scripts/with-s3 python3 -m benches.deploy target/release/shardstore

It makes a run like `sparse-steps`, long enough for the chains to fill. Linux only.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from . import corpus, folders
from .bucket import Bench

NODES = {
    "warm": "A node that keeps its cache",
    "cold": "A node that has only the files",
    "empty": "The same into an empty folder",
}


def measure(bench: Bench, steps: list[Path]) -> None:
    shares: dict[str, list[float]] = {node: [] for node in NODES}
    requests: dict[str, list[int]] = {node: [] for node in NODES}
    for step in steps:
        bench.run("trainer", bench.bucket, "commit", step, "run")
        bench.run("trainer", bench.bucket, "tag", "run", "live", "--force")
        for node in NODES if step == steps[-1] else ["warm", "cold"]:
            bench.remove("cold-cache", "empty-cache")
            traffic = bench.run(f"{node}-cache", bench.bucket, "checkout", "run@live", node)
            folders.compare(bench.folder / node, folders.read(step))
            if step != steps[0]:
                shares[node].append(sum(traffic.received) / folders.size(step))
                requests[node].append(len(traffic.requests))
    print(f"{len(steps) - 1} steps of a model of {folders.size(steps[0])} bytes\n")
    print("| | Read, mean | Worst | Requests, median | Most |\n|---|---|---|---|---|")
    for node, title in NODES.items():
        print(
            f"| {title} | {statistics.mean(shares[node]):.2%} | {max(shares[node]):.2%} "
            f"| {statistics.median(requests[node]):.0f} | {max(requests[node])} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--steps", type=int, default=20, help="how many follow the first")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        corpus.steps(folder / "steps", count=args.steps + 1, sigma=2e-6)
        measure(Bench(args.binary.resolve(), folder), sorted((folder / "steps").iterdir()))


if __name__ == "__main__":
    main()
