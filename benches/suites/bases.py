"""Whether a base is found under a new model name, and left alone where it is of no use."""

from pathlib import Path

from .. import corpus, folders, table
from ..samples import Samples
from ..session import Session
from ..table import Table
from .peers import GROWTH_LIMITS

FINETUNES = ["finetune-bf16", "finetune-f32"]


def write_unrelated(folder: Path) -> None:
    """SmolLM2's names, shapes and distributions, with every tensor's elements in reverse order."""
    tensors = corpus.read(corpus.BASE)
    corpus.write_model(folder, {k: t.ravel()[::-1].reshape(t.shape) for k, t in tensors.items()}, 1)


def run(session: Session) -> None:
    unrelated, note = session.scratch / "unrelated", session.scratch / "note"
    write_unrelated(unrelated)
    folders.write(note, {"README.md": [b"Makes the store, so that only growth is compared.\n"]})
    shared, alone = session.shardstore(), session.shardstore()
    workloads = {name: session.workload(name) for name in FINETUNES}
    commits = [
        (alone, note, "note"),
        (alone, unrelated, "alone"),
        *((shared, base, f"{name}-base") for name, (base, _) in workloads.items()),
        (shared, unrelated, "unrelated"),
        *((shared, tuned, name) for name, (_, tuned) in workloads.items()),
    ]
    for tool, source, name in commits:
        tool.model = name
        folders.warm(source)
        session.commit(tool, source, name)
    for tool, source, name in commits:
        session.checkout(tool, folders.read(source), name)


def tables(samples: Samples) -> list[Table]:
    commits = samples.where(suite="bases", action="commit")
    found = Table(
        "Under a new model name",
        ["Commit", "Growth", "Target", "Time"],
        "The store holds both base models and then an unrelated model of SmolLM2's shapes (its "
        "tensors, each in reverse order). No base is named.",
    )
    alone = commits.where(item="alone").share
    rows = [(f"The fine-tune of `{name}`", name, GROWTH_LIMITS[name]) for name in FINETUNES]
    for title, item, limit in [
        *rows,
        ("The unrelated model", "unrelated", round(alone, 3)),
        ("The unrelated model, in a store of its own", "alone", None),
    ]:
        runs = commits.where(item=item)
        verdict = table.at_most(round(runs.share, 3), limit)
        found.add(title, f"{runs.share:.4f}", verdict, table.seconds(runs.seconds))
    return [found]
