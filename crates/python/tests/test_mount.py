"""transformers loads from `shardstore mount`, which maps the files into memory."""

import signal
import subprocess

import torch
from ranks import command
from transformers import AutoModelForCausalLM


def test_from_pretrained_gives_equal_logits_and_keeps_them_when_the_tag_moves(
    store, saved, tmp_path
):
    def logits(model):
        return model(torch.arange(8)[None]).logits

    def load(folder):
        return AutoModelForCausalLM.from_pretrained(folder)

    store.commit(saved[0], "org/llama", tags=["live"])
    line = command(store, "mount", tmp_path / "mnt")
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as mount:
        try:
            assert mount.stdout.readline().startswith("Mounted")
            old = load(tmp_path / "mnt/org/llama/tags/live")
            new = store.commit(saved[1], "org/llama")
            subprocess.run(command(store, "tag", "org/llama", "live", "--force"), check=True)
            found = [logits(old), logits(load(tmp_path / "mnt/org/llama/revisions" / new.revision))]
        finally:
            mount.send_signal(signal.SIGINT)
    assert mount.returncode == 0
    assert not torch.equal(*found)
    assert all(map(torch.equal, found, [logits(load(folder)) for folder in saved]))
