"""`commit_tensors`, held to the safetensors library."""

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import shardstore


def test_torch_tensors_of_every_kind_check_out_as_safetensors(store, tmp_path):
    grid = torch.arange(24.0).view(4, 6)
    tensors = {
        "plain": grid,
        "tied": grid,
        "transposed": grid.T,
        "rows": grid[1:3],
        "column": grid[:, 2],
        "one of a column": grid[1:2, 2],
        "expanded": grid[0].expand(3, 6),
        "bfloat16": grid.bfloat16(),
        "float8": grid.to(torch.float8_e4m3fn),
        "bool": grid > 7,
        "conjugate": torch.complex(grid, grid).conj(),
        "negative": torch.complex(grid, grid).conj().imag,
        "scalar": torch.tensor(7),
        "empty": torch.empty(0, 3),
        "parameter": torch.nn.Parameter(grid + 1),
        "computed": torch.nn.Parameter(grid) * 2,
    }
    store.checkout(store.commit_tensors(tensors, "m"), tmp_path / "out")
    loaded = load_file(tmp_path / "out/model.safetensors")
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)


def test_numpy_arrays_of_every_kind_come_back(store):
    grid = np.arange(24, dtype=np.float32).reshape(4, 6)
    arrays = {
        "fortran": np.asfortranarray(grid),
        "reversed": grid[::-1, ::2],
        "column": grid[:, 1],
        "big-endian": grid.astype(">f8"),
        "big-endian complex": (grid + 1j).astype(">c8"),
        "bfloat16": grid.astype(ml_dtypes.bfloat16),
        "read-only": np.frombuffer(b"\1\0\2\0", np.int16),
        "scalar": np.float16(1.5),
        "no dimensions": np.array(3, ">i4"),
        "empty": np.empty((2, 0), np.uint8),
    }
    with store.open(store.commit_tensors(arrays, "m")) as stored:
        assert stored.keys() == sorted(arrays)
        for name, array in arrays.items():
            found = stored.get_tensor(name)
            assert (found.dtype.name, found.shape) == (array.dtype.name, array.shape), name
            assert found.tolist() == array.tolist(), name


def test_a_state_dict_with_its_config_is_a_model(store, llama, tmp_path):
    model = llama(width=128).eval()
    model.save_pretrained(tmp_path / "saved")
    first = store.commit(tmp_path / "saved", "m")
    files = {"config.json": tmp_path / "saved/config.json", "a/notes": b"text", "run.log": b""}
    options = {"tags": "v1", "meta": {"step": 5}, "message": "live", "exclude": "*.log"}
    report = store.commit_tensors(model.state_dict(), "m", files=files, **options)
    assert report.new_tensors == 0
    assert report.stored_bytes < first.stored_bytes / 50
    assert report.left_out == ["run.log"]
    entry = store.log("m")[0]
    assert (entry.tags, entry.meta, entry.message) == (["v1"], {"step": "5"}, "live")
    assert not store.commit_tensors(model.state_dict(), "m", files=files, **options).created

    store.checkout("m@v1", tmp_path / "out")
    assert (tmp_path / "out/a/notes").read_bytes() == b"text"
    tokens = torch.arange(8)[None]
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert torch.equal(loaded(tokens).logits, model(tokens).logits)


@pytest.mark.parametrize(
    ("tensors", "files", "cause"),
    [
        ({}, {}, "no tensors"),
        ({"a": [1.0]}, {}, "'a' is a list"),
        ({1: np.ones(1)}, {}, "must be a string"),
        ({"__metadata__": np.ones(1)}, {}, "__metadata__"),
        ({"a": np.array(["text"])}, {}, "safetensors cannot hold"),
        ({"a": np.ones(1, np.complex128)}, {}, "safetensors cannot hold"),
        ({"a": torch.ones(1, device="meta")}, {}, "no values"),
        ({"a": torch.eye(2).to_sparse()}, {}, "not a plain dense tensor"),
        ({"a": np.ones(1)}, {"config.json": "run/config.json"}, "bytes or a Path"),
        ({"a": np.ones(1)}, {"../up": b""}, "must be relative"),
        ({"a": np.ones(1)}, {"model.safetensors": b""}, "have that name"),
        ({"a": np.ones(1)}, {"b": b"", "b/c": b""}, "both a file and a folder"),
    ],
)
def test_what_cannot_be_stored_is_refused(store, tensors, files, cause):
    store.commit_tensors({"a": np.zeros(1)}, "m")
    with pytest.raises(shardstore.InvalidArgumentError, match=cause):
        store.commit_tensors(tensors, "m", files=files)
    assert len(store.log("m")) == 1
