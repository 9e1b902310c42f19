"""Saves from several real ranks, through torch.distributed.checkpoint (DCP) and DeepSpeed."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .. import corpus, folders, process, table
from ..samples import Samples
from ..session import Session
from ..table import Table
from ..tools import Copy

REPO = "distilbert/distilgpt2"
SAVE_STEPS, LENGTH, LEARNING_RATE, CHANGED, WORLD = 5, 128, 2e-5, 0.01, 2
ROWS, COLUMNS = 0, 1
SPLITS = {"3 ranks, by rows": (3, ROWS), "4 ranks, by columns": (4, COLUMNS)}
ROUTES = ["folder", "StorageWriter"]
CACHES = ["warm", "cold"]


def build(out: Path) -> None:
    """Two saves of a training run, and two of BF16 weights that differ in few places."""
    # Imported here, as these take seconds to load and no default suite needs them.
    from pydoc_data.topics import topics

    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    base = corpus.download(REPO)
    tokens = AutoTokenizer.from_pretrained(base)("\n".join(topics.values()), verbose=False)
    rows = torch.tensor(tokens["input_ids"][: 2 * SAVE_STEPS * LENGTH]).view(2, -1, 1, LENGTH)
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.named_parameters(), LEARNING_RATE)
    for number, batches in enumerate(rows):
        for batch in batches:
            model(batch, labels=batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        model.save_pretrained(out / f"{number}-trained")
        torch.save(optimizer.state_dict(), out / f"{number}-trained/optimizer.pt")
    model.bfloat16().save_pretrained(out / "2-bf16")
    torch.manual_seed(0)
    for parameter in model.parameters():
        # One unit in the last place, up or down, as a small update does.
        bits, dice = parameter.detach().view(torch.int16), torch.rand(parameter.shape)
        bits += (dice < CHANGED / 2).short() - ((dice > 1 - CHANGED / 2) & (bits != 0)).short()
    model.save_pretrained(out / "3-bf16")


def install_package(scratch: Path) -> None:
    """Builds a release wheel, unless PYTHONPATH already leads to the package."""
    if importlib.util.find_spec("shardstore") is not None:
        return
    root, packages = Path(__file__).parents[2], scratch / "packages"
    subprocess.run([root / "scripts/dist", scratch / "dist"], check=True, stdout=sys.stderr)
    (wheel,) = scratch.glob("dist/*.whl")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps"]
    process.run([*pip, "--target", packages, wheel])
    sys.path.insert(0, str(packages))
    os.environ["PYTHONPATH"] = os.pathsep.join([str(packages), str(root)])


def run(session: Session) -> None:
    first, later, *sparse = session.workload("distributed", build)
    install_package(session.scratch)
    dense = {"first": (first, WORLD, ROWS), "later": (later, WORLD, ROWS)}
    store_dcp(session, dense | {name: (later, *split) for name, split in SPLITS.items()})
    store_dcp(session, {f"BF16 {at}": (it, WORLD, ROWS) for at, it in enumerate(sparse)})
    tool = session.shardstore()
    session.commit(tool, first, "first", "safetensors")
    session.commit(tool, later, "later", "safetensors")
    shutil.rmtree(tool.home)
    store_zero(session, later)
    for _ in range(session.repeats):
        time_dcp(session, first, later)


def store_dcp(session: Session, saves: dict[str, tuple[Path, int, int]]) -> None:
    from ..ranks import on_ranks, save_dcp

    by_folder, direct = session.shardstore(), session.shardstore()
    for item, (source, world, axis) in saves.items():
        folder = session.folder()
        on_ranks(world, save_dcp, source, axis, folder, False)
        session.commit(by_folder, folder, item, "folder")
        before = direct.room()
        saved = on_ranks(world, save_dcp, source, axis, direct.store, True)
        size, growth = folders.size(folder), direct.room() - before
        session.record(direct, "StorageWriter", item, saved, size, growth)
        if item == [*saves][-1]:
            session.checkout(by_folder, folders.read(folder), item)
        shutil.rmtree(folder)
    shutil.rmtree(by_folder.home)
    shutil.rmtree(direct.home)


def store_zero(session: Session, source: Path) -> None:
    from ..ranks import on_ranks, save_zero

    tool = session.shardstore()
    for world in (WORLD, 3):
        folder = session.folder()
        on_ranks(world, save_zero, source, folder)
        session.commit(tool, folder, f"ZeRO-3, {world} ranks", "folder")
        shutil.rmtree(folder)
    shutil.rmtree(tool.home)


def time_dcp(session: Session, first: Path, later: Path) -> None:
    from ..ranks import load_dcp, on_ranks, save_dcp

    ours = session.shardstore()
    for item, source in [("first", first), ("later", later)]:
        torchs = Copy(session.folder())
        for tool in (torchs, ours):
            place = tool.store, tool is ours
            session.record(tool, "save", item, on_ranks(WORLD, save_dcp, source, ROWS, *place))
            for cache in CACHES:
                (folders.warm if cache == "warm" else evict)(tool.store)
                loaded = on_ranks(WORLD, load_dcp, source, *place)
                session.record(tool, f"load, {cache}", item, loaded)
        shutil.rmtree(torchs.home)
    shutil.rmtree(ours.home)


def evict(folder: Path) -> None:
    for path in folders.files(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def tables(samples: Samples) -> list[Table]:
    runs = samples.where(suite="distributed")
    return [sizes(runs), times(runs)]


def sizes(runs: Samples) -> Table:
    result = Table(
        "Saves from several ranks",
        ["", "Files", "As a folder", "By StorageWriter", "At most"],
        f"distilgpt2 in F32 with AdamW, saved by {WORLD} ranks every {SAVE_STEPS} steps of "
        f"{LENGTH} tokens. Growth of the whole store, as a share of the files unless the row says "
        "otherwise. DCP's files hold the tied head twice.",
    )

    def add(title: str, item: str, limit: float | None, whole: int | None = None) -> None:
        size = runs.where(item=item, action="folder").bytes
        found = [runs.where(item=item, action=route) for route in ROUTES]
        shares = [it.growth / (whole or size) for it in found if it]
        cells = [*map(table.share, shares), ""][:2]
        result.add(title, table.size(size), *cells, table.at_most(max(shares), limit))

    add("First DCP save", "first", None)
    add("Later DCP save", "later", None)
    twin = runs.where(item="later", action="safetensors").growth
    add("The same, against safetensors with `optimizer.pt`", "later", 1.03, twin)
    add(f"BF16 weights of which {CHANGED * 100:g} % changed", "BF16 1", 0.012)
    for item in [*SPLITS, "ZeRO-3, 3 ranks"]:
        add(f"The same state: {item}", item, 0.01)
    return result


def times(runs: Samples) -> Table:
    result = Table(
        "Beside torch's own writer and reader",
        [
            "",
            "torch",
            "shardstore",
            "Ratio",
            "At most",
            "torch's memory",
            "Ours",
            "Extra, at most",
        ],
        f"The same saves by {WORLD} ranks, to a local disk and synced. Memory is what a rank takes "
        "beyond its state. A warm load finds the files in the page cache, and a cold one does not.",
    )
    for action in ["save", *(f"load, {cache}" for cache in CACHES)]:
        for item in ("first", "later"):
            both = runs.where(action=action, item=item)
            torchs, ours = both.where(tool=Copy.name), both.where(tool="shardstore")
            ratio, more = ours.seconds / torchs.seconds, ours.peak_bytes - torchs.peak_bytes
            result.add(
                f"{item.capitalize()} {action}",
                *(table.seconds(it.seconds) for it in (torchs, ours)),
                f"{ratio:.2f}",
                table.at_most(ratio, 1.5),
                *(table.memory(it.peak_bytes) for it in (torchs, ours)),
                table.at_most(more / 2**20, 512, " MiB"),
            )
    return result
