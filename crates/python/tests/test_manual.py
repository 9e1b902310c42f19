"""Runs every command of README.md and docs/, as a reader who follows each page from the top.

A page starts in a new home folder. That holds the checkpoints of docs/sample_run.py and
`model-Q8_0.gguf`, except for the README, whose folder is empty.

- `sh`, `console` and `python` blocks run in order. One inside an HTML comment runs too, which lets
  a page prepare something without showing it.
- A command must succeed, unless its comment says `exits with N`. One that ends in `&` is given
  time to print its first lines.
- In a `console` block, the output must be what the page shows, apart from ids, times and measured
  figures. A line `...` stands for any lines. `UPDATE_DOCS=1` rewrites the output of the pages that
  differ, and `UPDATE_DOCS=all` that of every page.
- An `output` block is held in the same way to what the `python` block before it prints.
- The Hub, the bucket and the server on port 8080 are stand-ins on loopback. A command that names
  any other address fails before it is run, and default addresses lead to a closed port.
- Commands that build, benchmark or test the project are checked and not run.
  `manual/developer_commands.py` lists them.
"""

import io
import os
import re
import shutil
import subprocess
from contextlib import chdir, closing, redirect_stdout
from functools import cache
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from manual import surroundings
from manual.developer_commands import check_for
from manual.output import as_shown
from manual.pages import PAGES, SHELL_LANGUAGES, Command, blocks_of, prose_of, with_current_output
from manual.sample import make_sample
from manual.terminal import Terminal

RUN_LANGUAGES = (*SHELL_LANGUAGES, "python")
LOOKS_LIKE_A_COMMAND = re.compile(
    r"^\s*(\$ |>>> |scripts/|\.ci/|(shardstore|cargo|pip|uv|hf|python3?|export|import) )",
    re.MULTILINE,
)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
each_page_with_examples = pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search(rf"```({'|'.join(RUN_LANGUAGES)})\n", page.read_text())],
    ids=lambda page: page.stem,
)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    make_sample(folder)
    return folder


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    surroundings.link_programs(folder)
    return folder


@pytest.fixture(scope="module")
def dead_end():
    with surroundings.reserved_address() as address:
        yield address


@pytest.fixture
def own_server():
    with surroundings.reserved_address() as address:
        yield address


@pytest.fixture(scope="module")
def hub(sample, programs, dead_end, tmp_path_factory):
    variables = surroundings.variables_for(tmp_path_factory.mktemp("hub"), programs, dead_end)
    with surroundings.stand_in_hub(sample / "run/checkpoint-100", variables) as address:
        yield address


@each_page_with_examples
def test_the_examples_run(page, sample, programs, hub, dead_end, own_server, tmp_path):
    text, home = page.read_text(), tmp_path / "home"
    blocks = blocks_of(text)
    surroundings.require_tools("\n".join(it.text for block in blocks for it in block.commands))
    if page.name == "README.md":
        home.mkdir()
    else:
        shutil.copytree(sample, home)
    variables = surroundings.variables_for(home, programs, dead_end)
    variables |= surroundings.bucket_variables() | {"HF_ENDPOINT": hub}
    stand_ins = surroundings.stand_ins_for(home, hub, own_server)

    differences, names, printed = [], {}, None
    with closing(Terminal(home, tmp_path, variables, stand_ins)) as terminal:
        for block in blocks:
            for command in block.commands:
                differences += run_command(command, terminal)
            if block.language == "python":
                printed = run_python(block.text, names, home, variables)
            elif block.language == "output":
                differences += compare_output(block, printed)
        if page.name in RESULT_CHECKS:
            with chdir(home):
                RESULT_CHECKS[page.name](SimpleNamespace(**names), home)

    update = os.environ.get("UPDATE_DOCS")
    if update == "all" or (update and differences):
        page.write_text(with_current_output(text, blocks))
    elif differences:
        pytest.fail("\n\n".join([*differences, "UPDATE_DOCS=1 rewrites the page."]), pytrace=False)


def run_command(command, terminal):
    """Gives the command its current output, and describes how that differs from the page's."""
    if check := check_for(command.text):
        assert not command.output, f"{command.text} is not run, so its output cannot be shown"
        check()
        return []
    is_server = re.search(r"\bshardstore\b.* serve\b", command.text)
    assert not is_server or "127.0.0.1:8080" in command.text, "only --listen gets a free port"
    printed, shown = terminal.run(command), command.output
    if shown is None:
        return []
    command.output = as_shown(shown, printed)
    if command.output is not None:
        return []
    command.output = printed
    return [difference(f"$ {command.text}", shown, printed)]


