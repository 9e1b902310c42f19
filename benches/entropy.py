"""How many bits a weight and its two Adam moments take on each of several predictions.

python -m benches.entropy CORPUS

The run of `adam_run` is made in CORPUS unless it is there. Each figure is for its last save.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from . import adam_run, corpus
from .table import Table

SAMPLE = 1 << 16
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
Array = np.ndarray


class Save(NamedTuple):
    """Evenly spaced rows of one matrix: the weight, `exp_avg` and `exp_avg_sq`."""

    w: Array
    m: Array
    v: Array
    step: int

    @property
    def root(self) -> Array:
        """What Adam divides by."""
        return np.asarray(np.sqrt(self.v / (1 - BETA2**self.step)) + EPSILON)


class Series(NamedTuple):
    now: Save
    last: Save
    earlier: Save

    @property
    def steps(self) -> int:
        return self.now.step - self.last.step


def load(run: Path, step: int) -> dict[str, tuple[int, Save]]:
    """Each matrix by name, with its number of elements."""
    import torch
    from transformers import AutoModelForMaskedLM

    folder = run / f"checkpoint-{step}"
    parameters = AutoModelForMaskedLM.from_pretrained(folder).named_parameters()
    states = torch.load(folder / "optimizer.pt", mmap=True)["state"]
    weights = [(name, it.detach()) for name, it in parameters if it.ndim == 2]
    moments = [it for _, it in sorted(states.items()) if it["exp_avg"].ndim == 2]
    saves = {}
    for (name, weight), state in zip(weights, moments, strict=True):
        stride = max(weight.numel() // SAMPLE, 1)
        w, m, v = (
            it[::stride].numpy().ravel().astype(np.float64)
            for it in (weight, state["exp_avg"], state["exp_avg_sq"])
        )
        saves[name] = weight.numel(), Save(w, m, v, step)
    return saves


def entropy(symbols: Array) -> float:
    shares = np.unique(symbols, return_counts=True)[1] / symbols.size
    return float(-(shares * np.log2(shares)).sum())


def bits(values: Array, prediction: Array, dtype: type = np.float32) -> float:
    """Follows the codecs: the cheaper of the values alone, and their difference from the
    prediction given its exponent. Leading bits are entropy-coded, and the rest are kept."""
    width = 8 * np.dtype(dtype).itemsize
    words, base = (
        it.astype(dtype).view(f"u{width // 8}").astype(int) for it in (values, prediction)
    )
    mantissa = width - 9
    alone = entropy(words >> (mantissa - 3)) + mantissa - 3
    # A change of sign is a difference of about half the range, so it gets buckets of its own.
    quarter = 1 << (width - 2)
    flipped, difference = np.divmod((words - base + quarter) % (4 * quarter), 2 * quarter)
    difference -= quarter
    kept = np.maximum(np.frexp(np.abs(difference))[1] - 3, 0)
    bucket = ((difference >> kept) + 16 + 32 * kept) * 2 + flipped
    exponent = base >> mantissa & 255
    context = np.clip(exponent - int(np.quantile(exponent, 0.999)) + 15, 0, 15)
    return min(alone, entropy(bucket * 16 + context) - entropy(context) + float(kept.mean()))


def fitted(target: Array, terms: list[Array], scale: Array | float = 1.0) -> Array:
    """The sum of multiples of `terms` that is nearest to `target`, in units of `scale`."""
    matrix, weights = np.stack(terms, axis=1), np.ones_like(target) / scale
    factors = np.zeros(len(terms))
    trust = np.ones_like(target)
    # Bits grow with the logarithm of an error, so large errors must not rule the fit.
    for _ in range(4):
        rows = weights * trust
        factors = np.linalg.lstsq(matrix * rows[:, None], target * rows, rcond=None)[0]
        errors = np.abs(target - matrix @ factors) * weights
        trust = 1 / np.sqrt(errors + np.median(errors) / 4 + 1e-30)
    return np.asarray(matrix @ factors)


def extrapolated(s: Series, dtype: type) -> float:
    now, last, earlier = (it.w.astype(dtype).astype(np.float64) for it in s)
    return bits(now, last + fitted(now - last, [last - earlier]), dtype)


def weight_from(s: Series, save: Save) -> float:
    change = fitted(s.now.w - s.last.w, [s.last.w, save.m / save.root])
    return bits(s.now.w, s.last.w + change)


def first_moment(s: Series, *more: Array) -> float:
    terms = [(s.now.w - s.last.w) * s.now.root, s.last.w * s.now.root, *more]
    return bits(s.now.m, fitted(s.now.m, terms, s.now.root))


def second_moment(s: Series, *terms: Array) -> float:
    decayed = s.last.v * BETA2**s.steps
    return bits(s.now.v, decayed + fitted(s.now.v - decayed, list(terms), s.now.v + 1e-30))


TODAY = "the last save"
PREDICTIONS: dict[str, dict[str, Callable[[Series], float]]] = {
    "Weight": {
        TODAY: lambda s: bits(s.now.w, s.last.w),
        "a line through two saves": lambda s: extrapolated(s, np.float32),
        "the last save and its moments": lambda s: weight_from(s, s.last),
        "the last save and the new moments": lambda s: weight_from(s, s.now),
    },
    "`exp_avg`": {
        TODAY: lambda s: bits(s.now.m, s.last.m),
        "the last save, decayed": lambda s: bits(s.now.m, s.last.m * BETA1**s.steps),
        "two saves": lambda s: bits(s.now.m, fitted(s.now.m, [s.last.m, s.earlier.m], s.now.root)),
        "the root of `exp_avg_sq`": lambda s: bits(s.now.m, s.now.root),
        "the weight's change and `exp_avg_sq`": first_moment,
        "those and the last save": lambda s: first_moment(s, s.last.m),
    },
    "`exp_avg_sq`": {
        TODAY: lambda s: bits(s.now.v, s.last.v),
        "the last save, decayed": lambda s: bits(s.now.v, s.last.v * BETA2**s.steps),
        "the last save, scaled to fit": lambda s: second_moment(s, s.last.v),
        "two saves": lambda s: second_moment(s, s.last.v, s.earlier.v),
        "the last save and both `exp_avg`": lambda s: second_moment(
            s, (s.now.m - s.last.m * BETA1**s.steps) ** 2
        ),
    },
    "Weight as BF16": {
        TODAY: lambda s: bits(s.now.w, s.last.w, bfloat16),
        "a line through two saves": lambda s: extrapolated(s, bfloat16),
    },
}


def measure(run: Path) -> Table:
    steps = {step for saves in adam_run.SAVES.values() for step in saves[-3:]}
    loaded = {step: load(run, step) for step in steps}
    table = Table(
        "Bits per element, by prediction",
        ["Tensor", "Predicted from", *(f"Every {it}" for it in adam_run.SAVES)],
        "All matrices, and in brackets those that are no embeddings.",
    )
    sizes = {name: size for name, (size, _) in loaded[max(steps)].items()}
    everything = np.array(list(sizes.values()))
    dense = everything * ["embeddings" not in name for name in sizes]
    for tensor, predictions in PREDICTIONS.items():
        for title, cost in predictions.items():
            cells = []
            for saves in adam_run.SAVES.values():
                series = (Series(*(loaded[it][name][1] for it in saves[:-4:-1])) for name in sizes)
                costs = [cost(it) for it in series]
                means = [np.average(costs, weights=it) for it in (everything, dense)]
                cells.append("{:.1f} ({:.1f})".format(*means))
            table.add(tensor, title, *cells)
    return table


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(measure(corpus.build(Path(sys.argv[1]), "adam", adam_run.train)))
