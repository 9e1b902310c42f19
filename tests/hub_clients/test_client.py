"""`huggingface_hub` against `serve`. This runs once for each major version of that client."""

import json
import os
import random
import struct
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import HfApi, errors

SHARDS = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}


def save(folder, seed):
    (folder / "sub dir").mkdir(parents=True)
    (folder / "sub dir/é #1.txt").write_text(f"seed {seed}")
    (folder / "empty.txt").touch()
    (folder / "config.json").write_text('{"model_type": "llama"}')
    index = {"metadata": {"total_size": 2 << 20}, "weight_map": SHARDS}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    for name, shard in SHARDS.items():
        tensor = {"dtype": "U8", "shape": [1024, 1024], "data_offsets": [0, 1 << 20]}
        header = json.dumps({name: tensor}).encode()
        data = random.Random(f"{seed}{name}").randbytes(1 << 20)
        (folder / shard).write_bytes(struct.pack("<Q", len(header)) + header + data)
    return folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return [save(tmp_path_factory.mktemp("model"), seed) for seed in (1, 2)]


@pytest.fixture(scope="module")
def ids(store, folders):
    store.run("commit", folders[0], "bare")
    first = store.run("commit", folders[0], "org/tiny", "--tag", "release/v1")
    return [first["revision"], store.run("commit", folders[1], "org/tiny")["revision"]]


@pytest.fixture(scope="module")
def api(store, ids):
    with store.serve() as url:
        yield HfApi(endpoint=url, token=False)


def test_the_client_is_of_the_intended_major_version():
    assert huggingface_hub.__version__.split(".")[0] == os.environ["HUB_CLIENT_MAJOR"]


def test_snapshot_download(api, ids, folders, tmp_path, assert_same_files):
    for revision, which in [("release/v1", 0), (None, 1), (ids[0][:40], 0), (ids[0][:12], 0)]:
        snapshot = api.snapshot_download("org/tiny", revision=revision, cache_dir=tmp_path)
        assert Path(snapshot).name == ids[which][:40]
        assert_same_files(folders[which], snapshot)
    assert_same_files(folders[0], api.snapshot_download("bare", cache_dir=tmp_path))


def test_a_local_dir_follows_the_revision(api, folders, tmp_path, assert_same_files):
    for revision, folder in zip(["release/v1", "main"], folders, strict=True):
        api.snapshot_download("org/tiny", revision=revision, local_dir=tmp_path)
        assert_same_files(folder, tmp_path)


def test_hf_hub_download(api, folders, tmp_path):
    for name in [SHARDS["a"], "sub dir/é #1.txt"]:
        path = api.hf_hub_download("org/tiny", name, revision="release/v1", cache_dir=tmp_path)
        assert Path(path).read_bytes() == (folders[0] / name).read_bytes()


def test_list_repo_refs(api, ids):
    refs = api.list_repo_refs("org/tiny", include_pull_requests=True)
    assert [(ref.name, ref.target_commit) for ref in refs.branches] == [("main", ids[1][:40])]
    assert [(ref.name, ref.target_commit) for ref in refs.tags] == [("release/v1", ids[0][:40])]


def test_get_safetensors_metadata(api):
    # Part of this call ignores the `endpoint` argument, so it runs as users run it.
    code = """if True:
        import json, huggingface_hub
        found = huggingface_hub.get_safetensors_metadata("org/tiny", revision="release/v1")
        print(json.dumps([found.weight_map, found.parameter_count]))
    """
    variables = {**os.environ, "HF_ENDPOINT": api.endpoint}
    printed = subprocess.check_output([sys.executable, "-c", code], env=variables)
    assert json.loads(printed) == [SHARDS, {"U8": 2 << 20}]


def test_listings(api, ids):
    assert [model.id for model in api.list_models()] == ["bare", "org/tiny"]
    info = api.model_info("org/tiny", files_metadata=True)
    assert info.sha == ids[1][:40]
    assert api.list_repo_files("org/tiny") == [file.rfilename for file in info.siblings]


def test_unknown_names_raise_the_usual_errors(api, tmp_path):
    for repo, revision, name, error in [
        ("org/nope", "main", "config.json", errors.RepositoryNotFoundError),
        ("org/tiny", "v9", "config.json", errors.RevisionNotFoundError),
        ("org/tiny", "main", "nope.json", errors.EntryNotFoundError),
    ]:
        with pytest.raises(error):
            api.hf_hub_download(repo, name, revision=revision, cache_dir=tmp_path)


def test_a_token_opens_a_guarded_server(store, ids, folders, tmp_path, assert_same_files):
    with store.serve(SHARDSTORE_SERVE_TOKEN="s3cret") as url:
        with pytest.raises(errors.HfHubHTTPError, match="401"):
            HfApi(endpoint=url, token="wrong").model_info("org/tiny")
        api = HfApi(endpoint=url, token="s3cret")
        assert_same_files(folders[1], api.snapshot_download("org/tiny", cache_dir=tmp_path))


def test_the_clients_cache_is_imported(api, other_store, folders, tmp_path, assert_same_files):
    cache = tmp_path / "hub"
    api.snapshot_download("org/tiny", revision="release/v1", cache_dir=cache)
    arguments = ["import", "org/tiny", "--revision", "release/v1", "--from-cache"]
    other_store.run(*arguments, HF_HUB_CACHE=cache, HF_ENDPOINT=api.endpoint)
    other_store.run("checkout", "org/tiny", tmp_path / "copy")
    assert_same_files(folders[0], tmp_path / "copy")
