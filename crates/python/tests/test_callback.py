"""Real Trainer runs."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

import shardstore
from shardstore.transformers import ShardstoreCallback


def trainer(model, output, *callbacks, **options):
    tokens = torch.randint(128, (64, 16), generator=torch.Generator().manual_seed(0))
    defaults = {"max_steps": 6, "save_steps": 2, "save_total_limit": 1}
    arguments = TrainingArguments(
        output,
        learning_rate=1e-2,
        per_device_train_batch_size=4,
        logging_steps=1,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
        **defaults | options,
    )
    data = [{"input_ids": row, "labels": row} for row in tokens]
    return Trainer(model, arguments, train_dataset=data, callbacks=list(callbacks))


def losses(run):
    return [entry["loss"] for entry in run.state.log_history if "loss" in entry]


def steps(store):
    return [int(entry.meta["step"]) for entry in reversed(store.log("run"))]


def test_training_resumes_from_a_checkout_with_the_same_loss(store, llama, tmp_path):
    callback = ShardstoreCallback("run", store, meta={"seed": 42})
    first = trainer(llama(), tmp_path / "out", callback)
    first.train()
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["checkpoint-6"]
    assert steps(store) == [2, 4, 6]
    assert {it.code for report in callback.reports for it in report.findings} == {"no-tokenizer"}
    assert store.verify("run@seed=42", against=tmp_path / "out/checkpoint-6")
    shutil.rmtree(tmp_path / "out")

    store.checkout("run@step=2", tmp_path / "checkpoint-2")
    second = trainer(llama(), tmp_path / "again")
    second.train(resume_from_checkpoint=tmp_path / "checkpoint-2")
    assert losses(second) == losses(first)
    assert len(set(losses(first))) == 6
    with store.open("run", "pt") as last:
        assert all(torch.equal(last.get_tensor(k), t) for k, t in second.model.named_parameters())
    moment = store.open("run", "pt", weight_set="optimizer").get_tensor("state.0.exp_avg")
    assert torch.equal(moment, second.optimizer.state_dict()["state"][0]["exp_avg"])


def test_a_checkpoint_is_stored_even_if_it_is_rotated_away_first(llama, tmp_path):
    deleted = threading.Event()

    class LateStore(shardstore.Store):
        def commit_each(self, *arguments, **options):
            assert deleted.wait(60)
            return super().commit_each(*arguments, **options)

    class Watcher(TrainerCallback):
        def on_save(self, args, state, control, **_):
            if not (tmp_path / "out/checkpoint-2").exists():
                deleted.set()

    store = LateStore(tmp_path / "store")
    trainer(llama(), tmp_path / "out", Watcher(), ShardstoreCallback("run", store)).train()
    assert steps(store) == [2, 4, 6]


def test_saves_at_the_end_of_epochs_are_stored_once_each(store, llama, tmp_path):
    callback = ShardstoreCallback("run", store, exclude="optimizer.pt")
    trainer(llama(), tmp_path / "out", callback, max_steps=20, save_strategy="epoch").train()
    assert steps(store) == [16, 20]
    assert "optimizer.pt" not in store.open("run").files()


@pytest.mark.parametrize("max_steps", [2, 6])
def test_a_failed_commit_fails_the_run_and_keeps_the_files(
    store, llama, tmp_path, max_steps, caplog
):
    class TakesTheStoresPlace(TrainerCallback):
        def on_step_end(self, *_, **__):
            Path(store.location).touch()

    callbacks = ShardstoreCallback("run", store), TakesTheStoresPlace()
    with pytest.raises(shardstore.ShardstoreError, match="checkpoint-2 is not stored"):
        trainer(llama(), tmp_path / "out", *callbacks, max_steps=max_steps).train()
    [kept] = (tmp_path / "out").glob("_shardstore-*/checkpoint-2")
    assert str(kept) in caplog.text
    other = shardstore.Store(tmp_path / "other")
    assert other.open(other.commit(kept, "run")).weight_sets() == [
        "model",
        "optimizer",
        "rng_state",
    ]


def test_a_bad_name_stops_the_run_before_its_first_step(store, llama, tmp_path):
    run = trainer(llama(), tmp_path / "out", ShardstoreCallback("my run", store))
    with pytest.raises(ValueError, match="my run"):
        run.train()
    assert run.state.global_step == 0


def test_of_two_ranks_one_commits_the_files_of_both(store, llama, tmp_path):
    llama().save_pretrained(tmp_path / "start")
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run(
        [sys.executable, *launch, *loopback, __file__], cwd=tmp_path, check=True, timeout=300
    )
    assert steps(store) == [2, 4, 6]
    for entry in store.log("run"):
        assert {"rng_state_0.pth", "rng_state_1.pth"} <= set(store.open(entry).files())


if __name__ == "__main__":
    import os

    from transformers import AutoModelForCausalLM

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank_callback = ShardstoreCallback("run", "store")
    start = AutoModelForCausalLM.from_pretrained("start")
    trainer(start, "out", rank_callback, ddp_backend="gloo").train()
    assert len(rank_callback.reports) == (3 if os.environ["RANK"] == "0" else 0)
