"""A pinned revision reaches `from_pretrained` with no change to the code that calls it."""

import os
import subprocess
import sys

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

LOAD = """
import sys, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("org/tiny", revision="v1")
torch.save(model(torch.arange(16)[None]).logits.detach(), sys.argv[1])
"""


def logits(folder):
    return AutoModelForCausalLM.from_pretrained(folder)(torch.arange(16)[None]).logits


def test_from_pretrained_gives_the_logits_of_the_tagged_folder(store, tmp_path):
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    for seed, tag in enumerate(["v1", "v2"]):
        torch.manual_seed(seed)
        LlamaForCausalLM(config).save_pretrained(tmp_path / tag, max_shard_size="200KB")
        store.run("commit", tmp_path / tag, "org/tiny", "--tag", tag)
    assert (tmp_path / "v1/model.safetensors.index.json").exists()

    with store.serve() as url:
        variables = {**os.environ, "HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path / "home")}
        subprocess.run([sys.executable, "-c", LOAD, tmp_path / "out"], env=variables, check=True)
    served = torch.load(tmp_path / "out")
    assert torch.equal(served, logits(tmp_path / "v1"))
    assert not torch.equal(served, logits(tmp_path / "v2"))
