"""The greatest one-step risk of a categorical chain over a confidence set for the true transition matrix.

Every step rounds upwards: functions on a grid are replaced by piecewise linear bounds, and constraints by Lagrange
multipliers, of which any is valid. See the page on the forecast bound.
"""

from typing import Any, NamedTuple

import numpy as np

from skmarkov._typing import Array
from skmarkov.models.row_evidence import Mixture, Rows, mixtures
from skmarkov.models.row_moments import RowMoments, dirichlet_moments, drawn_moments
from skmarkov.models.words import Counts

MAX_CELLS = 20_000
_HALF_GRID = np.linspace(0, 1, 129)  # each side of a cell's frequency has 64 pieces, with their midpoints
_N_BUDGETS = 256
_FINEST_BUDGET = 0.2  # in nats; below it the budgets of a row are evenly spaced, and above it geometrically
_N_MULTIPLIERS = 32
_GREATEST_MULTIPLIER = 32.0


class Grid(NamedTuple):
    """Candidates: `log_p` (n_cells, n_points) for the seen cells, and the `mass` (n_rows, n_points) of the empty ones.

    Every second point is midway between its neighbours.
    """

    log_p: Array
    mass: Array


def rows_risk(posterior: Any, statistics: Counts, order: float, surprise: float, floor: float) -> float:
    """Bound the total one-step risk of a categorical chain, with probability ``1 - exp(-surprise)``.

    The bound is infinite if more than `MAX_CELLS` different moves were seen.
    """
    steps, n_labels = statistics.steps, len(statistics.labels)
    if len(steps.keys) > MAX_CELLS:
        return np.inf
    row = np.unique(steps.keys // n_labels, return_inverse=True)[1]
    rows = Rows(row, steps.counts, np.bincount(row, steps.counts), n_labels - np.bincount(row), n_labels)
    if posterior.law is None:
        return worst_risk(rows, drawn_moments(posterior, statistics, rows, order), order, surprise)
    return worst_risk(rows, dirichlet_moments(posterior.law, statistics, rows, order), order, surprise)


def worst_risk(rows: Rows, moments: RowMoments, order: float, surprise: float) -> float:
    """Return the least, over the mixtures, of the greatest risk among the candidates that the mixture leaves."""
    grid = _grid(rows, depth=100 + surprise + 10 * len(rows.counts))
    risks = _RowRisks(rows, moments, order, grid)
    options = mixtures(rows)
    return min(risks.worst(*_confidence_set(each, grid, surprise + np.log(len(options)))) for each in options)


def _grid(rows: Rows, depth: float) -> Grid:
    """Run from `depth` standard errors below each cell's frequency up to 1, in steps that grow with the distance."""
    root_count = np.sqrt(rows.counts)[:, None]
    root_total = np.sqrt(rows.total)[:, None]
    nodes = _HALF_GRID[::2]
    below = -_stretched(nodes[:0:-1], depth) / root_count
    above = 2 * np.log1p(_stretched(nodes, 2 * (root_total[rows.row] - root_count)) / (2 * root_count))
    log_p = np.c_[below, above] + np.log(rows.frequency)[:, None]
    mass = (_stretched(_HALF_GRID, 2 * root_total) / (2 * root_total)) ** 2 * (rows.n_empty[:, None] > 0)
    return Grid(_with_midpoints(log_p), _with_midpoints(mass))


def _stretched(shares: Array, reach: Array | float) -> Array:
    return np.sinh(shares * np.arcsinh(reach))


def _with_midpoints(nodes: Array) -> Array:
    doubled = nodes.repeat(2, axis=1)
    return (doubled[:, 1:] + doubled[:, :-1]) / 2


def _minorant(convex: Array) -> Array:
    """Return values at the nodes whose linear interpolation lies below a convex function, given with midpoints.

    On a piece, a convex function sags below its chord by at most twice as much as it does at the midpoint.
    """
    nodes = convex[:, ::2]
    sags = np.pad(nodes[:, 1:] + nodes[:, :-1] - 2 * convex[:, 1::2], ((0, 0), (1, 1)))
    return nodes - np.maximum(sags[:, 1:], sags[:, :-1])


def _earlier(nodes: Array) -> Array:
    return np.c_[nodes[:, :1], nodes[:, :-1]]


def _confidence_set(mixture: Mixture, grid: Grid, surprise: float) -> tuple[Array, float]:
    """Return what each node costs above its cell's least, seen cells first, and the budget that all cells share."""
    convex, rising = mixture.seen(grid.log_p)
    seen = _minorant(convex) + _earlier(np.broadcast_to(rising, convex.shape)[:, ::2])
    costs = np.r_[seen, _minorant(mixture.empty(grid.mass))]
    least = costs.min(1, keepdims=True)
    return costs - least, surprise + mixture.price - mixture.constant - float(least.sum())


class _RowRisks:
    """Two upper bounds on the risk of each row, as sums over its cells that are linear between the nodes of a grid.

    With B the affinity between a drawn row and the candidate, `hellinger` is the mean of 1 - B, which is near that of
    -log B in a row with many steps. `logarithmic` is the mean of Jensen's bound on -log B, which any row can use.
    """

    def __init__(self, rows: Rows, moments: RowMoments, order: float, grid: Grid) -> None:
        self.order = order
        self.n_seen = len(rows.counts)
        self.row = np.r_[rows.row, np.arange(len(rows.total))]
        self.steps = rows.total[:, None] / (1 - order)

        frequency = rows.frequency
        log_p, mass = grid.log_p[:, ::2], grid.mass[:, ::2]
        # These sum to 1 - order along a row, and serve only to level each cell's term at the data.
        levelling = (1 - order) * np.r_[np.exp(log_p), mass]
        seen_overlap = _minorant(moments.power[:, None] * np.exp((1 - order) * grid.log_p))
        empty_overlap = moments.least_power[:, None] * mass ** (1 - order)
        self.hellinger = levelling - np.r_[seen_overlap, empty_overlap - order]
        log_ratios = (np.log(frequency) - order * moments.log)[:, None] - (1 - order) * log_p
        self.logarithmic = levelling + np.r_[frequency[:, None] * log_ratios, np.full_like(mass, order - 1)]
        self.variance = order**2 * moments.variance[:, None]

    def worst(self, costs: Array, budget: float) -> float:
        """Bound the total risk over the candidates whose `costs` sum to at most `budget`."""
        is_cheap = costs <= budget
        if is_cheap[: self.n_seen, 0].any():  # the set reaches below the grid
            return np.inf
        is_near = is_cheap | _earlier(is_cheap) | _earlier(is_cheap[:, ::-1])[:, ::-1]
        costs = np.where(is_near, costs, np.inf)
        budgets = _FINEST_BUDGET * _stretched(np.linspace(0, 1, _N_BUDGETS), budget / _FINEST_BUDGET)
        multipliers = np.geomspace(self.order / 4, _GREATEST_MULTIPLIER, _N_MULTIPLIERS)

        hellinger = self._greatest(self.hellinger, costs, budgets, multipliers)
        logarithmic = self._greatest(self.logarithmic, costs, budgets, multipliers)
        risks = self.steps * np.minimum(logarithmic, hellinger + (logarithmic**2 + self.variance) / 2)
        # A row that spends between two budgets has at most the risk of the greater, at the cost of the lesser.
        return min(float(rate * budget + (risks[:, 1:] - rate * budgets[:-1]).max(1).sum()) for rate in multipliers)

    def _greatest(self, terms: Array, costs: Array, budgets: Array, multipliers: Array) -> Array:
        """Bound each row's sum of `terms`, if its cells may spend each of the `budgets`: (n_rows, n_budgets)."""
        nats = terms * self.steps[self.row]
        bounds = np.full((len(self.steps), len(budgets)), np.inf)
        for rate in multipliers:
            dual = np.bincount(self.row, (nats - rate * costs).max(1))
            np.minimum(bounds, dual[:, None] + rate * budgets, out=bounds)
        return bounds / self.steps
