"""Spells the types and signatures of rustdoc's JSON as Rust that another crate can compile."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
Origin = tuple[str, ...]


class Crate:
    def __init__(self, document: Json) -> None:
        self.index: dict[str, Json] = document["index"]
        self.paths: dict[str, Json] = document["paths"]
        self.root = self.index[str(document["root"])]

    def items(self, ids: Iterable[int]) -> list[Json]:
        return [self.index[str(it)] for it in ids]

    def origin(self, item: int) -> Origin:
        """Where an item is defined, private modules included."""
        return tuple(self.paths[str(item)]["path"])

    def find(self, origin: Origin) -> Json:
        return next(
            self.index[key] for key, it in self.paths.items() if tuple(it["path"]) == origin
        )


@dataclass
class Speller:
    crate: Crate
    public: dict[Origin, str]
    """The public path of each of our items."""
    known: dict[str, str]
    """What `Self` and other generic names stand for."""

    def name(self, item: int) -> str:
        origin = self.crate.origin(item)
        if origin in self.public:
            return self.public[origin]
        if origin[0].startswith("shardstore"):
            return "_"  # A program can reach this type, but cannot name it.
        # The standard library exports from its top modules, and other crates from their roots.
        if origin[0] in ("std", "core", "alloc"):
            return f"std::{origin[1]}::{origin[-1]}"
        return f"{origin[0].removesuffix('_core')}::{origin[-1]}"

    def path(self, path: Json, more: Iterable[str] = ()) -> str:
        name, given = self.name(path["id"]), path["args"] or {}
        if call := given.get("parenthesized"):
            return f"{name}({', '.join(map(self.type, call['inputs']))}){self.result(call)}"
        listed = given.get("angle_bracketed", {"args": [], "constraints": []})
        parts = [it.get("lifetime") or self.type(it["type"]) for it in listed["args"]]
        for it in listed["constraints"]:
            parts.append(f"{it['name']} = {self.type(it['binding']['equality']['type'])}")
        parts += more
        return f"{name}<{', '.join(parts)}>" if parts else name

    def bounds(self, bounds: list[Json]) -> str:
        def one(bound: Json) -> str:
            if "outlives" in bound:
                return str(bound["outlives"])
            maybe = "?" if bound["trait_bound"]["modifier"] == "maybe" else ""
            return maybe + self.path(bound["trait_bound"]["trait"])

        return " + ".join(map(one, bounds))

    def type(self, of: Json) -> str:
        [(kind, it)] = of.items()
        match kind:
            case "primitive":
                return str(it)
            case "generic":
                return self.known.get(it, str(it))
            case "resolved_path":
                return self.path(it)
            case "tuple":
                return f"({''.join(self.type(part) + ', ' for part in it)})"
            case "slice":
                return f"[{self.type(it)}]"
            case "array":
                return f"[{self.type(it['type'])}; {it['len']}]"
            case "impl_trait":
                return f"impl {self.bounds(it)}"
            case "dyn_trait":
                parts = [self.path(trait["trait"]) for trait in it["traits"]]
                return f"dyn {' + '.join(parts + [it['lifetime']] * bool(it['lifetime']))}"
            case "borrowed_ref":
                target = self.type(it["type"])
                target = f"({target})" if " + " in target else target
                return f"&{it['lifetime'] or ''} {'mut ' * it['is_mutable']}{target}"
        raise NotImplementedError(f"a type of the kind {kind}")

    def result(self, call: Json) -> str:
        return f" -> {self.type(call['output'])}" if call["output"] else ""

    def signature(self, function: Json, is_method: bool = False) -> str:
        """What follows a function's name. Unless `is_method`, `self` becomes a plain argument."""
        generics, clauses = [], []
        for it in function["generics"]["params"]:
            kind = it["kind"].get("type", {"bounds": [], "is_synthetic": False})
            if not kind["is_synthetic"]:
                generics.append(it["name"])
                clauses += [f"{it['name']}: {self.bounds(kind['bounds'])}"] * bool(kind["bounds"])
        for it in (it["bound_predicate"] for it in function["generics"]["where_predicates"]):
            clauses.append(f"{self.type(it['type'])}: {self.bounds(it['bounds'])}")

        inputs, result = [], self.result(function["sig"])
        for number, (name, kind) in enumerate(function["sig"]["inputs"]):
            spelled = self.type(kind)
            if name == "self" and is_method:
                inputs.append(f"self: {spelled.replace(self.known['Self'], 'Self')}")
                continue
            # A result that names no lifetime borrows from `self`, and from no other argument.
            borrowed = result.replace("& ", "&'this ").replace("'_", "'this")
            if name == "self" and spelled.startswith("& ") and borrowed != result:
                generics.insert(0, "'this")
                spelled, result = spelled.replace("& ", "&'this ", 1), borrowed
            inputs.append(f"a{number}: {spelled}")
        where = f" where {', '.join(clauses)}" if clauses else ""
        return f"<{', '.join(generics)}>({', '.join(inputs)}){result}{where}"
