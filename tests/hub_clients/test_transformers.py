"""transformers loads pinned revisions and pushes new ones, with no change to its caller."""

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

TRAIN = """
import sys, torch, transformers

class WaitForPush(transformers.TrainerCallback):
    def on_save(self, *_, **__):
        trainer.push_in_progress.wait_until_done()

config = transformers.LlamaConfig(
    vocab_size=256, hidden_size=128, intermediate_size=256, num_hidden_layers=2
)
model = transformers.LlamaForCausalLM(config)
model.push_to_hub("team/start", max_shard_size="500KB")
model.save_pretrained(sys.argv[2], max_shard_size="500KB")
rows = torch.randint(256, (8, 16))
arguments = transformers.TrainingArguments(
    sys.argv[1], max_steps=3, save_steps=1, push_to_hub=True, hub_strategy="checkpoint"
)
data = torch.utils.data.StackDataset(input_ids=rows, labels=rows)
trainer = transformers.Trainer(model, arguments, train_dataset=data, callbacks=[WaitForPush()])
trainer.train()
trainer.push_to_hub()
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


def test_pushes_cost_what_commits_of_the_same_files_cost(hub, store, other_store, tmp_path):
    before = store.run("stats")["stored_bytes"]
    hub.run(sys.executable, "-c", TRAIN, tmp_path / "run", tmp_path / "start")
    pushed, committed = store.run("stats")["stored_bytes"] - before, 0
    for model in ["team/start", "team/run"]:
        for entry in reversed(store.run("log", model)):
            assert entry["author"] == "ann"
            folder = tmp_path / entry["revision"]
            store.run("checkout", f"{model}@{entry['revision']}", folder)
            committed += other_store.run("commit", folder, model)["stored_bytes"]
        assert torch.equal(logits(folder), logits(tmp_path / model.removeprefix("team/")))
    assert "Training in progress, step 2" in [it["message"] for it in store.run("log", "team/run")]
    assert (folder / "last-checkpoint/optimizer.pt").exists()
    print(f"pushed {pushed}, committed {committed}")
    assert pushed < 1.02 * committed
