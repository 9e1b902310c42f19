"""Holds the package to the names, signatures and fields of every release.

`describe` states the API as one fact a line. A release's facts are in tests/released/*/python.txt,
and each must still be true. Run as a script, this prints the facts of the source in a folder.
"""

import dataclasses
import dis
import importlib
import inspect
import itertools
import re
import sys
import types
import typing
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from numpy.typing import NDArray

MODULES = ["shardstore", "shardstore.transformers"]
RELEASES = Path(__file__).parents[3] / "tests/released"
# The reports, and these, come only from the package, so their constructors may change.
HANDED_OUT = {"Snapshot", "TensorSlice"}
BUILT_BY_USERS = {"RevisionRef"}
NEEDS = " needs "


def hints_of(item):
    # The package imports these two only for type checkers.
    return typing.get_type_hints(item, localns={"torch": torch, "NDArray": NDArray})


def spelled(hint):
    """A type without its modules, which are private or differ between versions of Python."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " | ".join(sorted(map(spelled, parts)))
    if origin is typing.Literal:
        return "Literal"
    if getattr(origin, "__name__", "") in ("ndarray", "NDArray"):
        return "ndarray"
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(spelled, parts))}]"
    return getattr(hint, "__name__", str(hint))


def choices(hint):
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return [choice for part in typing.get_args(hint) for choice in choices(part)]
    if typing.get_origin(hint) is typing.Literal:
        return list(map(repr, typing.get_args(hint)))
    return [spelled(hint)]


def describe_function(name, function):
    hints = hints_of(function)
    parameters = [it for it in inspect.signature(function).parameters.values() if it.name != "self"]
    named = [it for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    yield f"{name}{NEEDS}({', '.join(it.name for it in named if it.default is it.empty)})"
    if "return" in hints:
        yield f"{name} returns {spelled(hints['return'])}"
    for position, it in enumerate(parameters):
        hint = hints.get(it.name, typing.Any)
        keywords = {it.name: hint}
        if typing.get_origin(hint) is typing.Unpack:
            keywords = hints_of(typing.get_args(hint)[0])
        elif it not in named:
            yield f"{name} takes any {it.kind.description} argument"
            continue
        if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD):
            yield f"{name}({it.name}) is at position {position}"
        if it.default not in (it.empty, ...):
            yield f"{name}({it.name}) defaults to {it.default!r}"
        for keyword, kind in keywords.items():
            if it.kind is not it.POSITIONAL_ONLY:
                yield f"{name}({keyword}) is a keyword"
            yield from (f"{name}({keyword}) takes {choice}" for choice in choices(kind))


def describe_class(name, kind):
    bases = [base.__name__ for base in kind.__mro__[1:-1]]
    yield from (f"{name} is a {base}" for base in bases if not base.startswith("_"))
    is_report = dataclasses.is_dataclass(kind)
    if is_report:
        for field, hint in hints_of(kind).items():
            yield f"{name}.{field} is {spelled(hint)}"
            if "Literal" in spelled(hint):
                yield from (f"{name}.{field} can be {choice}" for choice in choices(hint))
        if kind.__hash__ is not None:
            yield f"{name} is hashable"
    own = [base for base in kind.__mro__ if base.__module__.startswith("shardstore")]
    for member in {member for base in own for member in vars(base)}:
        value = inspect.getattr_static(kind, member)
        if member == "__init__":
            steps = dis.get_instructions(value)
            stored = {step.argval for step in steps if step.opname == "STORE_ATTR"}
            yield from (f"{name}.{it} is an attribute" for it in stored if it[0] != "_")
            if name in BUILT_BY_USERS or not (is_report or name in HANDED_OUT):
                yield from describe_function(name, value)
        elif member.startswith("__"):
            # Those that `dataclass` writes differ between versions of Python.
            if inspect.isfunction(value) and is_in_package(inspect.unwrap(value)):
                yield f"{name} has {member}"
        elif member.startswith("_"):
            continue
        elif inspect.isfunction(value):
            for variant in [value, *typing.get_overloads(value)]:
                yield from describe_function(f"{name}.{member}", variant)
        else:
            yield f"{name}.{member} is an attribute"


def is_in_package(function):
    return Path(function.__code__.co_filename).parent.name == "shardstore"


def describe():
    facts = set()
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            facts.add(f"{name} is exported by {module.__name__}")
            item = getattr(module, name)
            if inspect.isclass(item):
                facts.update(describe_class(name, item))
            elif inspect.isfunction(item):
                facts.update(describe_function(name, item))
    package = importlib.import_module("shardstore")
    if hasattr(package, "__version__"):
        facts.add("shardstore has __version__")
    for code, kind in package._errors._KINDS.items():
        caught_by = [base for base in kind.__mro__ if base.__name__ in package.__all__]
        facts.update(f"the code {code} raises {base.__name__}" for base in caught_by)
    return facts


def still_holds(fact, today):
    if NEEDS not in fact:
        return fact in today
    # A function may come to need fewer arguments, but never another one.
    name, listed = fact.split(NEEDS)
    needed = re.findall(r"\w+", listed)
    subsets = (it for size in range(len(needed) + 1) for it in itertools.combinations(needed, size))
    return any(f"{name}{NEEDS}({', '.join(subset)})" in today for subset in subsets)


def test_programs_written_against_a_release_keep_working():
    today, snapshots = describe(), sorted(RELEASES.glob("*/python.txt"))
    assert snapshots
    broken = [
        f"{snapshot.parent.name}: {fact}"
        for snapshot in snapshots
        for fact in snapshot.read_text().splitlines()
        if not still_holds(fact, today)
    ]
    if broken:
        pytest.fail("\n".join(["These promises no longer hold:", *broken]), pytrace=False)


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    # Only the Python source is looked at, so its private native module need not be built.
    sys.modules["shardstore._native"] = MagicMock()
    print(*sorted(describe()), sep="\n")
