"""Prints the licences of all the code by others that the command and the Python module hold.

Usage: licences.py CARGO_METADATA_JSON [NAME=FILE...]

Each NAME=FILE gives a licence of a library that is not a crate.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice|unlicense)([-._].*)?", re.I)
SHIPPED = ("shardstore-cli", "shardstore-python")


def linked_crates(metadata: dict[str, Any]) -> list[dict[str, Any]]:
    """The crates that are linked in, which leaves out build tools and what only tests use."""
    packages = {package["id"]: package for package in metadata["packages"]}
    needs = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    pending = [id for id, package in packages.items() if package["name"] in SHIPPED]
    found = set()
    while pending:
        id = pending.pop()
        is_macro = any("proc-macro" in target["kind"] for target in packages[id]["targets"])
        if id in found or is_macro:
            continue
        found.add(id)
        for need in needs[id]:
            if any(use["kind"] is None for use in need["dep_kinds"]):
                pending.append(need["pkg"])
    return [packages[id] for id in sorted(found) if packages[id]["source"]]


def licences_of(crate: dict[str, Any]) -> Iterator[str]:
    """The licence files of a crate, and of any C library that it carries in a subfolder."""
    files = Path(crate["manifest_path"]).parent.rglob("*")
    found = sorted(file for file in files if LICENCE_FILE.fullmatch(file.name) and file.is_file())
    yield from (file.read_text(errors="replace") for file in found)
    if not found:
        authors = ", ".join(crate["authors"]) or crate["repository"]
        yield f"By {authors}, under {crate['license']}. The crate has no licence file of its own."


def main() -> None:
    holders: dict[str, list[str]] = {}
    for library in sys.argv[2:]:
        name, file = library.split("=", 1)
        holders.setdefault(Path(file).read_text().strip(), []).append(name)
    for crate in linked_crates(json.loads(Path(sys.argv[1]).read_text())):
        name = f"{crate['name']} {crate['version']} ({crate['license']})"
        for text in {text.strip(): None for text in licences_of(crate)}:
            holders.setdefault(text, []).append(name)

    print("shardstore includes this code by others. Each licence follows the names that it covers.")
    for text, names in holders.items():
        print("", "=" * 100, *names, "=" * 100, "", text, sep="\n")


if __name__ == "__main__":
    main()
