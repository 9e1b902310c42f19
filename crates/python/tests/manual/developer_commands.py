"""Checks the commands that a test cannot run, as they build, install, time or test the project.

`check_for` is the whole list of them. Every other command in a block is run.
"""

import argparse
import importlib
import os
import re
import shlex
import subprocess
import sys
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

from .pages import ROOT


def check_for(command: str) -> Callable[[], None] | None:
    """Gives the check that stands in for running `command`, or `None` if it must be run."""
    if "\n" in command or re.search(r"[;|&]", command.split(" #")[0]):
        return None
    match shlex.split(command, comments=True):
        case ["scripts/with-s3", *inner] if inner:
            return check_for(shlex.join(inner))
        case ["scripts/bench", *arguments]:
            return partial(parses, "benches.__main__", arguments)
        case ["python3" | "$PYTHON", "-m", module, *arguments] if module.startswith("benches."):
            return partial(parses, module, arguments)
        case [".", script]:
            return partial(names_arguments, script, []) if script.startswith("scripts/") else None
        case [script, *arguments] if script.startswith(("scripts/", ".ci/")):
            return partial(is_executable, script, arguments)
        case ["python" | "python3", script, *_] if script.startswith("crates/"):
            return partial(names_arguments, script, [])
        case ["cargo", verb, *arguments]:
            return partial(cargo_accepts, verb, arguments)
        case ["pip", "install", wheel] | ["uv", "tool", "install", wheel] if wheel.endswith(".whl"):
            return partial(is_run_by_the_install_test, command.split(wheel)[0].strip())
    return None


class ParsedError(Exception):
    """Stops a benchmark once its arguments are accepted."""


def parses(module: str, arguments: list[str]) -> None:
    source = (ROOT / f"{module.replace('.', '/')}.py").read_text()
    assert 'if __name__ == "__main__":' in source, f"importing {module} would run it"
    assert "parse_args()" in source, f"nothing would stop {module}"
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser: argparse.ArgumentParser) -> None:
        parse_args(parser)
        raise ParsedError

    with (
        mock.patch.object(sys, "path", [str(ROOT), *sys.path]),
        mock.patch.object(sys, "argv", [module, *arguments]),
    ):
        benchmark = importlib.import_module(module)
        if module == "benches.__main__":
            benchmark.parse()
            return
        with mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop):
            try:
                benchmark.main()
            except ParsedError:
                return
    raise AssertionError(f"{module} did not parse its arguments")


def is_executable(script: str, arguments: list[str]) -> None:
    assert os.access(ROOT / script, os.X_OK), f"{script} cannot be run"
    names_arguments(script, arguments)


def names_arguments(script: str, arguments: list[str]) -> None:
    """The script must mention each argument, unless it passes them all on."""
    text = (ROOT / script).read_text()
    for argument in arguments:
        is_placeholder = re.fullmatch(r"[A-Z\d_.\[\]]+", argument)
        assert is_placeholder or argument in text or '"$@"' in text, f"{script} has no {argument}"


def cargo_accepts(verb: str, arguments: list[str]) -> None:
    usage = subprocess.run(["cargo", verb, "--help"], capture_output=True, text=True, check=True)
    manifests = [ROOT / "Cargo.toml", *ROOT.glob("crates/*/Cargo.toml")]
    packages = {tomllib.loads(path.read_text())["package"]["name"] for path in manifests}
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if argument == "--":
            break
        if argument.startswith("-"):
            assert argument in usage.stdout, f"cargo {verb} has no {argument}"
        elif before == "--path":
            assert Path(ROOT, argument, "Cargo.toml").exists(), f"{argument} is no crate"
        elif before == "-p" or argument.startswith("shardstore"):
            assert argument in packages, f"there is no package {argument}"


def is_run_by_the_install_test(installer: str) -> None:
    assert installer in (ROOT / "scripts/test-install").read_text().replace('"', "")
