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


def variables_for(home: Path, programs: Path) -> dict[str, str]:
    inherited = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    return {name: os.environ[name] for name in inherited if name in os.environ} | {
        "PATH": f"{programs}:/usr/bin:/bin",
        "HOME": str(home),
        "TZ": "UTC",
        "SHARDSTORE_AUTHOR": "ana",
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


def stand_ins_for(home: Path, hub: str) -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    return {
        "127.0.0.1:8080": f"127.0.0.1:{port}",
        "https://huggingface.co": hub,
        "s3://my-bucket": f"s3://test/{uuid.uuid4().hex}",
        "/home/ana": str(home.resolve()),
        "ana on login1": f"ana on {socket.gethostname()}",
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
