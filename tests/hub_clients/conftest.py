"""A store, the binary, and a running `serve`. scripts/test-hub-clients sets the variables."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest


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
    def serve(self, **variables):
        """Gives the server's address."""
        command = [*self.command, "serve", "--listen", "127.0.0.1:0"]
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
