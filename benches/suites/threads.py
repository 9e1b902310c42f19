"""One thread against two, and the share of the work that no second thread can take over."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .. import folders, process, profile, synthetic, table
from ..samples import Samples
from ..session import Session
from ..table import Table
from ..tools import Shardstore

MEMORY = Path("/dev/shm")
ACTIONS = ["commit", "checkout", "push", "verify"]
SERIAL_LIMIT = 3.0


def commands(source: Path, home: Path) -> Iterator[tuple[str, list[str | Path]]]:
    """Each must have run before the next is asked for."""
    yield "commit", ["commit", source, "model"]
    yield "checkout", ["checkout", "model", home / "out"]
    folders.compare(home / "out", folders.read(source))
    shutil.rmtree(home / "out")
    yield "push", ["push", "model", home / "other"]
    shutil.rmtree(home / "other")
    yield "verify", ["verify"]


def run(session: Session) -> None:
    # One file, since the writes to many are easier to spread.
    source, count = session.folder(), max(1, round(30 * session.scale))
    shapes: synthetic.Shapes = {f"layers.{n}.weight": (12_208, 4096) for n in range(count)}
    folders.write(source, synthetic.model(shapes, shards=1))
    size = folders.size(source)

    tool = session.shardstore()
    for action, arguments in commands(source, tool.home):
        spent = profile.cpu_seconds([*tool.command, *arguments])
        for item, seconds in zip(("all", "serial"), spent, strict=True):
            session.record(tool, action, item, process.Run(0, 0, seconds, 0, ""), size)
    shutil.rmtree(tool.home)

    places = {"disk": session.scratch}
    if MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 3 * size:
        places["tmpfs"] = MEMORY
    cores = os.sched_getaffinity(0)
    for place, parent in places.items():
        for threads in [1, 2] * session.repeats:
            folders.warm(source)
            os.sched_setaffinity(0, sorted(cores)[:threads])
            with tempfile.TemporaryDirectory(dir=parent) as home:
                tool = Shardstore(Path(home), session.binary, threads)
                for action, arguments in commands(source, tool.home):
                    session.record(tool, action, f"{place}, {threads}", tool.run(*arguments), size)
    os.sched_setaffinity(0, cores)


def tables(samples: Samples) -> list[Table]:
    runs = samples.where(suite="threads")
    places = [place for place in ("disk", "tmpfs") if runs.where(item=f"{place}, 1")]
    times = [f"{place}, {what}" for place in places for what in ("one", "two", "speed-up")]
    made = Table(
        "Threads",
        ["", "CPU", "Serial", "Target", *times],
        f"A simulated BF16 model of {table.size(runs[0].bytes)} in one file. The serial share is "
        "from a profile. Each thread has one core, and the target for two is a speed-up of 1.8.",
    )
    for action in ACTIONS:
        own = runs.where(action=action)
        spent = own.where(item="all").cpu_seconds
        serial = 100 * own.where(item="serial").cpu_seconds / spent
        cells = [table.seconds(spent), f"{serial:.1f} %", table.at_most(serial, SERIAL_LIMIT, " %")]
        for place in places:
            one, two = (own.where(item=f"{place}, {threads}").seconds for threads in (1, 2))
            cells += [table.seconds(one), table.seconds(two), f"{one / two:.2f}"]
        made.add(action, *cells)
    return [made]
