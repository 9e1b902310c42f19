"""Runs one command, and measures it."""

import os
import resource
import shlex
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

OPEN_FILES = 1024


class BenchError(Exception):
    """A command failed, or gave back other bytes than it was given."""


@dataclass(frozen=True)
class Run:
    seconds: float
    sync_seconds: float
    """The part of `seconds` spent waiting for `sync`."""
    cpu_seconds: float
    peak_bytes: int
    output: str


def limit_open_files() -> None:
    """`ulimit -n 1024`, for this process and every command that it runs."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))


def run(
    command: Sequence[str | Path], cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> Run:
    """Times `command` and a `sync` after it."""
    # GNU time reports the memory: a child of this process would start with this process's peak.
    with tempfile.NamedTemporaryFile("r") as usage:
        os.sync()
        start = time.perf_counter()
        done = subprocess.run(
            ["/usr/bin/time", "-o", usage.name, "-f", "%M %U %S", *command],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        exited = time.perf_counter()
        os.sync()
        end = time.perf_counter()
        if done.returncode != 0:
            typed = shlex.join(map(str, command))
            raise BenchError(f"`{typed}` exited with {done.returncode}:\n{done.stderr[-2000:]}")
        kibibytes, user, system = map(float, usage.read().split())
    return Run(end - start, end - exited, user + system, int(kibibytes) * 1024, done.stdout)
