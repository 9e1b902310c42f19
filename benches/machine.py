"""Says what the figures were measured on."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def describe(binary: Path, work: Path) -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    filesystem = output("df", "--output=fstype", work).split()[-1]
    commands: list[list[str | Path]] = [[binary, "-V"], ["restic", "version"], ["borg", "-V"]]
    programs = [" ".join(output(*command).split()[:2]) for command in commands]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()}, "
        f"{memory / 2**30:.0f} GiB, {filesystem}. "
        f"{', '.join(programs)}, hf_xet {version('hf_xet')}."
    )
