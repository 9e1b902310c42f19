"""Eight writers, two readers and a looping gc share a bucket, and are treated badly.

    scripts/with-s3 python3 -m benches.crowd target/release/shardstore

Each is a machine of its own, with its own name, index and clock. Commands are killed, or stopped
for longer than their lease, and a proxy holds requests back for as long. It fails if a revision is
lost or broken, or if a commit waits for a lock. It needs `faketime`, and the right to `unshare`.
"""

import argparse
import contextlib
import glob
import json
import random
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from . import corpus
from .relay import Relay

LEASE = 3
WRITERS = 8
FILE = "model.safetensors"


@dataclass
class Crowd:
    binary: Path
    folder: Path
    operations: int
    rng: random.Random
    store: str = field(default_factory=lambda: f"s3://test/{uuid.uuid4().hex}")
    is_calm: bool = True
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    kept: dict[str, Path] = field(default_factory=dict)
    """The acknowledged revisions that nobody has tried to forget, with their files."""

    def __post_init__(self) -> None:
        self.relay = Relay(self.hold)
        # The steps are few, so that a commit often finds its chunks or its base among the garbage.
        values = np.random.default_rng(0)
        master = values.standard_normal((4, 128, 128), np.float32) * np.float32(0.02)
        self.steps = [self.folder / f"step-{number}" for number in range(48)]
        for step in self.steps:
            master += values.standard_normal(master.shape, np.float32) * np.float32(2e-5)
            step.mkdir()
            corpus.write_shard(
                step / FILE, {f"w{n}": t for n, t in enumerate(master.astype(bfloat16))}
            )

    def hold(self, line: str) -> None:
        # A gc makes many requests. If many were held, few gcs would overtake a held commit.
        chance = 0.0001
        if line.startswith("PUT") and "/revisions/" in line:
            chance = 0.1
        elif line.startswith("DELETE") and ("/packs/" in line or "/revisions/" in line):
            chance = 0.005
        if not self.is_calm and self.rng.random() < chance:
            self.counts["requests held back"] += 1
            time.sleep(self.rng.uniform(1, 4) * LEASE)

    def run(self, machine: str, *arguments: str | Path) -> Any:
        """The command's report, or its error. `None` if it was killed."""
        variables = self.relay.variables() | {
            "PATH": "/usr/bin:/bin",
            "SHARDSTORE_STORE": self.store,
            "SHARDSTORE_CACHE": str(self.folder / "shared-home"),
            "SHARDSTORE_LEASE_SECONDS": str(LEASE),
            # S3 refuses a signature that is a quarter of an hour off.
            "FAKETIME": f"{random.Random(machine).randint(-600, 600):+}",
            "DONT_FAKE_MONOTONIC": "1",
        }
        preload = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[0]
        script = f'hostname {machine} && LD_PRELOAD={preload} exec "$@"'
        command = ["unshare", "-ru", "sh", "-c", script, "-", str(self.binary), "--json"]
        process = subprocess.Popen(
            [*command, *arguments], env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        luck = 1 if self.is_calm else self.rng.random()
        if luck < 0.08:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(self.rng.uniform(0, 1))
        if luck < 0.04 and process.poll() is None:
            self.counts["kills"] += 1
            process.kill()
        elif luck < 0.08 and process.poll() is None:
            self.counts["stops past the lease"] += 1
            process.send_signal(signal.SIGSTOP)
            time.sleep(self.rng.uniform(2, 3) * LEASE)
            process.send_signal(signal.SIGCONT)
        output, notes = process.communicate()
        # libfaketime leaves these behind a killed process, and trips on them if its id is reused.
        for name in ("faketime_shm", "sem.faketime_sem"):
            Path(f"/dev/shm/{name}_{process.pid}").unlink(missing_ok=True)
        self.counts["operations"] += 1
        self.counts[str(arguments[0])] += 1
        if arguments[0] == "commit" and b"waiting for" in notes:
            self.faults.append(f"a commit waited: {notes.decode()}")
        if process.returncode == -signal.SIGKILL:
            return None
        if not output:
            self.faults.append(f"{arguments} ended with {process.returncode}: {notes.decode()}")
            return None
        report = json.loads(output)
        return report if isinstance(report, dict) else {"list": report}

    def succeeds(self, machine: str, *arguments: str | Path) -> Any:
        """The report, unless the command was killed or told that its lease had lapsed."""
        report = self.run(machine, *arguments)
        if report and report.get("error", {}).get("code") == "lock_lost":
            self.counts["leases lost"] += 1
        elif report and (report.get("error") or report.get("damaged")):
            self.faults.append(f"{arguments}: {report}")
        else:
            return report
        return None

    def write(self, model: str) -> None:
        step = self.rng.choice(self.steps)
        message, began = uuid.uuid4().hex, time.monotonic()
        if report := self.succeeds(model, "commit", step, model, "--message", message):
            self.kept[name := f"{model}@{report['revision']}"] = step
            # A slow commit is the likeliest to be broken, and a later one could heal it unseen.
            if time.monotonic() - began > LEASE:
                self.read(model, name, step)
        own = [name for name in list(self.kept) if name.startswith(f"{model}@")]
        if len(own) > 1:
            del self.kept[name := self.rng.choice(own)]
            self.succeeds(model, "forget", name)

    def read(self, machine: str, name: str | None = None, step: Path | None = None) -> None:
        if name is None:
            name, step = self.rng.choice(list(self.kept.items()))
        target = self.folder / uuid.uuid4().hex
        report = self.run(machine, "checkout", name, target)
        if report and "error" in report and name in self.kept:
            self.faults.append(f"lost {name}: {report}")
        is_done = report and "error" not in report
        if is_done and step and (target / FILE).read_bytes() != (step / FILE).read_bytes():
            self.faults.append(f"{name} gave other bytes")
        shutil.rmtree(target, ignore_errors=True)

    def collect(self, machine: str) -> None:
        options = self.rng.choice([[], [], ["--max-time", "1s"]])
        if report := self.succeeds(machine, "gc", *options):
            self.counts["packs deleted"] += report["removed_packs"]

    def repeat(self, action: Callable[[], None]) -> None:
        while self.counts["operations"] < self.operations and not self.faults:
            action()
            # Without pauses, the writers would leave gc too little of the machine.
            time.sleep(self.rng.uniform(0, 1))

    def endure(self) -> None:
        self.write("first")
        self.is_calm = False
        actions = [partial(self.write, f"writer{n}") for n in range(WRITERS)]
        actions += [partial(self.read, f"reader{n}") for n in range(2)]
        # The second takes over whenever the first is stopped or killed.
        actions += [partial(self.collect, f"janitor{n}") for n in range(2)]
        with ThreadPoolExecutor(len(actions)) as pool:
            list(pool.map(self.repeat, actions))
        self.is_calm = True
        time.sleep(4 * LEASE)
        self.succeeds("inspector", "gc")
        if not self.succeeds("inspector", "verify"):
            self.faults.append("verify failed")
        for name, step in self.kept.items():
            self.read("inspector", name, step)
        if left := self.run("inspector", "unlock", "--dry-run", "--force")["locks"]:
            self.faults.append(f"locks are left: {left}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--operations", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    threading.stack_size(512 << 10)
    with tempfile.TemporaryDirectory() as folder:
        crowd = Crowd(
            args.binary.resolve(), Path(folder), args.operations, random.Random(args.seed)
        )
        crowd.endure()
    for name, count in sorted(crowd.counts.items()):
        print(f"{name}: {count}")
    if crowd.faults:
        raise SystemExit("\n".join(crowd.faults))
    print("Nothing was lost, no commit waited, and no lock is left.")


if __name__ == "__main__":
    main()
