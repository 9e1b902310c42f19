"""A cache that the real clients filled goes into a store, and comes back for use offline."""

import os
import subprocess
import sys

import torch
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from transformers import AutoModel, LlamaConfig, LlamaModel

REAL = "sentence-transformers/all-MiniLM-L6-v2"
LOAD = """
import sys, torch, transformers
for at, name in enumerate(sys.argv[2:]):
    repo, _, revision = name.partition("@")
    model = transformers.AutoModel.from_pretrained(repo, revision=revision or "main")
    torch.save(model(torch.arange(16)[None]).last_hidden_state.detach(), f"{sys.argv[1]}-{at}")
"""


def outputs(folder):
    return AutoModel.from_pretrained(folder)(torch.arange(16)[None]).last_hidden_state


def contents(cache):
    """What the client's own scan finds. It warns of whatever it does not expect."""
    found = scan_cache_dir(cache)
    assert not found.warnings
    return {
        (repo.repo_id, revision.commit_hash, revision.refs, file.file_name, file.blob_path.name)
        for repo in found.repos
        for revision in repo.revisions
        for file in revision.files
    }


def test_a_cache_comes_back_for_from_pretrained_offline(store, other_store, tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=256, num_hidden_layers=2, **sizes)
    for seed, tag in enumerate(["v1", "v2", "v3"]):
        torch.manual_seed(seed)
        LlamaModel(config).save_pretrained(tmp_path / tag, max_shard_size="200KB")
        store.run("commit", tmp_path / tag, "org/tiny", "--tag", tag)
    old, new = tmp_path / "old", tmp_path / "new"
    with store.serve() as url:
        snapshot_download("org/tiny", cache_dir=old, endpoint=url)
        snapshot_download("org/tiny", revision="v1", cache_dir=old, endpoint=url)
        hf_hub_download("org/tiny", "config.json", revision="v2", cache_dir=old, endpoint=url)
    real_cache = os.environ["MODEL_CACHE"]
    wanted = ["config.json", "model.safetensors"]
    real = snapshot_download(REAL, allow_patterns=wanted, cache_dir=real_cache)

    snapshots = other_store.run("import", "--from-cache", "--all", HF_HUB_CACHE=old)["snapshots"]
    assert {it["refs"][0]: it["lacks"] for it in snapshots} == {
        "v1": None,
        "v2": "the weights",
        "main": None,
    }
    for it in snapshots:
        revision = f"{it['model']}@{it['revision']}"
        other_store.run("checkout", revision, "--to-cache", HF_HUB_CACHE=new)
    assert contents(new) == contents(old)

    other_store.run("import", REAL, "--from-cache", "--all", HF_HUB_CACHE=real_cache)
    other_store.run("checkout", REAL, "--to-cache", HF_HUB_CACHE=new)
    store.run("commit", tmp_path / "v2", "never-on-a-hub")
    store.run("checkout", "never-on-a-hub", "--to-cache", HF_HUB_CACHE=new)
    folders = {
        REAL: real,
        "org/tiny": tmp_path / "v3",
        "org/tiny@v1": tmp_path / "v1",
        "never-on-a-hub": tmp_path / "v2",
    }
    variables = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(new)}
    command = [sys.executable, "-c", LOAD, tmp_path / "out", *folders]
    subprocess.run(command, env=variables, check=True)
    for at, folder in enumerate(folders.values()):
        assert torch.equal(torch.load(tmp_path / f"out-{at}"), outputs(folder))
