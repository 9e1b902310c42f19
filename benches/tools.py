"""shardstore and its peers, behind one interface. Each keeps its store under `home`.

A peer is given the benefit of every doubt: making its repository is not timed, and its caches do
not count towards its size. shardstore's index counts, and its first commit makes the store.
"""

import json
import sys
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

from . import folders
from .process import Run, run


class Tool(ABC):
    name: str

    def __init__(self, home: Path) -> None:
        self.home = home
        self.store = home / "store"
        self.used = False

    @abstractmethod
    def commit(self, source: Path, label: str) -> Run: ...

    @abstractmethod
    def checkout(self, label: str, target: Path) -> Run: ...

    def room(self) -> int:
        return folders.room(self.store)


class Shardstore(Tool):
    name = "shardstore"

    def __init__(self, home: Path, binary: Path, threads: int | None = None) -> None:
        super().__init__(home)
        self.model = "model"
        self.command: list[str | Path] = [binary, "--store", self.store]
        if threads:
            self.command += ["--threads", str(threads)]
        self.revisions: dict[str, str] = {}

    def run(self, *arguments: str | Path) -> Run:
        return run([*self.command, *arguments])

    def commit(self, source: Path, label: str) -> Run:
        done = self.run("commit", source, self.model, "--json")
        self.revisions[label] = f"{self.model}@{json.loads(done.output)['revision']}"
        return done

    def checkout(self, label: str, target: Path) -> Run:
        return self.run("checkout", self.revisions[label], target)


class Xet(Tool):
    name = "Xet"

    def transfer(self, direction: str, folder: Path, label: str) -> Run:
        client, manifest = Path(__file__).with_name("xet_client.py"), self.home / f"{label}.json"
        command: list[str | Path] = [
            sys.executable,
            "-I",
            client,
            direction,
            self.store,
            folder,
            manifest,
        ]
        done = run(command, env={"HF_XET_CACHE": str(self.home / "cache")})
        return replace(done, seconds=float(done.output.split()[-1]) + done.sync_seconds)

    def commit(self, source: Path, label: str) -> Run:
        return self.transfer("upload", source, label)

    def checkout(self, label: str, target: Path) -> Run:
        return self.transfer("download", target, label)

    def room(self) -> int:
        return folders.room(self.store / "xet/xorbs")


class Restic(Tool):
    """With its default compression. It cannot work without encryption."""

    name = "restic"

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.run("init", "--repository-version=2")

    def run(self, *arguments: str | Path, cwd: Path | None = None) -> Run:
        places: list[str | Path] = ["--repo", self.store, "--cache-dir", self.home / "cache"]
        return run(["restic", "--quiet", *places, *arguments], cwd, {"RESTIC_PASSWORD": "bench"})

    def commit(self, source: Path, label: str) -> Run:
        return self.run("backup", "--tag", label, ".", cwd=source)

    def checkout(self, label: str, target: Path) -> Run:
        return self.run("restore", "latest", "--tag", label, "--target", target)


class Borg(Tool):
    """With `zstd,1` and no encryption."""

    name = "borg"

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.run("init", "--encryption=none", self.store)

    def run(self, *arguments: str | Path, cwd: Path | None = None) -> Run:
        return run(["borg", *arguments], cwd, {"BORG_BASE_DIR": str(self.home / "cache")})

    def commit(self, source: Path, label: str) -> Run:
        return self.run("create", "--compression=zstd,1", f"{self.store}::{label}", ".", cwd=source)

    def checkout(self, label: str, target: Path) -> Run:
        target.mkdir()
        return self.run("extract", f"{self.store}::{label}", cwd=target)


class Copy(Tool):
    """What the disk allows."""

    name = "cp"

    def commit(self, source: Path, label: str) -> Run:
        self.store.mkdir(exist_ok=True)
        return run(["cp", "-r", "--reflink=never", source, self.store / label])

    def checkout(self, label: str, target: Path) -> Run:
        return run(["cp", "-r", "--reflink=never", self.store / label, target])


PEERS = [Xet.name, Restic.name, Borg.name]
COMPARED = [Shardstore.name, *PEERS]
EVERY_TOOL = [*COMPARED, Copy.name]
