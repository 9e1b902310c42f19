"""Asks `perf` how much of a command's CPU time only one thread can spend."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .process import run

SAMPLES_PER_SECOND = 1000
# The kernel takes the cached writes to one file one at a time.
CACHED_WRITES = ("generic_perform_write", "iomap_file_buffered_write", "rwsem_down_write_slowpath")


def cpu_seconds(command: Sequence[str | Path]) -> tuple[float, float]:
    """All of the command's CPU time, and the serial part of it."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "perf.data")
        run(["perf", "record", "-q", "-g", "-F", str(SAMPLES_PER_SECOND), "-o", data, *command])
        script: list[str | Path] = ["perf", "script", "-i", data, "-F", "comm,pid,tid,ip,sym"]
        text = subprocess.run(script, check=True, capture_output=True, text=True).stdout
    samples = text.strip().split("\n\n")
    return len(samples) / SAMPLES_PER_SECOND, sum(map(is_serial, samples)) / SAMPLES_PER_SECOND


def is_serial(sample: str) -> bool:
    head, _, stack = sample.partition("\n")
    name, ids = head.strip().rsplit(maxsplit=1)
    process, thread = ids.split("/")
    if process == thread or name.startswith("rocksdb"):
        return True
    # Each pack is a file of its own, so those are written side by side.
    return name != "pack writer" and any(call in stack for call in CACHED_WRITES)
