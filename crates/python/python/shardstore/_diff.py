"""The result of `Store.diff`. The fields are those of `shardstore diff --json`."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class KeyChange:
    """A key of a JSON file. The keys of nested objects are joined by dots."""

    key: str
    change: Literal["added", "removed", "modified"]
    old: Any
    new: Any


@dataclass(frozen=True)
class FileChange:
    """A file that differs. For a small JSON file, `keys` lists the keys that differ."""

    path: str
    change: Literal["added", "removed", "modified"]
    in_weight_set: bool
    keys: list[KeyChange] | None


@dataclass(frozen=True)
class TensorForm:
    """A tensor on one side."""

    dtype: str
    shape: list[int]
    bytes: int


@dataclass(frozen=True)
class TensorChange:
    """A tensor that differs. `from_` is its old name, if it had another.

    The measurements, such as `changed_elements` and `relative_l2`, need `values=True`. Each is
    `None` if it is undefined.
    """

    name: str
    set: str
    change: Literal[
        "added",
        "removed",
        "renamed",
        "modified",
        "cast",
        "reshaped",
        "rearranged",
        "quantised",
        "dequantised",
    ]
    from_: str | None
    training_state: bool
    old: TensorForm | None
    new: TensorForm | None
    changed_elements: int | None
    compared_elements: int | None
    max_abs: float | None
    relative_l2: float | None
    cosine: float | None
    new_nan: int | None
    new_inf: int | None
    exact_cast: bool | None
    changed_rows: list[list[int]] | None
    layout: Literal["transposed", "permuted", "split", "joined", "reshaped"] | None = None
    sources: list[str] = field(default_factory=list)
    """The old tensors that were joined to make it."""
    scales: list[str] = field(default_factory=list)
    """The tensors of scales that count as part of it."""
    in_part: bool = False
    """Whether some of a removed tensor is found in another."""
    within_rounding: bool | None = None


@dataclass(frozen=True)
class Diff:
    """How the new side differs from the old.

    `same_weights` disregards sharding, file format and training state. `unread_weights` lists
    changed files that may hold weights in a form that cannot be read. With `expect_only`,
    `unexpected` names the changes that it does not allow.
    """

    identical: bool
    same_weights: bool
    files: list[FileChange]
    unread_weights: list[str]
    tensors: list[TensorChange]
    unchanged_tensors: int
    unexpected: list[str] | None
