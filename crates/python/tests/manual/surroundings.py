"""The programs, settings and servers that a page finds, none of which is the machine's own."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

# A page that has one of these words needs the variable, which scripts/test-python sets.
NEEDS = {
    "s3://my-bucket": "SHARDSTORE_TEST_S3",
    "llama-completion": "LLAMA_CPP_BIN",
    "model_signing": "MODEL_SIGNING_BIN",
}


def require_tools(commands: str) -> None:
    for word, variable in NEEDS.items():
        if word in commands and variable not in os.environ:
            assert not shutil.which("micromamba"), f"{variable} is not set"
            pytest.skip(f"{word} needs micromamba on the PATH")
    if "shardstore mount" in commands and not can_mount():
        pytest.skip("a mount needs FUSE")


def can_mount() -> bool:
    is_allowed = os.geteuid() == 0 or shutil.which("fusermount3") is not None
    return is_allowed and os.access("/dev/fuse", os.R_OK | os.W_OK)


@contextmanager
def reserved_address() -> Iterator[str]:
    """Nothing listens there, and the system gives the port to nobody who does not ask for it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def link_programs(folder: Path) -> None:
    programs = {
        "shardstore": [os.environ["SHARDSTORE_TEST_BINARY"]],
        "python3": [sys.executable],
        "hf": [sys.executable, "-m", "huggingface_hub.cli.hf"],
    }
    for name in ("llama-completion", "model_signing"):
        if NEEDS[name] in os.environ:
            programs[name] = [f"{os.environ[NEEDS[name]]}/{name}"]
    for name, command in programs.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (folder / name).chmod(0o755)


def variables_for(home: Path, programs: Path, dead_end: str) -> dict[str, str]:
    """Every default address, and the proxy for any other host, is `dead_end`."""
    endpoints = ("HF_ENDPOINT", "MODEL_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS")
    proxies = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
    return {
        **dict.fromkeys(endpoints + proxies, f"http://{dead_end}"),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        "PATH": f"{programs}:/usr/bin:/bin",
        "HOME": str(home),
        "TZ": "UTC",
        "SHARDSTORE_AUTHOR": "you",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def bucket_variables() -> dict[str, str]:
    if "SHARDSTORE_TEST_S3" not in os.environ:
        return {}
    return {
        "AWS_ENDPOINT_URL": os.environ["SHARDSTORE_TEST_S3"],
        "AWS_ACCESS_KEY_ID": "writer-key",
        "AWS_SECRET_ACCESS_KEY": "writer-secret",
    }


def stand_ins_for(home: Path, hub: str, own_server: str) -> dict[str, str]:
    return {
        "127.0.0.1:8080": own_server,
        "https://huggingface.co": hub,
        "s3://my-bucket": f"s3://test/{uuid.uuid4().hex}",
        "/home/you": str(home.resolve()),
        "you on this-host": f"you on {socket.gethostname()}",
    }


@contextmanager
def stand_in_hub(model: Path, variables: dict[str, str]) -> Iterator[str]:
    """Serves `model` as `acme/tiny-llama`. tests/hub_clients imports from the real Hub."""
    training_state = ["--exclude", "*.{pt,pth,bin}", "--exclude", "trainer_state.json"]
    commit = ["shardstore", "commit", model, "acme/tiny-llama", "--tag", "v2", *training_state]
    subprocess.run(commit, env=variables, check=True, capture_output=True)
    serve = ["shardstore", "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(it for it in server.stdout.readline().split() if it.startswith("http://"))
        finally:
            server.terminate()