def run_python(code, names, home, variables):
    """Runs in this process, which has imported torch already, and gives the printed lines."""
    with (
        chdir(home),
        mock.patch.dict(os.environ, variables, clear=True),
        # The client read its variables when it was imported.
        mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True),
        redirect_stdout(io.StringIO()) as printed,
    ):
        exec(code, names)
    return printed.getvalue().splitlines()


def compare_output(block, printed):
    """Gives the block its current text, and describes how that differs from the page's."""
    shown = block.text.splitlines()
    current = as_shown(shown, printed)
    block.text = "\n".join(current or printed) + "\n"
    return [] if current else [difference("Python", shown, printed)]


def difference(source, shown, printed):
    return "\n".join([source, "-- shown:", *shown, "-- printed:", *printed])


def check_python_page(page, home):
    assert page.rows.shape == (16, 128)
    assert (home / "serving/config.json").read_bytes() == page.config
    assert len(page.callback.reports) == 2


def check_live_page(page, _):
    trained, loaded = page.trained.state_dict(), {}
    assert torch.equal(page.served.model.norm.weight, trained["model.norm.weight"])

    trained["model.norm.weight"][9] += 1
    page.publisher.publish(trained)
    page.sync(page.follower, SimpleNamespace(load_weights=loaded.update))
    assert list(loaded) == ["model.norm.weight"]
    assert torch.equal(loaded["model.norm.weight"], trained["model.norm.weight"])


RESULT_CHECKS = {"python.md": check_python_page, "live.md": check_live_page}


@each_page
def test_no_command_is_in_a_block_that_is_not_run(page):
    text = page.read_text()
    assert not re.search("```|~~~", prose_of(text)), "a fence was not understood"
    prose = prose_of(text)
    indented = re.findall(r"(?<=\n\n)(?: {4}.*\n)+", prose)
    assert not LOOKS_LIKE_A_COMMAND.search("".join(indented)), "use a fenced block"
    for block in blocks_of(text):
        if block.language not in RUN_LANGUAGES:
            assert block.language in ("output", "text", "json"), f"no test runs {block.language}"
            # The command reference is the output of --help, and tests/cli compares the two.
            is_help = page.name == "commands.md" and "Usage: shardstore" in block.text
            assert is_help or not LOOKS_LIKE_A_COMMAND.search(block.text), block.text


@cache
def help_of(*verb):
    command = [os.environ["SHARDSTORE_TEST_BINARY"], *verb, "--help"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@each_page
def test_commands_within_sentences_exist(page):
    verbs = re.findall(r"^  ([a-z]+)  ", help_of(), re.MULTILINE)
    for span in re.findall(r"`([^`]+)`", prose_of(page.read_text())):
        words = span.split()
        if span == "shardstore weights id 1":  # The context string of a hash.
            continue
        if words[0] == "shardstore" and words[1:] and words[1].isalpha() and words[1].islower():
            assert words[1] in verbs, span
            words = words[1:]
        if words[0] in verbs:
            for flag in re.findall(r"(?<= )--[a-z\d-]+", " ".join(words)):
                assert re.search(rf"{flag}\s", help_of(words[0])), span
        elif re.match(r"scripts/\w|\.ci/\w|cargo \w|python3? ", span) and (
            check := check_for(" ".join(words))
        ):
            check()


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose_of(page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_an_address_without_a_stand_in_is_refused(tmp_path):
    with (
        closing(Terminal(tmp_path, tmp_path, {}, {})) as terminal,
        pytest.raises(AssertionError, match="has no stand-in"),
    ):
        terminal.run(Command("echo https://hub.invalid > ran", None))
    assert not (tmp_path / "ran").exists()


def test_output_is_compared_apart_from_what_varies():
    shown = ["Committed m@3fa94c1e80b2: 2 files, 1.50 MB", "...", "OK"]
    printed = ["Committed m@c41d07be52a9:  2 files, 998 kB", "a", "b", "OK"]
    assert as_shown(shown, printed) == [printed[0], "...", "OK"]
    assert as_shown(shown, [printed[0].replace("2 files", "3 files"), "OK"]) is None
    assert as_shown(shown, [*printed, "warning"]) is None
    assert as_shown(shown, printed[:-1]) is None
