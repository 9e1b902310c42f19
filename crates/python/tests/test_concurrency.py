"""The GIL, Ctrl-C and forked processes. A held store lock keeps a commit waiting in the library."""

import contextlib
import fcntl
import logging
import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import shardstore

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
EMBEDDING = "model.embed_tokens.weight"


@contextlib.contextmanager
def locked(store):
    """Holds the lock as `gc` would, and gives an event that is set once a commit waits for it."""
    waiting, handler = threading.Event(), logging.Handler()
    handler.emit = lambda record: "waiting for" in record.getMessage() and waiting.set()
    logging.getLogger("shardstore").addHandler(handler)
    with Path(store.location, "locks/store").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield waiting
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)
            logging.getLogger("shardstore").removeHandler(handler)


def in_forked_child(work):
    context = multiprocessing.get_context("fork")
    child = context.Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_another_thread_runs_during_a_commit_and_ctrl_c_stops_it(store, saved):
    store.commit(saved[0], "m")
    with locked(store) as waiting:
        threading.Thread(
            target=lambda: waiting.wait(60) and os.kill(os.getpid(), signal.SIGINT)
        ).start()
        with pytest.raises(KeyboardInterrupt):
            store.commit(saved[1], "m")
    assert len(store.log("m")) == 1
    assert store.commit(saved[1], "m").created
    assert store.verify()


def test_threads_share_a_snapshot(store, saved, llama):
    model, expected = store.open(store.commit(saved[0], "m"), "pt"), llama().state_dict()
    with ThreadPoolExecutor(4) as pool:
        tensors = list(pool.map(model.get_tensor, model))
    assert all(torch.equal(t, expected[name]) for name, t in zip(model, tensors, strict=True))


def test_forked_data_loader_workers_read_from_an_open_snapshot(store, saved):
    model = store.open(store.commit(saved[0], "m"), "pt")
    whole = model.get_tensor(EMBEDDING)
    rows = model.get_slice(EMBEDDING)
    loader = DataLoader(
        rows, 32, sampler=range(128), num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert torch.equal(torch.cat(list(loader)), whole)
    assert torch.equal(rows[5], whole[5])


def test_a_forked_child_can_update_the_index(store, saved):
    store.commit(saved[0], "m")
    in_forked_child(lambda: store.commit(saved[1], "m"))
    assert store.commit(saved[0], "m", meta={"by": "parent"}).created
    assert len(store.log("m")) == 3


def test_a_child_forked_during_a_call_is_told_and_does_not_hang(store, saved):
    def read():
        with pytest.raises(shardstore.ShardstoreError, match="spawn"):
            store.open("m")

    store.commit(saved[0], "m")
    with ThreadPoolExecutor(1) as pool, locked(store) as waiting:
        commit = pool.submit(store.commit, saved[1], "m")
        assert waiting.wait(60)
        in_forked_child(read)
    assert commit.result().created


def test_a_pickled_snapshot_stays_on_its_revision(store, saved):
    store.commit(saved[0], "m")
    pickled = pickle.dumps(store.open("m"))
    store.commit(saved[1], "m")
    assert pickle.loads(pickled).get_tensor("model.norm.weight")[0] == 1
    assert store.open("m").get_tensor("model.norm.weight")[0] == 1.5
