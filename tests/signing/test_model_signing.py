"""The `model-signing` package checks our bundles, and we check its. Keys come from OpenSSL."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from click.testing import CliRunner, Result
from model_signing import _cli, hashing, signing

SAVED_BY_TRANSFORMERS = Path(__file__).parents[1] / "released/3394e77/files/tuned"
SHARD = "model-00002-of-00002.safetensors"
CURVES = ["prime256v1", "secp384r1", "secp521r1"]


def openssl(line: str) -> None:
    subprocess.run(["openssl", *line.split()], check=True, capture_output=True)


def make_key(name: str, curve: str = CURVES[0]) -> None:
    openssl(f"ecparam -name {curve} -genkey -out {name}.key")
    openssl(f"ec -in {name}.key -pubout -out {name}.pub")


def ours(line: str, status: int = 0) -> Any:
    command = [os.environ["SHARDSTORE_BIN"], *line.split(), "--store", "store", "--json"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == status, ran.stderr
    return json.loads(ran.stdout)


def theirs(line: str) -> Result:
    return CliRunner().invoke(_cli.main, line.split())


def they_sign(options: str = "") -> None:
    ran = theirs(f"sign key model --signature model/model.sig --private_key alice.key {options}")
    assert ran.exit_code == 0, ran.output


def they_verify(key: str = "alice.pub") -> Result:
    return theirs(f"verify key out --signature out/model.sig --public_key {key}")


def assert_we_refuse(code: str, reason: str, key: str = "alice.pub") -> None:
    ours("commit model m --allow-broken")
    before = sorted(os.listdir())
    for command in ("checkout m out", "verify m"):
        error = ours(f"{command} --signed-by {key}", status=1)["error"]
        assert error["code"] == code
        assert reason in error["message"]
    assert sorted(os.listdir()) == before


def change_a_byte(folder: Path) -> None:
    data = bytearray((folder / SHARD).read_bytes())
    data[-1] ^= 1
    (folder / SHARD).write_bytes(data)


def add_a_file(folder: Path) -> None:
    (folder / "notes/modeling.py").write_text("pass")


def remove_a_file(folder: Path) -> None:
    (folder / "generation_config.json").unlink()


CHANGES = [
    (change_a_byte, f"{SHARD} is not the file that was signed", "Hash mismatch"),
    (add_a_file, "notes/modeling.py is not among the signed files", "Extra files"),
    (remove_a_file, "generation_config.json is missing", "Missing files"),
]


@pytest.fixture(autouse=True)
def workplace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHARDSTORE_CACHE", str(tmp_path / "store-cache"))
    shutil.copytree(SAVED_BY_TRANSFORMERS, "model")
    for name in (".gitattributes", "notes.txt", "notes/.gitignore", "notes/größe: 1.txt"):
        Path("model", name).write_text(name)
    Path("model/empty").touch()
    make_key("alice")
    make_key("bob")


@pytest.mark.parametrize("curve", CURVES)
def test_they_verify_our_bundle_on_a_checkout(curve: str) -> None:
    make_key("alice", curve)
    ours("commit model org/m")
    report = ours("sign org/m --key alice.key")
    assert report["key"] == hashlib.sha256(Path("alice.pub").read_bytes()).hexdigest()
    assert report["not_covered"] == [".gitattributes"]
    ours("checkout org/m out")
    ours("signatures org/m --output out/model.sig")
    assert they_verify().output == "Verification succeeded\n"
    assert "Key mismatch" in they_verify("bob.pub").output
    assert not ours("checkout org/m out --signed-by alice.pub")["changed"]


@pytest.mark.parametrize("curve", CURVES)
def test_we_verify_their_bundle(curve: str) -> None:
    make_key("alice", curve)
    they_sign()
    assert_we_refuse("not_signed", "only with", key="bob.pub")
    for command in ("verify m", "verify m --against model", "checkout m out"):
        check = ours(f"{command} --signed-by alice.pub")["signature"]
        assert check["in_revision"]
        assert (check["files"], check["not_covered"]) == (10, [".gitattributes"])
    assert they_verify().exit_code == 0


@pytest.mark.parametrize(("change", "our_reason", "their_reason"), CHANGES)
def test_both_refuse_a_change(
    change: Callable[[Path], None], our_reason: str, their_reason: str
) -> None:
    ours("commit model m")
    they_sign()
    change(Path("model"))
    assert_we_refuse("bad_signature", our_reason)

    ours("checkout m~1 out")
    ours("sign m~1 --key alice.key --output out/model.sig")
    change(Path("out"))
    assert their_reason in they_verify().output
    error = ours("verify m~1 --against out --signed-by alice.pub", status=1)["error"]
    assert our_reason in error["message"]


def test_a_statement_that_was_made_to_fit_is_refused() -> None:
    they_sign()
    bundle = json.loads(Path("model/model.sig").read_text())
    change_a_byte(Path("model"))
    they_sign()
    fitting = json.loads(Path("model/model.sig").read_text())["dsseEnvelope"]["payload"]
    assert SHARD.encode() in base64.b64decode(fitting)
    bundle["dsseEnvelope"]["payload"] = fitting
    Path("model/model.sig").write_text(json.dumps(bundle))
    assert_we_refuse("bad_signature", "was altered")
    Path("model/model.sig").write_text("<html>")
    assert_we_refuse("bad_signature", "is no OMS bundle")


def test_a_folder_with_the_name_of_an_ignored_file_hides_nothing() -> None:
    they_sign()
    Path("model/.gitignore").mkdir()
    Path("model/.gitignore/modeling.py").write_text("pass")
    assert_we_refuse("bad_signature", ".gitignore/modeling.py is not among")


def test_we_cover_what_their_options_say() -> None:
    they_sign("--no-ignore-git-paths --ignore-paths model/notes")
    ours("commit model m")
    check = ours("verify m --signed-by alice.pub")["signature"]
    assert check["not_covered"] == ["notes/.gitignore", "notes/about.json", "notes/größe: 1.txt"]
    Path("model/.gitattributes").write_text("changed")
    assert_we_refuse("bad_signature", ".gitattributes is not the file")


def sign_with(config: hashing.Config, path: str = "model") -> None:
    signer = signing.Config().use_elliptic_key_signer(private_key="alice.key")
    signer.set_hashing_config(config).sign(path, "model/model.sig")


@pytest.mark.parametrize(
    "config",
    [
        hashing.Config().use_shard_serialization(shard_size=1000),
        hashing.Config().use_file_serialization(hashing_algorithm="blake3"),
    ],
)
def test_we_verify_their_other_ways_to_hash(config: hashing.Config) -> None:
    Path("model/two-whole-parts").write_bytes(bytes(2000))
    Path("model/empty").unlink()
    sign_with(config)
    ours("commit model m")
    ours("checkout m good --signed-by alice.pub")
    Path("model/two-whole-parts").write_bytes(bytes(2001))
    assert_we_refuse("bad_signature", "two-whole-parts is not the file")
    Path("model/two-whole-parts").write_bytes(bytes(2000))
    Path("model/adapter_config.json").touch()
    assert_we_refuse("bad_signature", "adapter_config.json is not among")


def test_a_hash_that_we_lack_is_named() -> None:
    sign_with(hashing.Config().use_file_serialization(hashing_algorithm="blake2"))
    assert_we_refuse("bad_signature", "hashes with blake2b")


def test_we_verify_their_signature_of_one_file() -> None:
    shutil.rmtree("model")
    shutil.copytree(SAVED_BY_TRANSFORMERS.with_name("gguf"), "model")
    sign_with(hashing.Config(), "model/model.gguf")
    ours("commit model m")
    assert ours("checkout m out --signed-by alice.pub")["signature"]["files"] == 1


def test_keys_are_read_as_people_save_them() -> None:
    ours("commit model m")
    ours("sign m --key alice.key")
    openssl("pkey -in alice.key -out pkcs8.key")
    assert not ours("sign m --key pkcs8.key")["created"]
    openssl("ec -in alice.key -pubout -conv_form compressed -out short.pub")
    ours("verify m --signed-by short.pub")
    for encoding in ("utf-8-sig", "utf-16"):
        for kind in ("key", "pub"):
            text = "\n" + Path(f"alice.{kind}").read_text() + "\n"
            Path(f"saved.{kind}").write_text(text, encoding, newline="\r\n")
        assert not ours("sign m --key saved.key")["created"]
        ours("verify m --signed-by saved.pub")


def test_a_key_that_cannot_be_used_says_why() -> None:
    ours("commit model m")
    openssl("pkey -in alice.key -aes256 -passout pass:word -out locked.key")
    openssl("ec -in alice.key -aes256 -passout pass:word -out old-locked.key")
    openssl("genpkey -algorithm ed25519 -out edwards.key")
    make_key("bitcoin", "secp256k1")
    for line, reason in [
        ("sign m --key locked.key", "it has a password"),
        ("sign m --key old-locked.key", "it has a password"),
        ("sign m --key edwards.key", "P-256"),
        ("sign m --key bitcoin.key", "P-256"),
        ("sign m --key alice.pub", "it is a public key"),
        ("sign m --key alice.key --output ./alice.key", "the key's own file"),
        ("verify m --signed-by bitcoin.pub", "P-256"),
        ("verify m --signed-by alice.key", "-pubout"),
        (f"verify m --signed-by model/{SHARD}", "no public key"),
    ]:
        assert reason in ours(line, status=2)["error"]["message"]
    assert ours("signatures m") == []
