"""``alpha="calibrate"``: the temperature at which the posterior is as wide as its mean is variable."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from scipy.special import ndtri

from skmarkov._typing import Array, Draws
from skmarkov.inference.target import Target, modes_of

_STEP = 0.05  # for differences, in posterior standard deviations
_MAX_NUMBERS = 10_000_000  # influences kept in memory
_MIN_BATCHES = 24
_FALSE_ALARM = 0.2  # how often chance alone may be taken for serial correlation


class Steps(Protocol):
    """The steps of the training data. A call yields the log densities (n, m) of the first `n_steps`, in blocks."""

    def __len__(self) -> int: ...

    def __call__(self, draws: Draws, n_steps: int) -> Iterator[Array]: ...


def calibrated_alpha(target: Target, steps: Steps) -> float:
    """Return the least ratio of posterior to sandwich variance, over all entries; at most 1. `target` has alpha = 1."""
    if not target.space.size or len(steps) < 2:
        return 1.0
    influences = _influences(target, steps)
    ratios = long_run_variance(influences) * len(steps) / len(influences)
    return float(1 / max(ratios.max(initial=1.0), 1.0))


def _influences(target: Target, steps: Steps) -> Array:
    """Return how far each step moves each entry of the parameters, in posterior standard deviations: (n, entries)."""
    mode = modes_of(target)[0]
    draws = target.space.constrain(mode.point + _STEP * np.vstack([mode.root.T, -mode.root.T]))
    slopes = np.subtract(*np.split(np.hstack([values.reshape(len(values), -1) for values in draws.values()]), 2))
    lengths = np.linalg.norm(slopes, axis=0)
    directions = slopes[:, lengths > 0] / lengths[lengths > 0] / (2 * _STEP)
    parts = []
    for logs in steps(draws, _MAX_NUMBERS // max(directions.shape[1], 1)):
        possible = logs[np.isfinite(logs).all(1)]
        parts.append(np.subtract(*np.hsplit(possible, 2)) @ directions)
    return np.vstack(parts)


def long_run_variance(series: Array) -> Array:
    """Estimate the variance of the sum of each column of `series` (n, k), allowing for serial correlation.

    Steps are summed in batches of 1, 2, 4, and so on. The estimate is the batches' squares plus twice the products of
    neighbours, at twice the longest length whose neighbours are clearly correlated; or the plain squares if none is.
    """
    batches = series - series.mean(0)
    estimate, was_correlated = (batches**2).sum(0), False
    n_lengths = max(int(np.log2(len(series) / _MIN_BATCHES)) + 1, 1)
    threshold = -ndtri(_FALSE_ALARM / n_lengths / max(series.shape[1], 1))
    for _ in range(n_lengths):
        products = batches[1:] * batches[:-1]
        is_correlated = bool(np.any(products.sum(0) > threshold * np.linalg.norm(products, axis=0)))
        if is_correlated or was_correlated:
            estimate = (batches**2).sum(0) + 2 * products.sum(0)
        batches, was_correlated = np.add.reduceat(batches, np.arange(0, len(batches), 2)), is_correlated
    return estimate
