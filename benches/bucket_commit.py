"""Measures what latency costs a dense delta commit to a bucket, from a machine with no cache.

    scripts/with-s3 python3 -m benches.bucket_commit target/release/shardstore CORPUS

CORPUS holds the `finetune-bf16` workload. Linux only.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from .bucket import DELAY, MIB, Bench, Traffic

MODELS = {"The next revision of its base": "base", "Under a new model name": "tuned"}


def commit_on_base(bench: Bench, store: str, tuned: Path, model: str, delay: float) -> Traffic:
    """Each run has a store of its own, which holds only the base."""
    bench.run("pusher", "original", "push", "base", store)
    bench.remove("cold")
    return bench.run("cold", store, "commit", tuned, model, delay=delay)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="timed pairs per commit")
    parser.add_argument("--trace", action="store_true", help="list the last delayed run's requests")
    args = parser.parse_args()
    base, tuned = sorted((args.corpus.resolve() / "finetune-bf16").glob("*/"))
    print("| Commit | MiB fetched | Requests | Seconds | With 30 ms | Ratio |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.binary.resolve(), Path(folder))
        bench.run("pusher", "original", "commit", base, "base")
        for title, model in MODELS.items():
            pairs = [
                [
                    commit_on_base(
                        bench, f"{bench.bucket}/{model}-{turn}-{at}", tuned, model, delay
                    )
                    for at, delay in enumerate((0.0, DELAY))
                ]
                for turn in range(args.rounds)
            ]
            near, far = (statistics.median(pair[at].seconds for pair in pairs) for at in (0, 1))
            last = pairs[-1][1]
            print(
                f"| {title} | {sum(last.received) / MIB:.0f} | {len(last.requests)} "
                f"| {near:.2f} | {far:.2f} | {far / near:.2f} |",
                flush=True,
            )
            for began, line in sorted(last.requests) if args.trace else []:
                print(f"{began - min(last.requests)[0]:.3f} {line}")


if __name__ == "__main__":
    main()
