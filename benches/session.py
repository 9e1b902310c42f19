"""What a suite works with: fresh stores, and commits and checkouts that leave a sample."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from . import corpus, folders
from .process import Run
from .samples import Sample, Samples
from .tools import Borg, Copy, Restic, Shardstore, Tool, Xet


@dataclass
class Session:
    suite: str
    binary: Path
    corpus: Path
    scratch: Path
    """Deleted when the suite ends."""
    repeats: int
    scale: float
    samples: Samples = field(default_factory=Samples)

    def workload(self, name: str, build: Callable[[Path], None] | None = None) -> list[Path]:
        """The revisions of a workload, oldest first. It is built if it is not there."""
        folder = corpus.build(self.corpus, name, build)
        return sorted(path for path in folder.iterdir() if path.is_dir())

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def shardstore(self, threads: int | None = None) -> Shardstore:
        return Shardstore(self.folder(), self.binary, threads)

    def peers(self) -> list[Tool]:
        return [Xet(self.folder()), Restic(self.folder()), Borg(self.folder())]

    def every_tool(self) -> list[Tool]:
        return [self.shardstore(), *self.peers(), Copy(self.folder())]

    def record(
        self, tool: Tool, action: str, item: str, run: Run, size: int = 0, growth: int = 0
    ) -> None:
        costs = run.seconds, run.cpu_seconds, run.peak_bytes
        self.samples.append(Sample(self.suite, tool.name, action, item, *costs, size, growth))

    def commit(self, tool: Tool, source: Path, item: str, action: str = "commit") -> None:
        # An empty repository is part of what the first revision costs.
        before = tool.room() if tool.used else 0
        run = tool.commit(source, item)
        tool.used = True
        self.record(tool, action, item, run, folders.size(source), tool.room() - before)

    def checkout(self, tool: Tool, expected: folders.Contents, item: str) -> None:
        target = tool.home / "checkout"
        run = tool.checkout(item, target)
        folders.compare(target, expected)
        self.record(tool, "checkout", item, run, folders.size(target))
        shutil.rmtree(target)
