"""What a model's quantisations, conversions and merges add to a store that has their source."""

import os
import shutil
from pathlib import Path

from .. import derivatives, folders, table
from ..samples import Samples
from ..session import Session
from ..table import Table
from ..tools import Shardstore

MODELS = {
    "derived-llama": ("Llama", derivatives.write_llama),
    "derived-gpt2": ("GPT-2", derivatives.write_gpt2),
    "derived-onnx": ("MiniLM", derivatives.write_onnx),
}
ROWS = {
    "BF16": ("GGUF, BF16", 0.02),
    "F16": ("GGUF, F16", 0.02),
    **{kind: (f"{kind}, with `--pure`", 0.03) for kind in derivatives.PURE},
    **{kind: (kind, 0.12) for kind in derivatives.K_QUANTS},
    **{f"{kind}-imatrix": (f"{kind}, importance matrix", 0.12) for kind in derivatives.K_QUANTS},
    "fp8": ("FP8 in blocks", 0.01),
    "onnx": ("ONNX", 0.03),
    "merged": ("A merged LoRA, after its adapter", 0.01),
    "mean": ("The mean of two stored models", 0.01),
}
SIX = ["BF16", "F16", "Q8_0", "Q6_K", "Q4_K_M", "Q4_0"]
ORDERS = {"together": "In one commit", "apart": "In seven", "late": "Source last, then `gc`"}


def commit(session: Session, tool: Shardstore, folder: Path, action: str = "commit") -> None:
    """Each folder becomes a model of its own, so no name leads to the source."""
    tool.model = folder.name
    session.commit(tool, folder, folder.name, action)


def copy_of(session: Session, tool: Shardstore) -> Shardstore:
    copy = session.shardstore()
    shutil.copytree(tool.store, copy.store)
    copy.used, copy.revisions = True, dict(tool.revisions)
    return copy


def each_after_its_source(session: Session, made: dict[str, Path], first: Shardstore) -> None:
    needs = {"merged": ["adapter"], "mean": ["other" if "other" in made else "merged"]}
    for item in (item for item in ROWS if item in made):
        tool = copy_of(session, first)
        for name in needs.get(item, []):
            commit(session, tool, made[name], "prepare")
        commit(session, tool, made[item])
        for _ in range(session.repeats):
            session.checkout(tool, folders.read(made[item]), item)
        shutil.rmtree(tool.home)


def source_with_six(session: Session, made: dict[str, Path]) -> None:
    everything = session.folder()
    for path in (path for name in ["source", *SIX] for path in folders.files(made[name])):
        os.symlink(path, everything / path.name)
    orders = {
        "together": [everything],
        "apart": [made[name] for name in ["source", *SIX]],
        "late": [made[name] for name in [*SIX[2:], "source", *SIX[:2]]],
    }
    for order, sources in orders.items():
        tool = session.shardstore()
        runs = [tool.commit(source, source.name) for source in sources]
        if order == "late":
            runs.append(tool.run("gc", "--thorough"))
        session.record(tool, "six", order, runs[-1], folders.size(made["source"]), tool.room())
        for source in sources:
            tool.checkout(source.name, tool.home / source.name)
            folders.compare(tool.home / source.name, folders.read(source))
        shutil.rmtree(tool.home)


def search_in_vain(session: Session, made: dict[str, Path], first: Shardstore) -> None:
    """`--standalone` seeks neither a source nor a base, so it bounds what the search costs."""
    unrelated, source = session.scratch / "unrelated", derivatives.load(made["source"])
    reversed_tensors = {name: t.flatten().flip(0).reshape(t.shape) for name, t in source.items()}
    derivatives.save(reversed_tensors, unrelated)
    ways = [("searching", []), ("standalone", ["--standalone"])]
    # The difference is smaller than the noise of one run, and the first of a pair may be slower.
    for _ in range(2 * session.repeats):
        ways.reverse()
        for item, flags in ways:
            tool = copy_of(session, first)
            done = tool.run("commit", unrelated, "unrelated", *flags)
            session.record(tool, "unrelated", item, done)
            shutil.rmtree(tool.home)


def run(session: Session) -> None:
    made = {path.name: path for path in session.workload(session.suite, MODELS[session.suite][1])}
    first = session.shardstore()
    commit(session, first, made["source"], "prepare")
    for _ in range(session.repeats):
        session.checkout(first, folders.read(made["source"]), "source")
    each_after_its_source(session, made, first)
    search_in_vain(session, made, first)
    if set(SIX) <= set(made):
        source_with_six(session, made)


def tables(samples: Samples) -> list[Table]:
    sizes = Table(
        "Derived files",
        [
            "After the source",
            "Files",
            "Growth",
            "Target",
            "Commit",
            "Checkout",
            "Ratio to the source",
            "Target",
        ],
        "Llama is SmolLM2-135M-Instruct cut to 12 layers of 512, and GPT-2 is distilgpt2. Each "
        "file is committed as a new model to a store that has only what it was made from. Growth "
        "is that of the whole store, as a share of the files.",
    )
    six = Table(
        "A source with six GGUF files",
        ["Commits", "Source's files", "Store", "Share", "Target"],
        f"The files are {', '.join(SIX)}.",
    )
    vain = Table(
        "A commit that finds no source",
        ["Unrelated to", "Time", "With `--standalone`", "Ratio", "Target", "Ratio of CPU time"],
        "The new model has the names and shapes of the stored one.",
    )
    for suite, (model, _) in MODELS.items():
        own = samples.where(suite=suite)
        for item, (title, limit) in ROWS.items():
            if stored := own.where(action="commit", item=item):
                seconds = own.where(action="checkout", item=item).seconds
                ratio = seconds / own.where(action="checkout", item="source").seconds
                growth = table.share(stored.share), table.at_most(stored.share, limit)
                times = table.seconds(stored.seconds), table.seconds(seconds), f"{ratio:.1f}"
                cells = table.size(stored.bytes), *growth, *times, table.at_most(ratio, 2)
                sizes.add(f"{model}: {title}", *cells)
        for order, title in ORDERS.items():
            if stored := own.where(action="six", item=order):
                rooms = table.size(stored.bytes), table.size(stored.growth)
                verdict = table.share(stored.share), table.at_most(stored.share, 1)
                six.add(f"{model}: {title}", *rooms, *verdict)
        if searching := own.where(action="unrelated", item="searching"):
            plain = own.where(action="unrelated", item="standalone")
            ratio, cpu = (
                searching.seconds / plain.seconds,
                searching.cpu_seconds / plain.cpu_seconds,
            )
            both = table.seconds(searching.seconds), table.seconds(plain.seconds)
            vain.add(model, *both, f"{ratio:.2f}", table.at_most(ratio, 1.1), f"{cpu:.2f}")
    return [sizes, six, vain]
