"""A long history of a small model: does the thousandth revision cost what the tenth did?"""

from statistics import median

import numpy as np
from ml_dtypes import bfloat16

from .. import corpus, folders, table
from ..samples import Samples
from ..session import Session
from ..table import Table
from .scale import SLOWDOWN_LIMIT

COUNT = 1000
SHAPE = (32, 256, 256)
WINDOW = 16
"""Neighbouring revisions differ in the length of their chains, so this many are taken together."""


def run(session: Session) -> None:
    count = max(3 * WINDOW, round(COUNT * session.scale))
    rng = np.random.default_rng(0)
    master = rng.standard_normal(SHAPE, np.float32) * np.float32(0.02)
    noise = rng.standard_normal(2 * master.size, np.float32) * np.float32(2e-5)
    tool, source = session.shardstore(), session.folder()
    for number in range(1, count + 1):
        start = rng.integers(master.size)
        master += noise[start : start + master.size].reshape(SHAPE)
        tensors = {f"layers.{n}.weight": t for n, t in enumerate(master.astype(bfloat16))}
        corpus.write_shard(source / "model.safetensors", tensors)
        session.commit(tool, source, str(number))
        if 2 < number <= 2 + WINDOW or number > count - WINDOW:
            session.checkout(tool, folders.read(source), str(number))
        if number in (count // 10, count):
            for command in [["log", tool.model], ["list"]] * session.repeats:
                session.record(tool, command[0], str(number), tool.run(*command))


def tables(samples: Samples) -> list[Table]:
    runs = samples.where(suite="many-revisions")
    commits, checkouts = runs.where(action="commit"), runs.where(action="checkout")
    count = len(commits)
    costs = Table(
        f"{count:,} revisions",
        ["", "Early", "Late", "Ratio", "Target", "Peak memory"],
        f"A simulated random walk of a {table.size(commits[0].bytes)} BF16 model. "
        f"The store ends at {table.share(commits.share)} of all the files.",
    )

    def add(title: str, early: float, late: float, target: str, measured: Samples) -> None:
        times = table.seconds(early), table.seconds(late)
        costs.add(title, *times, f"{late / early:.1f}", target, table.memory(measured.peak_bytes))

    windows = f"revisions 3 to {2 + WINDOW} and the last {WINDOW}"
    for title, measured, first in [("Commit", commits, 2), ("Checkout", checkouts, 0)]:
        times = [sample.seconds for sample in measured]
        early, late = median(times[first : first + WINDOW]), median(times[-WINDOW:])
        add(f"{title}, median of {windows}", early, late, table.at_most(late / early, 2), measured)
    early, late = (sum(sample.seconds for sample in commits[:end]) for end in (count // 10, count))
    target = table.at_most(late / early, SLOWDOWN_LIMIT)
    add(f"The first {count // 10} commits, and all", early, late, target, commits)
    for action in ("log", "list"):
        measured = runs.where(action=action)
        early, late = (listing.seconds for listing in measured.by_item())
        title = f"`{action}` of {count // 10} revisions, and of all"
        add(title, early, late, table.at_most(late, 0.2, " s"), measured)
    return [costs]
