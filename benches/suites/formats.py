"""One model as safetensors, then in other formats. Only sizes are reported."""

import json
import shutil
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from .. import corpus, folders
from ..samples import Samples
from ..session import Session
from ..table import Table
from ..tools import COMPARED
from .peers import add_shares

ROWS = {
    "0-safetensors": ("`model.safetensors`", None),
    "1-bin": ("`pytorch_model.bin`", 0.003),
    "2-gguf": ("GGUF, BF16", 0.003),
    "3-gguf-permuted": ("GGUF, BF16, in llama.cpp's row order", None),
}


def write_bin(path: Path, tensors: corpus.Tensors) -> None:
    import torch  # Here, as it takes seconds to load.

    bits = {name: torch.from_numpy(t.view(np.int16).copy()) for name, t in tensors.items()}
    torch.save({name: t.view(torch.bfloat16) for name, t in bits.items()}, path)


def write_gguf(path: Path, tensors: corpus.Tensors, layers: int) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, t in tensors.items():
        renamed = names.get_name(name, [".weight"]) or name
        if t.ndim == 1:
            writer.add_tensor(renamed, t.astype(np.float32))
        else:
            writer.add_tensor(renamed, t.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def permuted(tensors: corpus.Tensors, config: dict[str, Any]) -> corpus.Tensors:
    """llama.cpp wants the two halves of each head's query and key rows interleaved."""
    width = config["hidden_size"]
    half = width // config["num_attention_heads"] // 2
    return tensors | {
        name: t.reshape(-1, 2, half, width).swapaxes(1, 2).reshape(t.shape)
        for name, t in tensors.items()
        if name.endswith(("q_proj.weight", "k_proj.weight"))
    }


def run(session: Session) -> None:
    base, tensors = corpus.download(corpus.BASE), corpus.read(corpus.BASE)
    config = json.loads((base / "config.json").read_text())
    sources = [session.folder() for _ in ROWS]
    shutil.copyfile(base / "model.safetensors", sources[0] / "model.safetensors")
    write_bin(sources[1] / "pytorch_model.bin", tensors)
    write_gguf(sources[2] / "model.gguf", tensors, config["num_hidden_layers"])
    write_gguf(sources[3] / "model.gguf", permuted(tensors, config), config["num_hidden_layers"])
    for tool in [session.shardstore(), *session.peers()]:
        for item, source in zip(ROWS, sources, strict=True):
            session.commit(tool, source, item)
            session.checkout(tool, folders.read(source), item)


def tables(samples: Samples) -> list[Table]:
    sizes = Table(
        "One model in several formats",
        ["Committed in this order", "Files", *COMPARED, "Target"],
        "SmolLM2-135M, written by `torch.save` and by the `gguf` package (GGUF's names, norms in "
        "F32, no tokenizer). Growth of the whole store, as a share of the file. llama.cpp's "
        "converter also reorders the query and key rows of a Llama, as the last row does.",
    )
    for item, (title, limit) in ROWS.items():
        add_shares(sizes, title, samples.where(suite="formats", action="commit", item=item), limit)
    return [sizes]
