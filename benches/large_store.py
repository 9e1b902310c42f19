"""Does a small command cost more in a store of 200,000 packs than in one of 2,000?

    python3 -m benches.large_store target/release/shardstore
    scripts/with-s3 python3 -m benches.large_store target/release/shardstore --bucket

In a folder, a request is a call that opens or lists something in the store. `strace` counts those.
"""

import argparse
import itertools
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from . import corpus, folders, forge
from .relay import Relay

MODEL = "run"
Arguments = list[str | Path]


class Store:
    def __init__(self, binary: Path, folder: Path, relay: Relay | None) -> None:
        self.binary, self.folder, self.relay = binary, folder, relay
        self.place = f"s3://test/{uuid.uuid4().hex}" if relay else str(folder / "store")
        self.values = np.random.default_rng(0)
        self.master = self.values.standard_normal((4, 128, 128), np.float32) * np.float32(0.02)
        (folder / "step").mkdir(parents=True)

    def run(self, arguments: Arguments, before: Iterable[str] = (), relayed: bool = False) -> Any:
        variables = {"SHARDSTORE_STORE": self.place, "SHARDSTORE_CACHE": str(self.folder / "cache")}
        if self.relay:
            variables |= self.relay.variables()
            if not relayed:
                variables["AWS_ENDPOINT_URL"] = os.environ["SHARDSTORE_TEST_S3"]
        command = [*before, self.binary, "--json", *arguments]
        ran = subprocess.run(command, env=variables, capture_output=True)
        if ran.returncode:
            raise SystemExit(ran.stderr.decode())
        return json.loads(ran.stdout)

    def seconds(self, arguments: Arguments) -> float:
        began = time.perf_counter()
        self.run(arguments)
        return time.perf_counter() - began

    def requests(self, arguments: Arguments) -> list[str]:
        if self.relay:
            self.relay.requests.clear()
            self.run(arguments, relayed=True)
            return list(self.relay.requests)
        log = self.folder / "calls"
        trace = ["/usr/bin/strace", "-fy", "--seccomp-bpf", "-e", "openat,getdents64", "-o"]
        self.run(arguments, before=[*trace, str(log)])
        calls = log.read_text().splitlines()
        return [it for it in calls if self.place in it and "/index" not in it and "<..." not in it]

    def put(self, objects: Iterable[tuple[str, bytes]]) -> None:
        root = self.folder / "outgoing" if self.relay else Path(self.place)
        for some in itertools.batched(objects, 4096):
            for key, body in some:
                (root / key).parent.mkdir(parents=True, exist_ok=True)
                (root / key).write_bytes(body)
            if self.relay:
                url = self.place.replace("s3:/", os.environ["SHARDSTORE_TEST_S3"])
                jobs = "".join(f'-T "{root / key}"\nurl "{url}/{key}"\n' for key, _ in some)
                curl = ["curl", "-sSfZ", "--parallel-max", "16", "--noproxy", "*", "-K", "-"]
                curl += ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", "writer-key:writer-secret"]
                curl += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
                subprocess.run(curl, input=jobs.encode(), check=True, capture_output=True)
                shutil.rmtree(root)

    def fill(self, revisions: int) -> float:
        """Gives the time of the first commit after that, which has to build the index."""
        (self.folder / "step" / "note").write_text("A first commit makes the store.")
        self.run(["commit", self.folder / "step", "first"])
        self.put(forge.history(MODEL, revisions))
        self.middle = f"{MODEL}@{self.run(['resolve', f'{MODEL}~{revisions // 2}'])['revision']}"
        first = self.seconds(self.commit())
        for _ in range(2):
            self.run(self.commit())
        return first

    def commit(self) -> Arguments:
        self.master += self.values.standard_normal(self.master.shape, np.float32) * np.float32(2e-5)
        tensors = {f"w{n}": t for n, t in enumerate(self.master.astype(bfloat16))}
        corpus.write_shard(self.folder / "step" / "model.safetensors", tensors)
        return ["commit", self.folder / "step", MODEL]

    def checkout(self, revision: str) -> Arguments:
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        return ["checkout", revision, self.folder / "out"]


COMMANDS: dict[str, Callable[[Store], Arguments]] = {
    "a small commit": Store.commit,
    "checkout of the latest": lambda store: store.checkout(MODEL),
    "checkout of an old id": lambda store: store.checkout(store.middle),
    "`log -n 10`": lambda _: ["log", MODEL, "-n", "10"],
}


def compare(small: Store, large: Store, rounds: int) -> None:
    print("| | Small | Large | Ratio | Requests, small | Large |\n|---|---|---|---|---|---|")
    for name, command in COMMANDS.items():
        pairs = [[it.seconds(command(it)) for it in (small, large)] for _ in range(rounds)]
        few, many = (statistics.median(pair[at] for pair in pairs) for at in (0, 1))
        counts = " | ".join(str(len(it.requests(command(it)))) for it in (small, large))
        print(
            f"| {name} | {few * 1e3:.0f} ms | {many * 1e3:.0f} ms | {many / few:.2f} | {counts} |"
        )


def collect(store: Store, packs: int) -> None:
    store.run(["forget", store.middle])
    began = time.perf_counter()
    requests = store.requests(["gc"])
    reads = [it for it in requests if not it.startswith(("PUT", "DELETE"))]
    read = {found[0] for it in reads if (found := re.search(r"packs/../[0-9a-f]{32}", it))}
    print(
        f"\ngc of one revision: {time.perf_counter() - began:.1f} s, {len(requests)} requests, "
        f"and it read from {len(read)} packs, {len(read) / packs:.1%} of all"
    )


def merge(store: Store, commits: int) -> None:
    for _ in range(commits):
        store.run(store.commit())
    before = store.run(["stats"])["packs"]
    store.run(["gc"])
    store.run(["verify"])
    print(f"{commits} small commits: {before} packs, and {store.run(['stats'])['packs']} after gc")


def index_growth(store: Store, steps: list[Path]) -> None:
    sizes = []
    for step in steps:
        store.run(["commit", step, MODEL])
        tables = (Path(store.place) / "index").glob("*.sst")
        sizes.append(sum(table.stat().st_size for table in tables))
    growth = (sizes[-1] - sizes[0]) / (len(steps) - 1)
    print(
        f"{store.binary}: the index's tables have {sizes[0]} bytes for a model of "
        f"{folders.size(steps[0])}, and each later step adds {growth:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--bucket", action="store_true", help="use the server of scripts/with-s3")
    parser.add_argument("--revisions", type=int, default=10_000, help="each brings 20 packs")
    parser.add_argument("--rounds", type=int, default=9, help="timed pairs for each command")
    parser.add_argument("--commits", type=int, default=0, help="only merge so many small commits")
    parser.add_argument("--steps", type=Path, help="only measure the index on this workload")
    args = parser.parse_args()
    relay = Relay() if args.bucket else None
    with tempfile.TemporaryDirectory() as folder:
        small, large = (Store(args.binary.resolve(), Path(folder, it), relay) for it in "ab")
        if args.commits:
            merge(small, args.commits)
        elif args.steps:
            index_growth(small, sorted(it for it in args.steps.iterdir() if it.is_dir()))
        else:
            small.fill(args.revisions // 100)
            first = large.fill(args.revisions)
            index = large.run(["stats"])["index_bytes"]
            print(f"The first commit to the large store: {first:.1f} s. Its index: {index} bytes\n")
            compare(small, large, args.rounds)
            collect(large, args.revisions * forge.PACKS_PER_REVISION)


if __name__ == "__main__":
    main()
