"""Does finding a revision cost more among 10,000 than among 100?

    python3 -m benches.history target/release/shardstore
    scripts/with-s3 python3 -m benches.history target/release/shardstore --bucket

Only revision objects are forged, as no command here reads their files.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from . import forge
from .large_store import MODEL, Arguments, Store
from .relay import Relay


def fill(store: Store, revisions: int) -> dict[str, Arguments]:
    """Gives the commands to measure."""
    step = store.folder / "step"
    (step / "note").write_text("A first commit makes the store.")
    store.run(["commit", step, "first"])
    store.put(it for it in forge.history(MODEL, revisions) if not it[0].startswith("packs/"))
    store.run(["commit", step, MODEL])
    middle = f"{MODEL}@{store.run(['resolve', f'{MODEL}~{revisions // 2}'])['revision'][:12]}"
    store.run(["tag", middle, "prod"])
    return {
        "`resolve` of the latest": ["resolve", MODEL],
        "`resolve` of a tag": ["resolve", f"{MODEL}@prod"],
        "`resolve` of an old id": ["resolve", middle],
        "`log -n 10`": ["log", MODEL, "-n", "10"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--bucket", action="store_true", help="use the server of scripts/with-s3")
    parser.add_argument("--revisions", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=15, help="timed pairs for each command")
    args = parser.parse_args()
    relay = Relay() if args.bucket else None
    with tempfile.TemporaryDirectory() as folder:
        small, large = (Store(args.binary.resolve(), Path(folder, it), relay) for it in "ab")
        short, long = fill(small, args.revisions // 100), fill(large, args.revisions)
        print("| | Short | Long | Ratio | Requests, short | Long |\n|---|---|---|---|---|---|")
        for name in short:
            runs = [(small, short[name]), (large, long[name])]
            pairs = [[store.seconds(it) for store, it in runs] for _ in range(args.rounds)]
            few, many = (1e3 * statistics.median(pair[at] for pair in pairs) for at in (0, 1))
            counts = " | ".join(str(len(store.requests(it))) for store, it in runs)
            print(f"| {name} | {few:.1f} ms | {many:.1f} ms | {many / few:.2f} | {counts} |")


if __name__ == "__main__":
    main()
