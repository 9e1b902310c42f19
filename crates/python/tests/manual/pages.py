"""Finds the fenced blocks of a page, and the commands in them."""

import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[4]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHELL_LANGUAGES = ("sh", "console")
FENCED = re.compile(r"^ *```(.*)\n((?:.*\n)*?) *```$", re.MULTILINE)


@dataclass
class Command:
    text: str
    # The lines that the page shows below the command. An `sh` block shows none.
    output: list[str] | None

    @property
    def runs_in_background(self) -> bool:
        return re.search(r"\s&(\s+#.*)?$", self.text) is not None

    @property
    def status(self) -> int:
        stated = re.search(r"# .*exits with (\d)", self.text)
        return int(stated[1]) if stated else 0


@dataclass
class Block:
    language: str
    text: str
    # Where the text lies in the page.
    span: tuple[int, int]
    commands: list[Command] = field(default_factory=list)


def blocks_of(page: str) -> list[Block]:
    blocks = [Block(found[1], found[2], found.span(2)) for found in FENCED.finditer(page)]
    for block in blocks:
        if block.language in SHELL_LANGUAGES:
            block.commands = commands_of(block)
    return blocks


def commands_of(block: Block) -> list[Command]:
    commands: list[Command] = []
    lines = iter(block.text.splitlines())
    for line in lines:
        if block.language == "sh":
            if not line or line.startswith("#"):
                continue
            command = Command(line, None)
        elif line.startswith("$ "):
            command = Command(line.removeprefix("$ "), [])
        else:
            assert commands, f"a console block must begin with `$ `: {line}"
            commands[-1].output.append(line)
            continue
        while not is_complete(command.text):
            more = next(lines, None)
            assert more is not None, f"bash cannot parse: {command.text}"
            command.text += f"\n{more}"
        commands.append(command)
    return commands


def is_complete(command: str) -> bool:
    parsed = subprocess.run(["bash", "-n", "-c", command], capture_output=True)
    return not command.endswith("\\") and not parsed.stderr


def with_current_output(page: str, blocks: list[Block]) -> str:
    for block in reversed(blocks):
        text, (start, end) = block.text, block.span
        if block.language == "console":
            lines = [line for it in block.commands for line in (f"$ {it.text}", *it.output)]
            text = "\n".join(lines) + "\n"
        page = page[:start] + text + page[end:]
    return page


def prose_of(page: str) -> str:
    return FENCED.sub("", page)
