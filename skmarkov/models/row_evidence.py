"""E-values against a candidate transition matrix, by mixtures that are centred on the candidate.

The logarithm of each is at least a sum over cells, and so a confidence set can be searched one cell at a time. See the
page on the forecast bound.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln, logsumexp

from skmarkov._typing import Array

_FEW_LABELS = 4  # up to here, the one dimension that a Dirichlet law saves in each row outweighs heavy tails
_WIDENINGS = np.array([1.0, 32.0])
_SHARES = np.array([0.9, 0.1])
_ATOMS = 0.0, 0.3, 0.85  # for dense, sparse and very sparse rows
_ATOM_DECAY = 0.07
_LEVEL_SCALE = 12  # the code for the top level is nearly flat up to this many doublings


class Rows(NamedTuple):
    """The `row` and `counts` (n_cells,) of the cells that were seen, and each row's `total` and `n_empty` cells."""

    row: Array
    counts: Array
    total: Array
    n_empty: Array
    n_labels: int

    @property
    def frequency(self) -> Array:
        """Each seen cell's share of its row."""
        return self.counts / self.total[self.row]


class Cost(NamedTuple):
    """What cells add to a log e-value: a part that is `convex` along their grid, and one that is `rising`."""

    convex: Array
    rising: Array | float = 0.0


class DirichletMixture:
    """Each row is drawn from a Dirichlet law about the candidate's."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.strength, self.price = _strengths(rows.total, ratio=2 + 40 / len(rows.counts))
        mass = self.strength + 1
        # Probabilities sum to 1, so any multiple of their sum may be added. This one puts each minimum near the data.
        self.slope = rows.total - self.strength * (digamma(mass + rows.total) - digamma(mass))
        self.constant = float(np.sum(gammaln(mass) - gammaln(mass + rows.total) - self.slope))

    def seen(self, log_p: Array) -> Cost:
        """Return the cost of the seen cells at log probabilities (n_cells, n_points)."""
        row, count = self.rows.row[:, None], self.rows.counts[:, None]
        p = np.exp(log_p)
        shape = self.strength[row] * p + 1 / self.rows.n_labels
        return Cost(gammaln(shape + count) - gammaln(shape) - count * log_p + self.slope[row] * p)

    def empty(self, mass: Array) -> Array:
        """Return the least cost of each row's empty cells, if they hold this `mass` (n_rows, n_points) between them."""
        return self.slope[:, None] * mass


class RateMixture:
    """Each cell has its own rate: 0 with a chance of at most `atom`, or else from a narrow or a wide Gamma law."""

    constant = 0.0

    def __init__(self, rows: Rows, atom: float) -> None:
        self.rows = rows
        self.atom = atom
        self.strength, self.price = _strengths(rows.total, ratio=0.7 + 6 / len(rows.counts))

    def _gammas(self, row: Array, count: Array | float, p: Array) -> Array:
        """Return the log of the mean of ``rate ** count * exp(-total * (rate - p))`` under the Gamma laws."""
        total = self.rows.total[row]
        precision = self.strength[row] / _WIDENINGS[:, None, None]
        shape = precision * p + 1 / self.rows.n_labels
        moments = gammaln(shape + count) - gammaln(shape) - count * np.log(precision + total)
        logs = moments - shape * np.log1p(total / precision) + np.log(_SHARES)[:, None, None]
        return np.logaddexp(*logs) + total * p

    def seen(self, log_p: Array) -> Cost:
        """Return the cost of the seen cells at log probabilities (n_cells, n_points)."""
        row, count = self.rows.row[:, None], self.rows.counts[:, None]
        p = np.exp(log_p)
        atom = self.atom * np.exp(-_ATOM_DECAY * self.strength[row] * p)
        return Cost(self._gammas(row, count, p) - count * log_p, np.log1p(-atom))

    def empty(self, mass: Array) -> Array:
        """Return the least cost of each row's empty cells, if they hold this `mass` (n_rows, n_points) between them."""
        row = np.arange(len(mass))[:, None]
        p = mass / np.maximum(self.rows.n_empty[row], 1)  # the cost is convex, so it is least when they share equally
        at_zero = (self.rows.total[row] - _ATOM_DECAY * self.strength[row]) * p
        shares = np.array([self.atom, 1 - self.atom])[:, None, None]
        return self.rows.n_empty[row] * logsumexp([at_zero, self._gammas(row, 0.0, p)], axis=0, b=shares)


Mixture = DirichletMixture | RateMixture


def mixtures(rows: Rows) -> list[Mixture]:
    """Return the mixtures to try, which depend on the number of labels alone."""
    if rows.n_labels <= _FEW_LABELS:
        return [DirichletMixture(rows)]
    return [RateMixture(rows, atom) for atom in _ATOMS]


def _strengths(totals: Array, ratio: float) -> tuple[Array, float]:
    """Return each row's strength, ``2 ** top / 4 ** drop`` near its total over `ratio`, and their price."""
    levels = np.log2(totals / ratio)
    top = max(round(levels[levels > levels.max() - 2].mean()), 0)
    drops = np.maximum(np.floor((top - levels) / 2 + 0.3), 0)  # rounded down more than up, as a drop has its price
    top_price = np.log((top + _LEVEL_SCALE) * (top + _LEVEL_SCALE + 1) / _LEVEL_SCALE)
    return 2.0**top / 4**drops, float(top_price - betaln(len(totals) + 1, drops.sum() + 1))
