"""Saves of every step, as torch writes them, whose optimiser state the command predicts."""

import copy
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
NOT_UPGRADED = Path(__file__).parents[3] / "tests/golden/format-1"


def command(store, *arguments):
    line = [os.environ["SHARDSTORE_TEST_BINARY"], "--store", store, "--json", *arguments]
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def in_two_files(model, optimizer, folder):
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    torch.save(optimizer.state_dict(), folder / "optimizer.pt")


def in_one_file(model, optimizer, folder):
    state = {"state_dict": model.state_dict(), "optimizer_states": [optimizer.state_dict()]}
    torch.save(state, folder / "last.ckpt")


def distributed(model, optimizer, folder):
    weights, state = get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": state}, checkpoint_id=folder)


def with_narrow_weights(model, optimizer, folder):
    weights = {name: it.bfloat16() for name, it in model.state_dict().items()}
    torch.save(weights, folder / "pytorch_model.bin")
    torch.save(optimizer.state_dict(), folder / "optimizer.pt")


def train(root, save, saves, widths=(128, 128, 128), kind=torch.optim.AdamW, **options):
    """Gives the folders. The two layers have one shape, so only their values tell them apart."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(*widths[:2]), torch.nn.Tanh(), torch.nn.Linear(*widths[1:])
    model = torch.nn.Sequential(*layers)
    optimizer = kind(model.parameters(), lr=1e-4, **options)
    folders = []
    for number in range(saves):
        for _ in range(1 if number else 20):
            optimizer.zero_grad()
            model(torch.randn(4, widths[0])).square().mean().backward()
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.99
        folders.append(root / f"step-{number}")
        folders[-1].mkdir()
        save(model, optimizer, folders[-1])
    return folders


def later_bytes(store, folders):
    """Commits the folders, and gives the stored size of all but the first."""
    return sum([command(store, "commit", it, "run")["stored_bytes"] for it in folders][1:])


def saving(store, folders):
    """The share that `store` saves over one that was not upgraded, and so predicts nothing."""
    plain = shutil.copytree(NOT_UPGRADED, store.with_name("plain"))
    return 1 - later_bytes(store, folders) / later_bytes(plain, folders)


def assert_whole(store, revision, folder):
    command(store, "verify", revision, "--against", folder)


def assert_all_whole(store, folders):
    for number, folder in enumerate(reversed(folders)):
        assert_whole(store, f"run~{number}", folder)


@pytest.mark.parametrize(
    ("save", "options"),
    [
        (in_two_files, {"fused": True, "betas": (0.8, 0.95), "eps": 1e-6, "weight_decay": 1}),
        (in_one_file, {"kind": torch.optim.Adam, "foreach": True, "weight_decay": 0.01}),
        (distributed, {}),
        (with_narrow_weights, {}),
    ],
)
def test_a_step_costs_less_than_its_deltas(tmp_path, save, options):
    folders = train(tmp_path, save, 5, **options)
    assert saving(tmp_path / "store", folders) > 0.15
    assert_all_whole(tmp_path / "store", folders)


def test_tensors_of_many_chunks_are_predicted(tmp_path):
    folders = train(tmp_path, in_two_files, 3, widths=(1024, 1100, 8))
    assert saving(tmp_path / "store", folders) > 0.15
    assert_all_whole(tmp_path / "store", folders)


def test_odd_values_among_predicted_ones_come_back_exact(tmp_path):
    nans, infinities = [0x7FC00001, 0x7F800001, 0xFFC12345], [0x7F800000, 0xFF800000]
    # The others are both zeros, subnormals, the largest value, and one that has no square root.
    odd = [*nans, *infinities, 0, 0x80000000, 1, 0x807FFFFF, 0x7F7FFFFF, 0xBF800000]
    odd = torch.tensor(odd).to(torch.int32).view(torch.float32)

    def with_odd_values(model, optimizer, folder):
        weights, state = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
        moments = [it[name] for it in state["state"].values() for name in ("exp_avg", "exp_avg_sq")]
        for tensor in [*weights.values(), *moments]:
            tensor.view(-1)[torch.randperm(tensor.numel())[: len(odd)]] = odd
        torch.save({"state_dict": weights, "optimizer_states": [state]}, folder / "last.ckpt")

    folders = train(tmp_path, with_odd_values, 4)
    assert saving(tmp_path / "store", folders) > 0.15
    assert_all_whole(tmp_path / "store", folders)


def test_a_long_run_stays_small_and_outlives_its_sources(tmp_path):
    store, folders = tmp_path / "store", train(tmp_path, in_two_files, 16)
    assert saving(store, folders) > 0.15
    command(store, "push", "run", tmp_path / "copy")
    assert_whole(tmp_path / "copy", "run", folders[-1])

    command(store, "forget", "run", "--training-state", "--keep-last", "1")
    command(store, "gc")
    assert_whole(store, "run", folders[-1])
    command(store, "checkout", "run~5", tmp_path / "old")
    weights = "pytorch_model.bin"
    assert (tmp_path / "old" / weights).read_bytes() == (folders[-6] / weights).read_bytes()

    command(store, "forget", "run", "--keep-last", "1")
    command(store, "gc")
    assert_whole(store, "run", folders[-1])
    packs = sum(it.stat().st_size for it in (store / "packs").glob("*/*"))
    assert packs < sum(it.stat().st_size for it in folders[-1].iterdir())
