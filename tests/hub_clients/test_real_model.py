"""A real model from the Hub, beside the client's own download of it. This needs the network."""

import os
from fnmatch import fnmatch

import pytest
import torch
from huggingface_hub import HfApi, snapshot_download
from transformers import AutoModel

REPO = "sentence-transformers/all-MiniLM-L6-v2"
# The repo also holds the same weights for other runtimes, in nearly a gigabyte.
LEFT_OUT = ["onnx/*", "openvino/*", "*.bin", "*.h5", "*.ot"]
EXCLUDE = [word for pattern in LEFT_OUT for word in ("--exclude", pattern)]


@pytest.fixture(scope="module")
def download():
    return snapshot_download(REPO, ignore_patterns=LEFT_OUT, cache_dir=os.environ["MODEL_CACHE"])


@pytest.fixture(scope="module")
def imported(store):
    return store.run("import", REPO, *EXCLUDE)


def test_an_import_equals_the_clients_download(
    store, imported, download, tmp_path, assert_same_files
):
    assert imported["downloaded_bytes"] == imported["bytes"] > 90e6
    store.run("checkout", REPO, tmp_path / "copy")
    assert_same_files(download, tmp_path / "copy")


def test_a_second_import_moves_nothing(store, imported):
    again = store.run("import", REPO, *EXCLUDE)
    assert again["revision"] == imported["revision"]
    assert (again["created"], again["downloaded_bytes"], again["stored_bytes"]) == (False, 0, 0)


def test_the_clients_cache_gives_the_same_revision(store, imported, download):
    cache = os.environ["MODEL_CACHE"]
    cached = store.run("import", REPO, "--from-cache", *EXCLUDE, HF_HUB_CACHE=cache)
    assert cached["revision"] == imported["revision"]


def test_it_is_served_under_the_hubs_own_hashes(store, imported):
    def hashes(api):
        return {
            file.path: (file.blob_id, file.lfs and file.lfs.sha256)
            for file in api.list_repo_tree(REPO, recursive=True)
            if hasattr(file, "blob_id") and not any(fnmatch(file.path, it) for it in LEFT_OUT)
        }

    with store.serve() as url:
        assert hashes(HfApi(endpoint=url, token=False)) == hashes(HfApi())


def test_an_export_in_small_shards_is_the_same_model(store, imported, download, tmp_path):
    def outputs(folder):
        return AutoModel.from_pretrained(folder)(torch.arange(16)[None]).last_hidden_state

    def weights_ids(revision):
        return [found["weights_id"] for found in store.run("show", revision)["weight_sets"]]

    folder = tmp_path / "export"
    store.run("export", REPO, folder, "--max-shard-size", "15MB")
    # The embedding is larger than that, and gets a shard to itself.
    *sizes, _ = sorted(shard.stat().st_size for shard in folder.glob("*.safetensors"))
    assert len(sizes) >= 3
    assert max(sizes) <= 15e6
    assert store.run("check", folder)["ok"]
    assert torch.equal(outputs(folder), outputs(download))
    store.run("commit", folder, "resharded")
    assert weights_ids("resharded") == weights_ids(REPO) != []
