"""A store, the binary, and a running `serve`. scripts/test-hub-clients sets the variables."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

# llama.cpp sends only a token of this shape.
WRITE_TOKEN, READ_TOKEN = "hf_" + "w" * 34, "hf_" + "r" * 34


class Store:
    def __init__(self, path):
        self.command = [os.environ["SHARDSTORE_BIN"], "--store", str(path), "--json"]
        self.variables = {**os.environ, "SHARDSTORE_CACHE": f"{path}-cache"}

    def run(self, *arguments, **variables):
        command = [*self.command, *map(str, arguments)]
        variables = {**self.variables, **{name: str(it) for name, it in variables.items()}}
        ran = subprocess.run(command, capture_output=True, text=True, env=variables)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    @contextmanager
    def serve(self, *flags, **variables):
        """Gives the server's address."""
        command = [*self.command, "serve", "--listen", "127.0.0.1:0", *map(str, flags)]
        variables = {**self.variables, **variables}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as server:
            try:
                yield json.loads(server.stdout.readline())["url"]
            finally:
                server.terminate()
        assert server.returncode == 0


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("store") / "store")


class Hub:
    """A server that takes uploads, and clients that know no other."""

    write_token, read_token = WRITE_TOKEN, READ_TOKEN

    def __init__(self, url, home):
        self.url = url
        self.variables = {
            **os.environ,
            "HF_ENDPOINT": url,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN": WRITE_TOKEN,
            "HF_HUB_DISABLE_XET": "0",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        }

    def run(self, *command, **variables):
        variables = {**self.variables, **variables}
        ran = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, env=variables, errors="replace"
        )
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def hf(self, *arguments, **variables):
        return self.run(sys.executable, "-m", "huggingface_hub.cli.hf", *arguments, **variables)


@pytest.fixture(scope="module")
def hub(store, tmp_path_factory):
    home = tmp_path_factory.mktemp("hub")
    (home / "tokens").write_text(f"ann {WRITE_TOKEN} write team/\neve {READ_TOKEN} read\n")
    with store.serve("--tokens", home / "tokens", "--allow-uploads") as url:
        yield Hub(url, home)


@pytest.fixture
def other_store(tmp_path):
    return Store(tmp_path / "other-store")


@pytest.fixture(scope="session")
def assert_same_files():
    def listed(folder):
        paths = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
        return sorted(path for path in paths if path.parts[0] != ".cache")

    def compare(expected, actual):
        assert listed(actual) == listed(expected) != []
        for path in listed(expected):
            is_same = Path(actual, path).read_bytes() == Path(expected, path).read_bytes()
            assert is_same, path

    return compare
