#!/usr/bin/env python3
"""Build the reference workloads: corpus.py OUT [WORKLOAD ...]

Each workload is OUT/<workload>/<NN-label>/, one model folder per revision, oldest first.
The two finetune workloads are published models, untouched. The others are derived from
SmolLM2-135M with a fixed seed: real weights, simulated changes. All five take about 10 GB.
A workload whose model cannot be downloaded is skipped.

Needs: pip install numpy ml_dtypes huggingface_hub
"""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from ml_dtypes import bfloat16

Tensors = dict[str, np.ndarray]
DTYPES = {"BF16": np.dtype(bfloat16), "F32": np.dtype(np.float32)}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
BASE, INSTRUCT = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"


class UnavailableError(Exception):
    """The Hub refuses a model, or cannot be reached."""


def download(repo: str) -> Path:
    try:
        folder = snapshot_download(repo, allow_patterns=["model.safetensors", "*.json", "*.txt"])
    except Exception as error:  # The client lets through the errors of its HTTP library and of Xet.
        cause = str(error).strip().partition("\n")[0]
        raise UnavailableError(f"cannot download {repo}: {cause}") from error
    # Without the Hub, the client gives whatever part of the model its cache has.
    if not Path(folder, "model.safetensors").exists():
        raise UnavailableError(f"cannot download the weights of {repo}")
    return Path(folder)


def read(repo: str) -> Tensors:
    return read_shard(download(repo) / "model.safetensors")


def read_shard(path: Path) -> Tensors:
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    body = data[start:]
    return {
        name: body[slice(*t["data_offsets"])].view(DTYPES[t["dtype"]]).reshape(t["shape"])
        for name, t in header.items()
    }


def write_shard(path: Path, tensors: Tensors) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, t in tensors.items():
        span = [offset, offset + t.nbytes]
        header[name] = {"dtype": DTYPE_NAMES[t.dtype], "shape": t.shape, "data_offsets": span}
        offset += t.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for t in tensors.values():
            file.write(t.tobytes())


def write_model(folder: Path, tensors: Tensors, shards: int, misnumbered: bool = False) -> None:
    """`misnumbered` counts from 0 and overstates the total by one, as MiniMax-M2.5 does."""
    folder.mkdir(parents=True)
    shutil.copyfile(download(BASE) / "config.json", folder / "config.json")
    first, total = (0, shards + 1) if misnumbered else (1, shards)
    weight_map: dict[str, str] = {}
    for number, names in enumerate(np.array_split(list(tensors), shards), first):
        file = f"model-{number:05d}-of-{total:05d}.safetensors"
        write_shard(folder / file, {str(name): tensors[name] for name in names})
        weight_map |= {str(name): file for name in names}
    size = sum(t.nbytes for t in tensors.values())
    index = {"metadata": {"total_size": size}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))


def published(out: Path, base: str, tuned: str) -> None:
    shutil.copytree(download(base), out / "00-base")
    shutil.copytree(download(tuned), out / "01-tuned")


def edits(out: Path) -> None:
    """One everyday edit per revision; each revision is the base plus that edit alone."""
    base, tuned = read(BASE), read(INSTRUCT)
    write_model(out / "00-base", base, 2)
    write_model(out / "01-resharded", dict(reversed(base.items())), 5, misnumbered=True)
    write_model(out / "02-renamed", {f"_orig_mod.{k}": t for k, t in base.items()}, 3)
    embed = "model.embed_tokens.weight"
    grown = np.concatenate([base[embed], tuned[embed][:8]])
    write_model(out / "03-vocab-grown", base | {embed: grown}, 2)
    top = {k: t for k, t in tuned.items() if ".layers.28." in k or ".layers.29." in k}
    write_model(out / "04-two-layers-tuned", base | top, 2)
    write_model(out / "05-cast-to-f32", {k: t.astype(np.float32) for k, t in base.items()}, 2)


def walk(start: Tensors, sigma: float) -> Iterator[Tensors]:
    """A random walk on F32 master weights, saved as BF16, as mixed-precision training does."""
    rng = np.random.default_rng(0)
    master = {}
    for name, t in start.items():
        # Start anywhere inside the rounding interval, so that the first step is a typical one.
        bits = t.astype(np.float32).view(np.int32)
        jitter = rng.integers(-0x7FFF, 0x8000, t.shape, dtype=np.int32)
        master[name] = np.where(bits << 1 == 0, bits, bits + jitter).view(np.float32)
    while True:
        yield {k: t.astype(bfloat16) for k, t in master.items()}
        for t in master.values():
            t += rng.standard_normal(t.shape, dtype=np.float32) * np.float32(sigma)


def steps(out: Path, count: int, sigma: float) -> None:
    for step, tensors in zip(range(count), walk(read(INSTRUCT), sigma), strict=False):
        write_model(out / f"{step:02d}-step", tensors, 2)


WORKLOADS: dict[str, Callable[[Path], None]] = {
    "finetune-bf16": lambda out: published(out, BASE, INSTRUCT),
    "finetune-f32": lambda out: published(
        out, "google-bert/bert-base-cased", "dslim/bert-base-NER"
    ),
    "edits": edits,
    "sparse-steps": lambda out: steps(out, count=16, sigma=2e-6),
    "dense-steps": lambda out: steps(out, count=8, sigma=4e-4),
}


def build(out: Path, name: str, write: Callable[[Path], None] | None = None) -> Path:
    """The workload's folder, which is written if it is not there."""
    if not (out / name).exists():
        partial = out / f"{name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        (write or WORKLOADS[name])(partial)
        partial.rename(out / name)
    return out / name


def main(out: Path, names: list[str]) -> None:
    for name in names or WORKLOADS:
        try:
            print(build(out, name))
        except UnavailableError as error:
            print(f"Skipped {name}: {error}", file=sys.stderr)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(WORKLOADS):
        sys.exit(f"{__doc__}\nWorkloads: {', '.join(WORKLOADS)}")
    main(Path(sys.argv[1]), sys.argv[2:])
