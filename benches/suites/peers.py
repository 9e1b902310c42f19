"""The reference workloads through every tool: bytes, time and memory."""

import shutil
from collections.abc import Iterator

from .. import folders, table
from ..samples import Samples
from ..session import Session
from ..table import Table
from ..tools import COMPARED, EVERY_TOOL, PEERS, Copy, Shardstore

WORKLOADS = ["finetune-bf16", "finetune-f32", "dense-steps", "sparse-steps", "edits"]
FIRST_LIMITS = {"finetune-bf16": 0.67, "finetune-f32": 0.835}
GROWTH_LIMITS = dict(zip(WORKLOADS, [0.46, 0.63, 0.16, 0.007, 0.010], strict=True))
EDIT_LIMITS = {"01-resharded": 0.002, "02-renamed": 0.002, "03-vocab-grown": 0.01}
PEER_LIMIT, COPY_LIMIT = 0.5, 1.5
# What is timed: its name, workload, action, and revision (or all that were compared).
RACES = [
    ("First commit of `finetune-bf16`", "finetune-bf16", "commit", "00-base"),
    ("Commit of its fine-tune", "finetune-bf16", "commit", "01-tuned"),
    ("Checkout of its fine-tune", "finetune-bf16", "checkout", None),
    ("First commit of `finetune-f32`", "finetune-f32", "commit", "00-base"),
    ("Commit of its fine-tune", "finetune-f32", "commit", "01-tuned"),
    ("Checkout of its fine-tune", "finetune-f32", "checkout", None),
    ("All commits of `dense-steps`", "dense-steps", "commit", None),
    ("Checkout of its slowest revision", "dense-steps", "checkout", None),
    ("All commits of `sparse-steps`", "sparse-steps", "commit", None),
    ("Checkout of its slowest revision", "sparse-steps", "checkout", None),
    ("All commits of `edits`", "edits", "commit", None),
    ("Commit of a re-sharded model", "edits", "commit", "01-resharded"),
    ("Checkout of the slowest of `edits`", "edits", "checkout", None),
]


def run(session: Session) -> None:
    revisions = session.workload(session.suite)
    # Single commits are reported of the first two revisions, so these are repeated. A series of
    # steps is reported as a sum, which is steady enough.
    repeats = 1 if session.suite.endswith("-steps") else session.repeats
    for sources in [revisions[:2]] * (repeats - 1) + [revisions]:
        for old in session.scratch.iterdir():
            shutil.rmtree(old)
        tools = session.every_tool()
        for source in sources:
            folders.warm(source)
            for tool in tools:
                session.commit(tool, source, source.name)

    ours, *others = tools
    for source in revisions * session.repeats:
        session.checkout(ours, folders.read(source), source.name)
    # The others keep no chains, so one revision stands for all: the one that suits us least.
    checkouts = session.samples.where(action="checkout")
    slowest = max(revisions[1:], key=lambda source: checkouts.where(item=source.name).seconds)
    for tool in others * session.repeats:
        session.checkout(tool, folders.read(slowest), slowest.name)


def compared(samples: Samples, workload: str) -> Samples:
    """A workload's samples, less the checkouts that only shardstore made."""
    runs = samples.where(suite=workload)
    shared = runs.where(tool=Copy.name, action="checkout").distinct("item")
    return Samples(sample for sample in runs if sample.action == "commit" or sample.item in shared)


def growth(runs: Samples) -> float:
    return runs.where(action="commit").after_first().share


def checkout_seconds(runs: Samples) -> float:
    return runs.where(action="checkout").seconds


def add_shares(sizes: Table, name: str, commits: Samples, limit: float | None) -> None:
    shares = [commits.where(tool=tool).share for tool in COMPARED]
    sizes.add(
        name, table.size(commits.bytes), *map(table.share, shares), table.at_most(shares[0], limit)
    )


def size_tables(samples: Samples) -> Iterator[Table]:
    columns = ["Files", *COMPARED, "Target"]
    first = Table(
        "A first revision", ["Workload", *columns], "The whole store, as a share of the files."
    )
    later = Table(
        "Later revisions",
        ["Workload", *columns],
        "Growth of the whole store over all revisions after the first, as a share of their files.",
    )
    edits = Table("Each revision of `edits`", ["Revision", *columns])
    for name in WORKLOADS:
        if commits := samples.where(suite=name, action="commit"):
            if name in FIRST_LIMITS:
                add_shares(first, f"`{name}`", commits.by_item()[0], FIRST_LIMITS[name])
            add_shares(later, f"`{name}`", commits.after_first(), GROWTH_LIMITS[name])
    for commits in samples.where(suite="edits", action="commit").by_item()[1:]:
        add_shares(edits, commits[0].item[3:], commits, EDIT_LIMITS.get(commits[0].item))
    return (sizes for sizes in (first, later, edits) if sizes.rows)


def time_table(samples: Samples) -> Table:
    times = Table(
        "Time",
        ["", *EVERY_TOOL, "To the fastest peer", "Target", "To cp", "Target"],
        "Synced. The slowest revision is shardstore's slowest, and every tool checks out that one.",
    )
    for title, workload, action, item in RACES:
        if runs := compared(samples, workload).where(action=action):
            runs = runs.where(item=item) if item else runs
            taken = {tool: runs.where(tool=tool).seconds for tool in EVERY_TOOL}
            ratio = taken[Shardstore.name] / min(taken[peer] for peer in PEERS)
            to_disk = taken[Shardstore.name] / taken[Copy.name]
            ratios = [f"{ratio:.2f}", table.at_most(ratio, PEER_LIMIT)]
            ratios += [f"{to_disk:.2f}", table.at_most(to_disk, COPY_LIMIT)]
            times.add(title, *map(table.seconds, taken.values()), *ratios)
    return times


def memory_table(samples: Samples) -> Table:
    peaks = Table(
        "Peak memory", ["Workload", *COMPARED], "The highest of any commit / any checkout."
    )
    for name in WORKLOADS:
        if runs := samples.where(suite=name):
            cells = [
                [
                    runs.where(tool=tool, action=action).peak_bytes
                    for action in ("commit", "checkout")
                ]
                for tool in COMPARED
            ]
            peaks.add(f"`{name}`", *(" / ".join(map(table.memory, cell)) for cell in cells))
    return peaks


def tables(samples: Samples) -> list[Table]:
    return [*size_tables(samples), time_table(samples), memory_table(samples)]
