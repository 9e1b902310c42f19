"""Models of a frontier model's size, each at a tenth and in full."""

import json
import shutil
from collections.abc import Callable
from typing import NamedTuple

from .. import folders, process, synthetic, table
from ..process import BenchError
from ..samples import Samples
from ..session import Session
from ..synthetic import Shapes
from ..table import Table
from ..tools import Shardstore

PARTS = {"tenth": 0.1, "whole": 1.0}
SLOWDOWN_LIMIT = 13
COLD_LIMIT = 1.3
WRITING, READING = "dd of as many bytes", "dd of its packs"


def many_tensors(part: float) -> tuple[Shapes, int]:
    shapes: Shapes = {
        f"model.layers.{n // 4000}.mlp.experts.{n % 4000}.down_proj.weight": (32, 32)
        for n in range(round(500_000 * part))
    }
    return shapes, max(2, round(125 * part))


def large_model(part: float) -> tuple[Shapes, int]:
    count = max(1, round(200 * part))
    shapes: Shapes = {f"model.layers.{n}.mlp.up_proj.weight": (12_208, 4096) for n in range(count)}
    return shapes, max(1, count // 20)


def large_tensor(part: float) -> tuple[Shapes, int]:
    return {"model.embed_tokens.weight": (round(183_106 * part), 8192)}, 1


class Case(NamedTuple):
    title: str
    layout: Callable[[float], tuple[Shapes, int]]
    memory_limit_mib: int
    audited: bool = False
    """Whether `check` and `diff` are measured too."""


CASES = {
    "many-tensors": Case("500,000 tensors in 125 shards", many_tensors, 1024, audited=True),
    "large-model": Case("20 GB in one model", large_model, 512),
    "large-tensor": Case("One tensor of 3 GB", large_tensor, 512),
}


def audit(session: Session, tool: Shardstore, shapes: Shapes, shards: int, item: str) -> None:
    source = tool.home / "changed"
    folders.write(source, synthetic.model(shapes, shards, changed_shards=1))
    session.commit(tool, source, item, action="commit with one shard changed")
    for _ in range(session.repeats):
        session.record(tool, "check", item, tool.run("check", source))
        diff = tool.run("diff", f"{tool.model}~1", tool.model, "--json")
        if len(json.loads(diff.output)["tensors"]) != len(shapes) // shards:
            raise BenchError("diff does not list the tensors of the one shard that changed")
        session.record(tool, "diff", item, diff)


def write_zeros(session: Session, tool: Shardstore, size: int, item: str) -> None:
    """Shows how the machine itself scales: a large write outruns the page cache."""
    zeros = tool.home / "zeros"
    command = ["dd", "if=/dev/zero", f"of={zeros}", "bs=4M", "iflag=count_bytes", f"count={size}"]
    session.record(tool, WRITING, item, process.run([*command, "conv=fsync"]), size)
    zeros.unlink()


def read_packs(session: Session, tool: Shardstore, item: str) -> None:
    folders.cool(tool.store)
    each = ["-exec", "dd", "if={}", "of=/dev/null", "bs=4M", "status=none", ";"]
    run = process.run(["find", tool.store / "packs", "-type", "f", *each])
    session.record(tool, READING, item, run, folders.size(tool.store / "packs"))


def run(session: Session) -> None:
    case = CASES[session.suite]
    for item, part in PARTS.items():
        shapes, shards = case.layout(part * session.scale)
        tool = session.shardstore()
        source = tool.home / "source"
        folders.write(source, synthetic.model(shapes, shards))
        size = folders.size(source)
        session.commit(tool, source, item)
        shutil.rmtree(source)
        read_packs(session, tool, item)
        folders.cool(tool.store)
        session.checkout(tool, synthetic.model(shapes, shards), item)
        if case.audited:
            audit(session, tool, shapes, shards, item)
        write_zeros(session, tool, size, item)
        shutil.rmtree(tool.home)


def tables(samples: Samples) -> list[Table]:
    costs = Table(
        "Scale",
        ["", "Command", "A tenth", "All", "Ratio", "Target", "CPU ratio", "Memory", "Target"],
        "Simulated BF16 weights, under `ulimit -n 1024`. Commits and checkouts run once, and "
        "a checkout finds nothing in the page cache.",
    )
    for name, case in CASES.items():
        runs = samples.where(suite=name)
        for row, action in enumerate(runs.distinct("action")):
            tenth, whole = (runs.where(action=action, item=item) for item in PARTS)
            ratio = whole.seconds / tenth.seconds
            costs.add(
                "" if row else f"{case.title} ({table.size(whole.bytes)} of files)",
                action,
                table.seconds(tenth.seconds),
                table.seconds(whole.seconds),
                f"{ratio:.1f}",
                table.at_most(ratio, None if action in (WRITING, READING) else SLOWDOWN_LIMIT),
                f"{whole.cpu_seconds / tenth.cpu_seconds:.1f}",
                table.memory(whole.peak_bytes),
                table.at_most(whole.peak_bytes / 2**20, case.memory_limit_mib, " MiB"),
            )
    if whole := samples.where(suite="large-model", item="whole"):
        floor = whole.where(action=READING).seconds + whole.where(action=WRITING).seconds
        ratio = whole.where(action="checkout").seconds / floor
        costs.note += (
            f" The large model's checkout takes {ratio:.2f} of the time of both its `dd` rows;"
            f" the target is {table.at_most(ratio, COLD_LIMIT)}."
        )
    return [costs]
