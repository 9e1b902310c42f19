"""Real Trainer runs."""

import shutil
import signal
import threading
import time
from pathlib import Path

import pytest
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

import shardstore
from shardstore.transformers import ShardstoreCallback


def trainer(model, output, *callbacks, **options):
    tokens = torch.randint(128, (64, 16), generator=torch.Generator().manual_seed(0))
    defaults = {"max_steps": 6, "save_steps": 2, "save_total_limit": 1, "use_cpu": True}
    arguments = TrainingArguments(
        output,
        learning_rate=1e-2,
        per_device_train_batch_size=4,
        logging_steps=1,
        disable_tqdm=True,
        report_to=[],
        **defaults | options,
    )
    data = [{"input_ids": row, "labels": row} for row in tokens]
    return Trainer(model, arguments, train_dataset=data, callbacks=list(callbacks))


class Preempts(TrainerCallback):
    """Sends SIGTERM so that the Trainer saves once `step` is done, or within the next one."""

    def __init__(self, step, within_next=False):
        self.step, self.within_next = step, within_next

    def on_pre_optimizer_step(self, args, state, control, **_):
        if state.global_step + 1 == self.step and not self.within_next:
            self.terminate()

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step and self.within_next:
            self.terminate()

    def terminate(self):
        manager = signal.getsignal(signal.SIGTERM).__self__
        manager.kill_wait = 0
        signal.raise_signal(signal.SIGTERM)
        while not manager.is_checkpoint_requested:
            time.sleep(0.01)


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


@pytest.mark.parametrize(
    ("step", "within_next", "stored"),
    [(3, False, [2, 3]), (4, False, [2, 4]), (3, True, [2, 3, 4])],
)
def test_a_save_on_preemption_is_stored(store, llama, tmp_path, step, within_next, stored):
    callbacks = ShardstoreCallback("run", store), Preempts(step, within_next)
    options = {"enable_jit_checkpoint": True, "save_total_limit": None}
    trainer(llama(), tmp_path / "out", *callbacks, **options).train()
    assert steps(store) == stored
    assert store.verify(f"run@step={step}", against=tmp_path / f"out/checkpoint-{step}")


def test_a_save_on_preemption_may_overwrite_the_one_being_stored(llama, tmp_path):
    overwritten = threading.Event()

    class OvertakenStore(shardstore.Store):
        def commit_each(self, *arguments, **options):
            if overwritten.is_set():
                return super().commit_each(*arguments, **options)
            assert overwritten.wait(60)
            raise shardstore.ConflictError("a file changed", "source_changed")

    class Watcher(TrainerCallback):
        def on_optimizer_step(self, args, state, control, **_):
            if control.should_training_stop:
                overwritten.set()

    store = OvertakenStore(tmp_path / "store")
    callbacks = ShardstoreCallback("run", store), Preempts(2, within_next=True), Watcher()
    trainer(llama(), tmp_path / "out", *callbacks, enable_jit_checkpoint=True).train()
    assert store.verify("run@step=2", against=tmp_path / "out/checkpoint-2")
    assert not list(tmp_path.glob("out/_shardstore-*"))
