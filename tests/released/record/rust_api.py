"""rust_api.py FOLDER: prints Rust that uses every public item in the rustdoc JSON of FOLDER.

The result compiles only while each item keeps its path, its signature and its traits. It is plain
Rust, so it outlives the toolchain and the format of the JSON that it was made from.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rust_syntax import Crate, Json, Speller

PUBLIC_CRATES = ["shardstore", "shardstore_hub"]
# No stable program can name these.
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"}
HEAD = """//! Uses every public item of one release. `scripts/record-release` wrote this.
#![allow(warnings, clippy::all)]
"""

Export = tuple[str, Crate, Json]


def exports(crates: dict[str, Crate], crate: Crate, module: Json, path: str) -> Iterator[Export]:
    """Each public path below a module, with the item and the crate that defines it."""
    for item in crate.items(module["inner"]["module"]["items"]):
        name, home = item["name"], crate
        if use := item["inner"].get("use"):
            if use["is_glob"]:
                raise NotImplementedError(f"{path} exports {use['source']}::*")
            origin = crate.origin(use["id"])
            name, home = use["name"], crates[origin[0]]
            item = home.find(origin)
        if "module" in item["inner"]:
            yield from exports(crates, home, item, f"{path}::{name}")
        else:
            yield f"{path}::{name}", home, item


def is_exhaustive(item: Json) -> bool:
    return "non_exhaustive" not in item["attrs"]


def call(spell: Speller, name: str, target: str, function: Json) -> str:
    """A function of the same signature that passes its arguments on."""
    count = len(function["sig"]["inputs"])
    arguments = ", ".join(f"a{number}" for number in range(count))
    constness = "const " if function["header"]["is_const"] else ""
    return f"{constness}fn {name}{spell.signature(function)} {{ {target}({arguments}) }}"


def fields(spell: Speller, owner: Json, path: str, shape: Any) -> Iterator[str]:
    """Takes a struct or a variant apart. Where a program could name all its fields, this does."""
    if shape in ("plain", "unit"):
        yield f"if let {path} = it {{}}"
        return
    if "tuple" in shape:
        ids, is_partial = shape["tuple"], None in shape["tuple"]
    else:
        [named] = shape.values()
        ids, is_partial = named["fields"], named["has_stripped_fields"]
    found = spell.crate.items(it for it in ids if it is not None)
    if found:
        parts = [f"{field['name']}: f{number}" for number, field in enumerate(found)]
        parts += [".."] if is_partial or not is_exhaustive(owner) else []
        kinds = [spell.type(field["inner"]["struct_field"]) for field in found]
        checks = "".join(f"let _: {kind} = *f{number};" for number, kind in enumerate(kinds))
        yield f"if let {path} {{ {', '.join(parts)} }} = it {{ {checks} }}"


def impls(spell: Speller, path: str, ids: list[int]) -> Iterator[str]:
    bounds = set()
    for block in (item["inner"]["impl"] for item in spell.crate.items(ids)):
        members = spell.crate.items(block["items"])
        if block["trait"] is None:
            for member in members:
                name, inner = member["name"], member["inner"]
                if "function" in inner:
                    yield call(spell, name, f"{path}::{name}", inner["function"])
                else:
                    kind = spell.type(inner["assoc_const"]["type"])
                    yield f"const {name}: {kind} = {path}::{name};"
        elif not (block["blanket_impl"] or block["is_negative"]):
            if spell.crate.origin(block["trait"]["id"])[-1] in UNSTABLE_TRAITS:
                continue
            types = [(it["name"], it["inner"].get("assoc_type")) for it in members]
            fixed = [f"{name} = {spell.type(it['type'])}" for name, it in types if it]
            names = [it["name"] for it in block["generics"]["params"]]
            if any(name[0] != "'" for name in names):
                raise NotImplementedError(f"{path} has a generic impl")
            each = f"for<{', '.join(names)}> " if names else ""
            bound = f"{each}{spell.type(block['for'])}: {spell.path(block['trait'], fixed)}"
            bounds.add(bound.replace("'_", "'static"))
    yield f"fn _traits() where {', '.join(sorted(bounds))} {{}}"


def implementations(spell: Speller, path: str, trait: Json) -> Iterator[str]:
    """One type implements all that it may, and one only what it must."""
    methods = [(it["name"], it["inner"]["function"]) for it in spell.crate.items(trait["items"])]
    required = [(name, method) for name, method in methods if not method["has_body"]]
    for name, chosen in [("Most", methods), ("Least", required)]:
        bodies = (f"fn {it}{spell.signature(of, True)} {{ loop {{}} }}" for it, of in chosen)
        yield f"struct {name}; impl {path} for {name} {{ {' '.join(bodies)} }}"
    if supertraits := spell.bounds(trait["bounds"]):
        yield f"fn _supertraits(it: impl {path}) -> impl {supertraits} {{ it }}"
    if trait["is_dyn_compatible"]:
        yield f"fn _object(_: &dyn {path}) {{}}"


def uses(spell: Speller, path: str, item: Json) -> Iterator[str]:
    [(kind, inner)] = item["inner"].items()
    if kind == "function":
        yield call(spell, "call", path, inner)
    elif kind == "constant":
        yield f"const VALUE: {spell.type(inner['type'])} = {path};"
    elif kind == "type_alias":
        names = [it["name"] for it in inner["generics"]["params"] if not has_default(it)]
        defaults = [it for it in inner["generics"]["params"] if has_default(it)]
        for given in dict.fromkeys([0, len(defaults)]):
            listed = ", ".join(names + [it["name"] for it in defaults[:given]])
            spell.known |= {it["name"]: it["name"] for it in defaults[:given]}
            spell.known |= {it["name"]: spell.type(has_default(it)) for it in defaults[given:]}
            meaning = spell.type(inner["type"])
            yield f"fn given_{given}<{listed}>(it: {path}<{listed}>) -> {meaning} {{ it }}"
    elif kind == "trait":
        yield from implementations(spell, path, inner)
    elif kind == "struct":
        if parts := "".join(fields(spell, item, path, inner["kind"])):
            yield f"fn _fields(it: &{path}) {{ {parts} }}"
        yield from impls(spell, path, inner["impls"])
    elif kind == "enum":
        variants = [(f"{path}::{it['name']}", it) for it in spell.crate.items(inner["variants"])]
        arms = [f"{name} {{ .. }} => {{}}" for name, _ in variants]
        arms += [] if is_exhaustive(item) else ["_ => {}"]
        shapes = (fields(spell, it, name, it["inner"]["variant"]["kind"]) for name, it in variants)
        parts = "".join(part for shape in shapes for part in shape)
        yield f"fn _variants(it: &{path}) {{ match it {{ {' '.join(arms)} }} {parts} }}"
        yield from impls(spell, path, inner["impls"])
    else:
        raise NotImplementedError(f"{path} is a {kind}")


def has_default(parameter: Json) -> Any:
    return parameter["kind"].get("type", {}).get("default")


def main(folder: Path) -> None:
    crates = {path.stem: Crate(json.loads(path.read_text())) for path in folder.glob("*.json")}
    found = [
        it
        for name in PUBLIC_CRATES
        for it in exports(crates, crates[name], crates[name].root, name)
    ]
    public = {crate.origin(item["id"]): path for path, crate, item in found}
    print(HEAD)
    for path, crate, item in sorted(found, key=lambda export: export[0]):
        spell = Speller(crate, public, {"Self": path})
        print(f"mod {path.replace('::', '_')} {{", *uses(spell, path, item), "}\n", sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
