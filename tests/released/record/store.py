"""store.py BINARY OUT: saves tiny models to OUT/files, and has BINARY commit them to OUT/store.

OUT/revisions.json says which files each revision must give back.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import torch
import torch.distributed.checkpoint as dcp
from transformers import LlamaConfig, LlamaForCausalLM

STEPS = [5, 10, 15, 20]


def train(model: LlamaForCausalLM, optimizer: torch.optim.Optimizer) -> None:
    tokens = torch.randint(model.config.vocab_size, (2, 8))
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def save_gguf(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_models(files: Path) -> None:
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = LlamaConfig.from_dict(sizes | {"num_attention_heads": 2, "tie_word_embeddings": True})
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    for name in ["base", "tuned"]:
        model.save_pretrained(files / name, max_shard_size="6KB")
        (files / name / "notes").mkdir()
        (files / name / "notes/about.json").write_text(json.dumps({"name": name, name: True}))
        train(model, optimizer)
    for step in STEPS:
        folder = files / f"checkpoint-{step}"
        train(model, optimizer)
        model.save_pretrained(folder)
        torch.save(optimizer.state_dict(), folder / "optimizer.pt")
        (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))

    tensors = model.state_dict()
    for name in ["torch", "old-torch", "gguf"]:
        (files / name).mkdir()
    torch.save(tensors, files / "torch/pytorch_model.bin")
    torch.save(tensors, files / "old-torch/pytorch_model.bin", _use_new_zipfile_serialization=False)
    save_gguf(files / "gguf/model.gguf", tensors)
    # From inside, as the folder's path is saved too.
    os.chdir(files)
    dcp.save(tensors, checkpoint_id="dcp", no_dist=True)  # type: ignore[attr-defined]

    # Every kind of change that `diff` knows, next to `base`.
    with torch.no_grad():
        model.resize_token_embeddings(40, mean_resizing=False)
        model.model.norm.half()
    edited = {k: t for k, t in model.state_dict().items() if "lm_head" not in k}
    edited["extra"] = torch.ones(3)
    del edited["model.layers.0.mlp.up_proj.weight"]
    (files / "edited").mkdir()
    torch.save(edited, files / "edited/pytorch_model.bin")


def commit_models(binary: Path, out: Path, cache: str) -> list[dict[str, Any]]:
    def run(*arguments: str) -> Any:
        variables = {"SHARDSTORE_CACHE": cache, "SHARDSTORE_AUTHOR": "tester"}
        command = [str(binary), "--store", str(out / "store"), "--json", *arguments]
        return json.loads(subprocess.check_output(command, cwd=out / "files", env=variables))

    revisions: dict[str, dict[str, Any]] = {}

    def note(report: dict[str, Any], folder: str) -> None:
        name = f"{report['model']}@{report['revision']}"
        revisions[folder] = {"revision": name, "folder": folder, "forgotten": False, "without": []}

    for folder, model, *flags in [
        ("base", "Org/llama", "--tag", "v1", "-m", "The base", "--meta", "lr=0.001"),
        ("tuned", "Org/llama", "--tag", "v2"),
        ("edited", "edited"),
        ("torch", "formats", "--tag", "torch"),
        ("gguf", "formats", "--tag", "gguf"),
        ("old-torch", "old-torch"),
        ("dcp", "dcp"),
    ]:
        note(run("commit", folder, model, *flags), folder)
    folders = [f"checkpoint-{step}" for step in STEPS]
    for report, folder in zip(run("commit", "--each", *folders, "run"), folders, strict=True):
        note(report, folder)

    run("forget", "run@step=5")
    revisions["checkpoint-5"]["forgotten"] = True
    [thinned] = run("forget", "run@step=10", "--files", "optimizer.pt")["forgotten"]
    revisions["checkpoint-10"] |= {
        "revision": f"run@{thinned['replaced_by']}",
        "without": ["optimizer.pt"],
    }
    return list(revisions.values())


def main(binary: Path, out: Path) -> None:
    if (out / "store").exists():
        sys.exit(f"{out / 'store'} exists, and a released store is never written again")
    save_models(out / "files")
    with tempfile.TemporaryDirectory() as cache:
        revisions = commit_models(binary, out, cache)
    (out / "revisions.json").write_text(json.dumps(revisions, indent=2) + "\n")
    # These belong to one machine, and are no part of the format.
    for name in ["index", "locks", ".incoming"]:
        shutil.rmtree(out / "store" / name, ignore_errors=True)
    (out / "store/index.lock").unlink(missing_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
