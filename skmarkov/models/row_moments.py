"""The posterior moments of a transition matrix on which the bound on its forecasts rests."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import poch, polygamma

from skmarkov._typing import Array
from skmarkov.models.contexts import Cells
from skmarkov.models.row_evidence import Rows
from skmarkov.models.suprema import allowance
from skmarkov.models.words import Counts

_MAX_TABLE = 1_000_000  # entries of the visited rows, past which their empty cells count as 0


class RowMoments(NamedTuple):
    """Moments of the rows that were visited, for a Rényi order.

    Attributes
    ----------
    power, log : ndarray of shape (n_cells,)
        At most the mean of each seen cell to the power of the order, and the mean of its logarithm.
    least_power : ndarray of shape (n_rows,)
        At most the mean power of any empty cell of the row.
    variance : ndarray of shape (n_rows,)
        Of the mean logarithm of the row's cells, under their observed frequencies.
    """

    power: Array
    log: Array
    least_power: Array
    variance: Array


def dirichlet_moments(law: Any, statistics: Counts, rows: Rows, order: float) -> RowMoments:
    """Return them in closed form, for `DirichletRows`."""
    seen = law.at(statistics)
    own, total = _shares(seen)
    weights = rows.frequency * (seen.own > 0)
    shared = np.bincount(rows.row, weights)[rows.row] * polygamma(1, total)
    variance = np.bincount(rows.row, weights * (weights * polygamma(1, own) - shared))
    least_power = _least_power(law, statistics.steps.keys, order)
    return RowMoments(_mean_power(seen, order), seen.mean_log(), least_power, variance)


def drawn_moments(posterior: Any, statistics: Counts, rows: Rows, order: float) -> RowMoments:
    """Return them by quadrature, with an allowance for its error in each cell."""
    draws, weights = posterior.quadrature()
    positions = posterior.prior["transition"].rows.locate(statistics)[0]
    seen = draws["transition"].reshape(len(weights), -1)[:, positions]
    power, log = (weights @ values - allowance(values, weights) for values in (seen**order, np.log(seen)))
    by_row = np.add.reduceat(np.log(seen) * rows.frequency, np.unique(rows.row, return_index=True)[1], axis=1)
    squares = (by_row - weights @ by_row) ** 2
    variance = weights @ squares + allowance(squares, weights)
    return RowMoments(np.maximum(power, 0), log, np.zeros(len(variance)), variance)


def _least_power(law: Any, seen: Array, order: float) -> Array:
    n_labels = len(law.rows.labels)
    contexts = np.unique(seen // n_labels)
    if len(contexts) * n_labels > _MAX_TABLE:
        return np.zeros(len(contexts))
    words = contexts[:, None] * n_labels + np.arange(n_labels)
    powers = _mean_power(law.rows.cells(law.weights, words.ravel()), order).reshape(words.shape)
    return powers.min(1, where=~np.isin(words, seen), initial=1.0)


def _mean_power(cells: Cells, order: float) -> Array:
    own, total = _shares(cells)
    return cells.factor**order * poch(own, order) / poch(total, order)


def _shares(cells: Cells) -> tuple[Array, Array]:
    """Return each cell's concentration and its row's, or 1 and 1 for a known cell, whose share is whole."""
    return np.where(cells.own > 0, cells.own, 1.0), np.where(cells.own > 0, cells.total, 1.0)
