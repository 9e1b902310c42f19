"""A trainer that publishes sparse steps to a bucket, and nodes that follow them in memory."""

import os
from pathlib import Path
from statistics import mean, median

import numpy as np

from .. import corpus, table
from ..samples import Samples
from ..session import Session
from ..table import Table
from .distributed import install_package

FOLLOWERS, KEEP_LAST, SIGMA = 8, 3, 2e-6
# For each suite, the number of steps and the share of the model's tensors.
CASES = {
    "follow-bytes": (40, 1.0),
    "follow-time": (40, 1.0),
    "follow-crowd": (40, 1.0),
    "follow-long": (400, 0.14),
}


def write_steps(out: Path, count: int, share: float) -> None:
    """The walk of `sparse-steps`, as its first step and what each later one changes."""
    whole = corpus.read(corpus.INSTRUCT)
    names = list(whole)[-max(2, round(len(whole) * share)) :]
    walk = corpus.walk({name: whole[name] for name in names}, SIGMA)
    before = next(walk)
    out.mkdir(parents=True)
    corpus.write_shard(out / "first", before)
    for step, after in zip(range(1, count + 1), walk, strict=False):
        changes: dict[str, np.ndarray] = {}
        for name in names:
            old, new = (it[name].reshape(-1).view(np.uint16) for it in (before, after))
            changed = np.flatnonzero(old != new).astype(np.uint32)
            changes |= {f"{name} at": changed, name: new[changed]}
        np.savez(out / f"{step:04d}.npz", allow_pickle=False, **changes)
        before = after


def run(session: Session) -> None:
    if "SHARDSTORE_TEST_S3" not in os.environ:
        raise corpus.UnavailableError("it needs a bucket; run it under scripts/with-s3")
    install_package(session.scratch)
    from .. import nodes

    count, share = CASES[session.suite]
    share *= session.scale
    name = f"live-steps-{count}-{share:g}"
    workload = corpus.build(session.corpus, name, lambda out: write_steps(out, count, share))
    if session.suite == "follow-crowd":
        nodes.crowd(session, workload, FOLLOWERS, KEEP_LAST)
    elif session.suite == "follow-time":
        nodes.time_updates(session, workload)
    else:
        nodes.count_bytes(session, workload)


def tables(samples: Samples) -> list[Table]:
    made = [
        reads(samples.where(suite="follow-bytes"), has_targets=True),
        reads(samples.where(suite="follow-long"), has_targets=False),
        times(samples.where(suite="follow-time")),
        crowd(samples.where(suite="follow-crowd")),
    ]
    return [it for it in made if it is not None]


def reads(run: Samples, has_targets: bool) -> Table | None:
    if not run:
        return None
    size, steps = run[0].bytes, run.by_item()
    made = Table(
        f"{len(steps)} sparse steps of {table.size(size)} through a bucket",
        ["Share of the model, each step", "Mean", "Target", "Worst", "Target"],
        "Reads are the bucket's answers, HTTP headers included, and all that is read from files.",
    )
    rows = [
        ("The follower reads", ("wait", "update"), "read_bytes", (1.2, 6.0)),
        ("The publisher reads", ("publish",), "read_bytes", (2.0, 2.0)),
        ("The publisher keeps in memory", ("kept",), "peak_bytes", (None, None)),
        ("The store grows by", ("kept",), "growth", (None, None)),
    ]
    for title, actions, field, limits in rows:
        shares = [
            100 * sum(getattr(it, field) for it in step if it.action in actions) / size
            for step in steps
        ]
        cells = []
        for share, limit in zip((mean(shares), max(shares)), limits, strict=True):
            cells += [f"{share:.2f} %", table.at_most(share, limit if has_targets else None, " %")]
        made.add(title, *cells)
    return made


def times(run: Samples) -> Table | None:
    if not run:
        return None
    made = Table("The time of a step", ["", "Median", "Longest", "Median CPU"])
    for title, action in [
        ("Publish", "publish"),
        ("Update", "update"),
        ("Check out and load", "checkout"),
    ]:
        seconds = [it.seconds for it in run.where(action=action)]
        cpu = median(it.cpu_seconds for it in run.where(action=action))
        made.add(title, *map(table.seconds, (median(seconds), max(seconds), cpu)))
    ratios = [
        run.where(action="update", item=it.item).seconds / it.seconds
        for it in run.where(action="checkout")
    ]
    made.note = (
        f"An update takes {median(ratios):.2f} of the time to check out and load the same step, "
        f"and {max(ratios):.2f} at worst. The target is {table.at_most(median(ratios), 0.3)}."
    )
    return made


def crowd(run: Samples) -> Table | None:
    if not run:
        return None
    updates, steps = run.where(action="update"), run.where(action="publish")
    shares = [100 * it.read_bytes / it.bytes for it in updates]
    made = Table(
        f"{FOLLOWERS} followers beside forget and gc",
        ["Steps", "Updates of each follower", "Records fetched, mean", "Worst", "Publish", "gc"],
        f"After each step the trainer keeps the last {KEEP_LAST} and runs gc, without a pause.",
    )
    made.add(
        str(len(steps)),
        f"{len(updates) / FOLLOWERS:.1f}",
        *(f"{share:.2f} %" for share in (mean(shares), max(shares))),
        *(table.seconds(median(it.seconds for it in of)) for of in (steps, run.where(action="gc"))),
    )
    return made
