"""Compares the output that a page shows with what a command printed."""

import re

ELLIPSIS = "..."

# These differ between runs or processors, or move with every improvement to a codec.
MASKS = {
    "ID": r"\b([0-9a-f]{2}/)?[0-9a-f]{12,}\b",
    "TIME": r"\d{4}-\d\d-\d\d[ T][\d:.]+Z?",
    "SIZE": r'\b[\d.,]+ [kMG]?B\b|(?<=_bytes": )\d+',
    "FIGURE": r"(< ?)?\b[\d.]+ %|\b\d+(\.\d+)?e-?\d+|(?<![\w.])\d+\.\d+(?![\w.])",
    "COUNT": r"\b[1-9]\d* (pack|record|chunk|object)s?\b",
    "SHADE": r"[▁-█]+",
}


def masked(line: str) -> str:
    for name, pattern in MASKS.items():
        line = re.sub(pattern, name, line)
    return " ".join(line.split())


def as_shown(shown: list[str], printed: list[str]) -> list[str] | None:
    """Gives the printed lines, with the page's `...` in place of those that it leaves out.

    The result is `None` if the page shows something else.
    """
    if not shown:
        return None if printed else []
    if shown[0] == ELLIPSIS:
        tails = (as_shown(shown[1:], printed[skipped:]) for skipped in range(len(printed) + 1))
        return next(([ELLIPSIS, *tail] for tail in tails if tail is not None), None)
    if not printed or masked(shown[0]) != masked(printed[0]):
        return None
    tail = as_shown(shown[1:], printed[1:])
    return None if tail is None else [printed[0], *tail]
