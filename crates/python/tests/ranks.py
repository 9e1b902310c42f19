"""Runs a function on real ranks of `torch.distributed`, which talk over loopback."""

import importlib
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

DEADLINE_SECONDS = 240
KILLED = "killed"

# Each rank is forked from one process that has paid for these imports.
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(
    [
        "deepspeed",
        "pytest",
        "shardstore.dcp",
        "shardstore.transformers",
        "transformers.models.llama.modeling_llama",
    ]
)
os.environ["DS_ACCELERATOR"] = "cpu"


def on_ranks(world, function, *arguments):
    """Gives what `function` returned on each rank, or `KILLED`.

    Each rank has a working folder, a temporary folder and a cache of its own, as on its own node.
    """
    with tempfile.TemporaryDirectory() as scratch:
        homes = [Path(scratch, str(rank)) for rank in range(world)]
        shared = world, dict(os.environ), function, arguments
        ranks = [context.Process(target=run_rank, args=(home, *shared)) for home in homes]
        deadline = time.monotonic() + DEADLINE_SECONDS
        try:
            for rank in ranks:
                rank.start()
            for rank in ranks:
                rank.join(max(0, deadline - time.monotonic()))
            codes = [rank.exitcode for rank in ranks]
        finally:
            for rank in ranks:
                if rank.is_alive():
                    rank.kill()
        assert set(codes) <= {0, -9}, f"a rank failed or hangs: {codes}"
        return [
            KILLED if code else pickle.loads((home / "result").read_bytes())
            for home, code in zip(homes, codes, strict=True)
        ]


def run_rank(home, world, environment, function, arguments):
    home.mkdir()
    os.chdir(home)
    os.environ.clear()
    os.environ.update(
        environment,
        **dict.fromkeys(["RANK", "LOCAL_RANK"], home.name),
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "LOCAL_SIZE"], str(world)),
        MASTER_ADDR="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
        OMP_NUM_THREADS="1",
        TMPDIR=str(home),
        SHARDSTORE_CACHE=str(home / "cache"),
    )
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        init_method=(home.parent / "rendezvous").as_uri(),
        rank=int(home.name),
        world_size=world,
        timeout=timedelta(seconds=DEADLINE_SECONDS),
    )
    dist.barrier()
    try:
        (home / "result").write_bytes(pickle.dumps(function(*arguments)))
        code = 0
    except BaseException:
        traceback.print_exc()
        code = 1
    for child in multiprocessing.active_children():
        child.kill()
    sys.stderr.flush()
    # gloo's own ending can wait for ranks that are gone.
    os._exit(code)


def command(store, *arguments):
    """The command line, for the binary that scripts/test-python has built."""
    return [os.environ["SHARDSTORE_TEST_BINARY"], "--store", store.location, *map(str, arguments)]


def run(store, *arguments):
    line = command(store, "--json", *arguments)
    done = subprocess.run(line, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def use_deepspeed():
    import deepspeed

    # Without its shared-memory operator, which it would compile, DeepSpeed uses gloo alone.
    vars(importlib.import_module("deepspeed.comm.torch"))["build_shm_op"] = lambda: None
    return deepspeed
