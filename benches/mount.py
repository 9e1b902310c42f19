"""Measures `shardstore mount` on a folder and on a bucket: bytes fetched, time and memory.

    scripts/with-s3 "$PYTHON" -m benches.mount target/release/shardstore CORPUS

It builds the `finetune-bf16` workload in CORPUS if that lacks it. Each measurement has a new mount
and a new cache folder. Linux only.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from . import corpus, derivatives, folders, synthetic, table
from .bucket import DELAY, MIB, Bench, Traffic
from .process import BenchError
from .table import Table

TENSORS = [
    "model.embed_tokens.weight",
    "model.layers.15.mlp.up_proj.weight",
    "model.layers.15.self_attn.k_proj.weight",
    "model.norm.weight",
]


@dataclass
class Mount:
    folder: Path
    traffic: Traffic
    peak_bytes: int = 0
    """Known once it is unmounted."""


class MountBench(Bench):
    def __init__(self, binary: Path, folder: Path) -> None:
        super().__init__(binary, folder)
        self.peak_bytes = 0
        # A loader that waits for the mount holds the interpreter's lock, which the proxy needs.
        self.reader = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    @contextlib.contextmanager
    def mount(self, store: str, delay: float = 0.0) -> Iterator[Mount]:
        self.remove("cold")
        self.proxy.delay, self.proxy.traffic = delay, Traffic()
        mount = Mount(self.folder / "mnt", self.proxy.traffic)
        command: list[str | Path] = [self.binary, "mount", mount.folder]
        environment = self.environment("cold", store)
        with subprocess.Popen(
            command, env=environment, cwd=self.folder, stdout=subprocess.PIPE
        ) as process:
            try:
                if not (process.stdout and process.stdout.readline()):
                    raise BenchError("the store could not be mounted")
                yield mount
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = int(status.split("VmHWM:")[1].split()[0]) << 10
                self.peak_bytes = max(self.peak_bytes, peak)
                mount.peak_bytes = peak
            finally:
                process.send_signal(signal.SIGINT)

    def stored_bytes(self, tensors: list[torch.Tensor]) -> int:
        """The packs of a store that holds only these versions of one tensor."""
        self.remove("alone")
        for tensor in tensors:
            save_file({"tensor": tensor}, self.folder / "tensor.safetensors")
            self.run("trainer", "alone", "commit", "tensor.safetensors", "tensor")
        return folders.size(self.folder / "alone/packs")

    def one_tensor(self, versions: list[Path]) -> Table:
        result = Table(
            "One tensor, cold, from the bucket",
            ["Revision", "Tensor", "Stored, with its base", "Fetched", "Target"],
        )
        for name in TENSORS:
            tensors = [tensor_of(version, name) for version in versions]
            for count, version in enumerate(versions, 1):
                with self.mount(self.bucket) as mount:
                    folder = mount.folder / "m/tags" / version.name
                    found = self.reader.submit(tensor_of, folder, name).result()
                    # Whatever is still being read ahead counts too.
                    time.sleep(0.3)
                if not torch.equal(found, tensors[count - 1]):
                    raise BenchError(f"{name} differs through the mount")
                fetched, stored = sum(mount.traffic.received), self.stored_bytes(tensors[:count])
                target = table.at_most(fetched / 1e6, round((2 * stored + 4 * MIB) / 1e6, 1), " MB")
                result.add(version.name, name, table.size(stored), table.size(fetched), target)
        return result

    def all_files(self, revisions: dict[str, tuple[str, str, Path]], rounds: int) -> Table:
        result = Table(
            "All files", ["Revision", "Store", "Checkout", "Mount", "Ratio", "Target", "Memory"]
        )
        places = {
            "folder": ("local", 0.0),
            "bucket": (self.bucket, 0.0),
            "bucket, 30 ms": (self.bucket, DELAY),
        }
        for title, (model, tag, source) in revisions.items():
            for place, (store, delay) in places.items():
                checkouts, reads, peaks = [], [], []
                for _ in range(rounds):
                    checkouts.append(self.cold_checkout(store, f"{model}@{tag}", delay).seconds)
                    self.remove("out")
                    began = time.perf_counter()
                    with self.mount(store, delay) as mount:
                        revision = (mount.folder / model / "tags" / tag).resolve()
                        cat: list[str | Path] = ["cat", *folders.files(revision)]
                        subprocess.run(cat, stdout=subprocess.DEVNULL, check=True)
                        reads.append(time.perf_counter() - began)
                        folders.compare(revision, folders.read(source))
                    peaks.append(mount.peak_bytes)
                checkout, read = statistics.median(checkouts), statistics.median(reads)
                ratio = f"{read / checkout:.2f}", table.at_most(read / checkout, 1.3)
                times = table.seconds(checkout), table.seconds(read)
                result.add(title, place, *times, *ratio, table.memory(max(peaks)))
        return result

    def loaders(self, version: Path) -> str:
        gguf = derivatives.file_in(self.folder / "gguf", "model.gguf")
        derivatives.convert(version, "F16", gguf)
        self.run("trainer", self.bucket, "commit", gguf.parent, "gguf")
        with self.mount(self.bucket) as mount:
            both = self.reader.map(logits, [mount.folder / "m/tags" / version.name, version])
            if not torch.equal(*both):
                raise BenchError("from_pretrained gives other logits through the mount")
            text = continuation(mount.folder / "gguf/latest/model.gguf")
        if text != continuation(gguf):
            raise BenchError("llama.cpp gives other text through the mount")
        return f"from_pretrained gives equal logits, and llama.cpp equal text: {json.dumps(text)}"


def tensor_of(folder: Path, name: str) -> torch.Tensor:
    with safe_open(folder / "model.safetensors", "pt") as file:
        tensor: torch.Tensor = file.get_tensor(name).clone()
    return tensor


def logits(folder: Path) -> torch.Tensor:
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    with torch.no_grad():
        found: torch.Tensor = AutoModelForCausalLM.from_pretrained(folder)(
            torch.arange(100, 108)[None]
        ).logits
    return found


def continuation(gguf: Path) -> str:
    options = ["-p", "The capital of France is", "-n", "8", "--temp", "0", "-no-cnv", "-t", "1"]
    return derivatives.llama_cpp("llama-completion", "-m", gguf, *options).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="timed pairs per row; 0 for none")
    parser.add_argument("--timed-only", action="store_true", help="skip tensors and loaders")
    parser.add_argument("--layers", type=int, default=32, help="of the synthetic model, 34 MB each")
    args = parser.parse_args()
    versions = sorted(corpus.build(args.corpus.resolve(), "finetune-bf16").iterdir())
    with tempfile.TemporaryDirectory() as folder:
        bench = MountBench(args.binary.resolve(), Path(folder))
        for version in versions:
            bench.run("trainer", "local", "commit", version, "m", "--tag", version.name)
        bench.run("trainer", "local", "push", "m", bench.bucket, "--all")
        if not args.timed_only:
            print(bench.one_tensor(versions), bench.loaders(versions[-1]), sep="\n\n", flush=True)
        if args.rounds:
            large = bench.folder / "large"
            shapes: synthetic.Shapes = {f"layer.{n}": (4096, 4096) for n in range(args.layers)}
            folders.write(large, synthetic.model(shapes, shards=2))
            bench.run("trainer", "local", "commit", large, "large", "--tag", "v1")
            bench.run("trainer", "local", "push", "large", bench.bucket)
            os.sync()
            revisions = {version.name: ("m", version.name, version) for version in versions}
            revisions[f"synthetic, {table.size(folders.size(large))}"] = "large", "v1", large
            print(f"\n{bench.all_files(revisions, args.rounds)}")
        print(f"\nThe most memory that any mount took: {table.memory(bench.peak_bytes)}")


if __name__ == "__main__":
    main()
