"""The second moments of lagged rows: all that a Gaussian autoregression needs of its data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skmarkov._compiled import reordering
from skmarkov._typing import Array
from skmarkov.models.runs import Runs, blocks

_LONG = 2048  # a stretch of this many steps is summed in place; shorter ones are gathered
_BLOCK = 1 << 16
_ROUNDING = 1e-14  # the relative error that a Gram matrix may have


@dataclass(frozen=True, eq=False)
class Moments:
    """Gram matrices of standardised rows.

    Attributes
    ----------
    steps : ndarray of shape (1 + (order + 1) * n_columns,) * 2
        Of the rows (1, window), where a window is a context, oldest first, and then the value that followed it.
    starts : ndarray of shape (1 + order * n_columns,) * 2
        Of the rows (1, context) for the contexts that are scored under the stationary law.
    origins : ndarray of shape (1 + n_columns,) * 2
        Of the rows (1, value) for the values from which the runs set out.
    """

    steps: Array
    starts: Array
    origins: Array

    @classmethod
    def of(cls, runs: Runs, centre: Array, spread: Array, order: int, depth: int, with_starts: bool) -> "Moments":
        """Measure the steps of this `depth`."""
        steps = window_gram(runs.values, *runs.spans(depth), order, lambda values: (values - centre) * (1 / spread))
        openings = runs.openings(order) if with_starts and order else np.empty((0, order, len(centre)))
        return cls(steps, _gram((openings - centre) / spread), _gram((runs.origins(depth)[:, None] - centre) / spread))

    @property
    def n_steps(self) -> int:
        return round(self.steps[0, 0])

    @property
    def n_starts(self) -> int:
        return round(self.starts[0, 0])

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.steps + other.steps, self.starts + other.starts, self.origins + other.origins)

    @cached_property
    def root(self) -> Array:
        """A matrix R with ``R.T @ R == steps``. Sums of squares taken through it are smooth and never negative."""
        return gram_root(self.steps)

    @cached_property
    def start_root(self) -> Array:
        """The same for `starts`."""
        return gram_root(self.starts)

    @property
    def rounding(self) -> float:
        """A sum of squared residuals below this cannot be told from zero."""
        return _ROUNDING * max(np.diag(self.steps).max(), 1.0)


def window_gram(
    values: Array, starts: Array, stops: Array, order: int, standardise: Callable[[Array], Array] = np.asarray
) -> Array:
    """Return the Gram matrix of the rows (1, window), for the windows that end in ``starts[i]:stops[i]``."""
    is_long = stops - starts >= _LONG
    gram = np.zeros((1 + (order + 1) * values.shape[1],) * 2)
    for start, stop in zip(starts[is_long], stops[is_long], strict=True):
        for first in range(start, stop, _BLOCK):
            gram += _sliding_gram(standardise(values[first - order : min(first + _BLOCK, stop)]), order)
    for rows in blocks(Runs.rows(starts[~is_long], stops[~is_long]), len(gram)):
        gram += _gram(standardise(values[rows[:, None] + np.arange(-order, 1)]))
    return gram


def gram_root(gram: Array) -> Array:
    """Return a square R with ``R.T @ R == gram``, which may be singular."""
    scales = np.sqrt(np.diag(gram)) + 1e-150
    sizes, axes = np.linalg.eigh(gram / scales / scales[:, None])
    return np.sqrt(np.maximum(sizes, 0))[:, None] * axes.T * scales


def triangle(rows: Array) -> Array:
    """Return an upper triangular R with the Gram matrix of `rows`; its lower right blocks hold residuals."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def with_ones(windows: Array) -> Array:
    """Flatten windows (n, length, n_columns) to rows (n, 1 + length * n_columns) that begin with 1."""
    rows = np.ones((len(windows), 1 + windows.shape[1] * windows.shape[2]))
    rows[:, 1:] = windows.reshape(len(windows), rows.shape[1] - 1)
    return rows


def _gram(windows: Array) -> Array:
    rows = with_ones(windows)
    return rows.T @ rows


def _sliding_gram(values: Array, order: int) -> Array:
    """Return `_gram` of all the windows of `values`, from one product for each lag."""
    n_steps, side = len(values) - order, values.shape[1]
    first = values[:n_steps]
    if side == 1:  # far faster than products of matrices with one column
        products = _lag_products(np.ascontiguousarray(values[:, 0]), order)[None]
    else:
        products = np.hstack([first.T @ values[lag : lag + n_steps] for lag in range(order + 1)])
    gram = np.zeros((1 + products.shape[1],) * 2)
    gram[0, 0], total = n_steps, np.ones(n_steps) @ first
    for shift in range(order + 1):  # moving the windows on by one drops a product at the head and adds one at the tail
        at = 1 + shift * side
        gram[0, at : at + side], gram[at : at + side, at:] = total, products
        if shift < order:
            head, tail = values[shift:order], values[n_steps + shift :]
            products = products[:, :-side] + np.outer(tail[0], tail) - np.outer(head[0], head)
            total = total + tail[0] - head[0]
    return np.triu(gram) + np.triu(gram, 1).T


@reordering
def _lag_products(values: Array, order: int) -> Array:
    products = np.zeros(order + 1)
    for start in range(0, len(values) - order, _LONG):
        for lag in range(order + 1):
            total = 0.0
            for t in range(start, min(start + _LONG, len(values) - order)):
                total += values[np.uint64(t)] * values[np.uint64(t + lag)]
            products[lag] += total
    return products
