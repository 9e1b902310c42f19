"""`huggingface_hub` uploads to `serve`. This runs once for each major version of that client."""

import hashlib
import json
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import CommitOperationCopy, HfApi, constants, errors


def save(folder, seed):
    """Zeros, floats and noise, so that Xet uses each of its three codings and repeats a chunk."""
    generator = random.Random(seed)
    floats = b"".join(struct.pack("<f", generator.gauss(0, 1))[2:].rjust(4) for _ in range(99_999))
    data = bytes(600_000) + floats + generator.randbytes(300_001)
    tensor = {"dtype": "U8", "shape": [len(data)], "data_offsets": [0, len(data)]}
    header = json.dumps({"w": tensor}).encode()
    (folder / "sub dir").mkdir(parents=True)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)
    (folder / "README.md").write_text("---\nlicense: mit\n---\nA card\n")
    (folder / "sub dir/é #1.txt").write_text(f"seed {seed}")
    (folder / "empty.txt").touch()
    return folder


@pytest.fixture(params=["xet", "lfs"])
def protocol(request, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", request.param == "lfs")
    return request.param


@pytest.fixture
def api(hub):
    return HfApi(endpoint=hub.url, token=hub.write_token)


def test_a_publisher_creates_uploads_and_tags(api, protocol, store, tmp_path, assert_same_files):
    repo = api.create_repo(protocol).repo_id
    assert (repo, api.list_repo_files(repo)) == (f"team/{protocol}", [])
    with pytest.raises(errors.HfHubHTTPError, match="409"):
        api.create_repo(repo)
    first, second = save(tmp_path / "1", 1), save(tmp_path / "2", 2)
    commit = api.upload_folder(repo_id=repo, folder_path=first, commit_message="First")
    api.create_tag(repo, tag="v1")
    api.create_tag(repo, tag="v1", exist_ok=True)
    assert api.upload_folder(repo_id=repo, folder_path=first).oid == commit.oid
    (second / "empty.txt").unlink()
    api.upload_folder(repo_id=repo, folder_path=second, delete_patterns="*")
    for revision, folder in [(f"{repo}@v1", first), (repo, second)]:
        store.run("checkout", revision, tmp_path / f"{folder.name}-copy")
        assert_same_files(folder, tmp_path / f"{folder.name}-copy")

    assert store.run("log", repo, "--tag", "v1")[0]["author"] == "ann"
    commits = api.list_repo_commits(repo)
    assert [it.authors for it in commits] == [["ann"], ["ann"]]
    assert (commits[1].commit_id, commits[1].title) == (commit.oid, "First")
    copy = CommitOperationCopy("model.safetensors", "old/model.safetensors", src_revision="v1")
    api.create_commit(repo, [copy], commit_message="Keep the old one")
    folder, weights = api.get_paths_info(repo, ["old/model.safetensors", "old", "absent"])
    expected = hashlib.sha256((first / "model.safetensors").read_bytes()).hexdigest()
    assert (folder.path, weights.lfs.sha256) == ("old", expected)
    assert [it.id for it in api.list_models(search=protocol.upper(), author="team")] == [repo]
    api.delete_tag(repo, tag="v1")
    assert api.list_repo_refs(repo).tags == []


def test_a_broken_model_is_refused_in_words(api, protocol, tmp_path):
    weights = save(tmp_path, 1) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    # A client that is refused so many files offers them again in parts, of which some are sound.
    for number in range(30):
        (tmp_path / f"a{number}.txt").touch()
    with pytest.raises(errors.BadRequestError, match=r"not whole: model\.safetensors"):
        api.upload_folder(repo_id="team/broken", folder_path=tmp_path)
    assert not api.repo_exists("team/broken")


def test_rights_and_missing_routes_are_explained(hub, api, tmp_path):
    api.upload_file(path_or_fileobj=b"1", path_in_repo="notes", repo_id="team/notes")
    reader = HfApi(endpoint=hub.url, token=hub.read_token)
    reader.auth_check("team/notes")
    assert reader.whoami()["name"] == "eve"
    for words, call in [
        ("may only read", lambda: reader.upload_folder(repo_id="team/notes", folder_path=tmp_path)),
        ("may not write to", lambda: api.create_repo("other/model")),
        ("only the branch", lambda: api.create_branch("team/notes", branch="dev")),
        ("shardstore forget", lambda: api.delete_repo("team/notes")),
    ]:
        (tmp_path / "file").touch()
        with pytest.raises(errors.HfHubHTTPError, match=words):
            call()


def test_the_command_uploads_and_verifies(hub, store, tmp_path, assert_same_files):
    folder = save(tmp_path / "model", 3)
    (folder / ".gitignore").write_text(".env\n")
    (folder / ".env").write_text("not for the Hub")
    hub.hf("upload", "team/command", folder)
    (folder / ".env").unlink()
    store.run("checkout", "team/command", tmp_path / "copy")
    assert_same_files(folder, tmp_path / "copy")

    store.run("commit", save(tmp_path / "committed", 4), "team/committed")
    hub.hf("download", "team/committed")
    hub.hf("cache", "verify", "team/committed", "--fail-on-missing-files", "--fail-on-extra-files")


def test_eight_clients_download_through_a_cache(store, other_store, tmp_path, assert_same_files):
    folder, log = save(tmp_path / "model", 5), tmp_path / "log"
    store.run("commit", folder, "team/far")

    def download(url, number):
        api = HfApi(endpoint=url, token=False)
        assert_same_files(
            folder, api.snapshot_download("team/far", cache_dir=tmp_path / f"{number}")
        )

    with store.serve("--access-log", log) as far, other_store.serve("--upstream", far) as near:
        list(ThreadPoolExecutor(8).map(download, [near] * 8, range(8)))
    requests = [json.loads(line) for line in log.read_text().splitlines()]
    assert sum(it["bytes"] > 1e6 for it in requests) == 1
    with other_store.serve("--upstream", far) as near:
        download(near, 8)
