"""One thread against two, and the share of the work that no thread can take over."""

import os
import shutil
import tempfile
from pathlib import Path

from .. import folders, table
from ..samples import Samples
from ..session import Session
from ..table import Table
from ..tools import Shardstore

MEMORY = Path("/dev/shm")
PINNED = "disk, one core per thread"
STEPS = [
    ("First commit", "commit", "00-base"),
    ("Commit of the fine-tune", "commit", "01-tuned"),
    ("Checkout of the fine-tune", "checkout", "01-tuned"),
]


def run(session: Session) -> None:
    base, tuned = session.workload("finetune-bf16")
    places = {"disk": session.scratch}
    if MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 1 << 30:
        places["tmpfs"] = MEMORY
    places[PINNED] = session.scratch
    cores = os.sched_getaffinity(0)
    for place, parent in places.items():
        for threads in [1, 2] * session.repeats:
            os.sched_setaffinity(0, sorted(cores)[:threads] if place == PINNED else cores)
            with tempfile.TemporaryDirectory(dir=parent) as home:
                tool = Shardstore(Path(home), session.binary, threads)
                tool.name = f"{place}, {threads}"
                for source in (base, tuned):
                    folders.warm(source)
                    session.commit(tool, source, source.name)
                session.checkout(tool, folders.read(tuned), tuned.name)
    os.sched_setaffinity(0, cores)


def tables(samples: Samples) -> list[Table]:
    speedups = Table(
        "Threads",
        ["", "Written to", "One thread", "Two", "Speed-up", "Serial share", "Cores busy with one"],
        "On `finetune-bf16`; the target is a speed-up of 1.8. The serial share is Amdahl's, "
        "2 / speed-up - 1. On disk it includes the wait for the disk. Packs are written in the "
        "background, so one thread also uses a second core unless it is held to one.",
    )
    for place in ("disk", "tmpfs", PINNED):
        for title, action, item in STEPS:
            runs = samples.where(suite="threads", action=action, item=item)
            one, two = (runs.where(tool=f"{place}, {threads}") for threads in (1, 2))
            if one:
                speedup = one.seconds / two.seconds
                times = table.seconds(one.seconds), table.seconds(two.seconds)
                serial = min(1, max(0, 2 / speedup - 1))
                busy = one.cpu_seconds / one.seconds
                speedups.add(title, place, *times, f"{speedup:.2f}", f"{serial:.0%}", f"{busy:.2f}")
    return [speedups]
