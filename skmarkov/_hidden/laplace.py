"""Laplace's approximation to a posterior with many parameters, in a few passes over the data.

With the hidden path averaged out at the mode, the expected log joint density is a sum of small terms, whose curvature
gives the mean-field factor of the parameters. That factor is too narrow, because it takes the path for known.
Louis's identity removes the excess: the curvature of log Z is that of the expected log joint density, less the
covariance of its gradient over the hidden paths.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from skmarkov._core.model import JointModel, summing
from skmarkov._core.observations import Observations
from skmarkov._typing import Array, Draws
from skmarkov.inference.separable import Stencil, Terms

_MAX_COUPLED = 200  # the stationary start ties all transitions into one term; past this many we leave that term out
_MAX_ROUNDS = 16
_LEAST_ROWS = 15  # with fewer, the posterior of a symbol's own parameters is not near normal
_BLOCK = 2**20


class Normal(NamedTuple):
    """A normal distribution with `centre` (d,) and covariance ``root @ root.T``."""

    centre: Array
    root: Array
    n_iter: int

    def draw(self, n_draws: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return points (n_draws, d) and the log density (n_draws,) there."""
        noise = rng.standard_normal((n_draws, len(self.centre)))
        return self.centre + noise @ self.root.T, self.log_density(noise)

    def log_density(self, noise: Array) -> Array:
        """Return the log density (m,) at the points that standard normal `noise` (m, d) stands for."""
        constant = np.linalg.slogdet(self.root)[1] + len(self.centre) / 2 * np.log(2 * np.pi)
        return -0.5 * (noise**2).sum(1) - constant


class MeanField:
    """The expected log joint density, as terms: windows, then edges, then first states, then the prior's."""

    def __init__(self, model: JointModel, data: Observations, point: Array, rng: np.random.Generator) -> None:
        self.model, self.data, self.rng = model, data, rng
        self._is_used, self.least_use = ~data.is_missing, 0.0  # the expected number of rows of the rarest symbol
        coupled = sum(model.space[name].size for name in model.dynamics.parameters())
        self.has_start = model.dynamics.learns_start or coupled <= _MAX_COUPLED
        # Any weights show which coordinates a term depends on, if the rows show every column.
        rows = data.usable[np.r_[np.argmin(np.isnan(data.usable[:, 0]), axis=0), rng.integers(len(data.rows), size=4)]]
        weights = np.ones((len(rows), len(model.dynamics.windows)))
        self.stencil = Stencil(self._terms(model.loss.weighted_total(rows, weights), np.ones(1)), point, rng)

    @property
    def is_populous(self) -> bool:
        """Whether each symbol with parameters of its own had enough rows at the last point."""
        return self.least_use > _LEAST_ROWS or not self.model.has_symbol_parameters

    def _log_laws(self, draws: Draws) -> Array:
        """Return the log probabilities (m, E + S) of the edges and, if we count them, the first states."""
        dynamics = self.model.dynamics
        laws = (
            np.vstack(dynamics.laws(draws)).T if self.has_start else dynamics.edge_probability(draws)[:, dynamics.edge]
        )
        return np.log(np.maximum(laws, 1e-300))

    def _terms(self, total_loss: Callable[[Draws], Array], counts: Array) -> Terms:
        def terms(points: Array) -> Array:
            draws = self.model.space.constrain(points)
            losses = np.broadcast_to(total_loss(draws), (len(points), len(self.model.dynamics.windows)))
            return np.hstack(
                [-self.model.beta * losses, counts * self._log_laws(draws), self.model.space.log_density_terms(points)]
            )

        return terms

    def at(self, point: Array) -> tuple[float, Terms]:
        """Return the log posterior density at a point, and the terms whose gradient there is the same."""
        model, draws = self.model, self.model.space.constrain(point[None])
        expected = model.expectations(model.recursion(draws, self.data), by_window=True)
        self.least_use = np.bincount(model.dynamics.windows[:, -1], self._is_used @ expected.weights[..., 0]).min()
        counts = np.r_[expected.flow[:, 0], expected.first[:, 0] if self.has_start else []]
        terms = self._terms(model.loss.weighted_total(self.data.usable, expected.weights[..., 0]), counts)
        return float(expected.log_partition[0] + model.space.log_density(point[None])[0]), terms

    def missing_information(self, point: Array) -> tuple[Array, int]:
        """Estimate the covariance (d, d) of the gradient over hidden paths, in units of the stencil's widths.

        Two random paths part and meet again many times. Given the meetings, the stretches between are independent
        and each is as likely as its mirror image, so the covariance is half the expected sum of their squares.
        The number of stretches is returned too.
        """
        recursion = self.model.recursion(self.model.space.constrain(point[None]), self.data)
        n_pairs = int(np.clip(400_000 // len(self.data.rows), 1, 1000))
        paths = recursion.draw_paths(np.zeros(2 * n_pairs, np.intp), self.rng)[0].T.reshape(2, -1)
        is_first = np.tile(self.data.restart, n_pairs)
        differs = paths[0] != paths[1]
        follows = np.r_[False, differs[:-1]] & ~is_first
        steps = np.flatnonzero(differs | follows)
        stretch, n_stretches = np.cumsum(~follows[steps]) - 1, int(np.sum(differs & ~follows))
        covariance, gradients = np.zeros((len(point), len(point))), self._gradients(point)
        cuts = np.searchsorted(stretch, np.arange(0, n_stretches, _BLOCK // len(point) + 1))
        for part, owner in zip(np.split(steps, cuts)[1:], np.split(stretch, cuts)[1:], strict=True):
            changes = gradients(
                paths[:, part - 1], paths[:, part], is_first[part], part % len(self.data.rows), owner - owner[0]
            )
            covariance += changes.T @ changes
        return covariance / (2 * n_pairs), n_stretches

    def _gradients(self, point: Array) -> Callable[..., Array]:
        """Return the function that sums, within stretches, the difference between two paths' gradients."""
        model, stencil, (source, first, window) = self.model, self.stencil, self.model.dynamics.trellis
        nudged = model.space.constrain(point + np.vstack([stencil.nudges, np.zeros_like(point)]) / 100)
        n_colours, n_windows, n_states = len(stencil.nudges), len(model.dynamics.windows), len(window)
        logs = self._log_laws(nudged)
        of_laws = stencil.per_axis(100 * np.c_[np.zeros((n_colours, n_windows)), logs[:-1] - logs[-1]])[:, n_windows:]
        axis, term = np.nonzero(stencil.pattern[:, :n_windows])
        unit = -100 * model.beta / stencil.nudges.sum(0)[axis]
        of_losses = csr_array(
            (unit, (term * n_colours + stencil.colour[axis], axis)), (n_windows * n_colours, len(point))
        )
        edge_keys = np.repeat(np.arange(n_states), np.diff(first)) * n_states + source
        evaluate = model.loss.evaluator(nudged)

        def gradients(before: Array, now: Array, is_first: Array, rows: Array, stretch: Array) -> Array:
            signs, count = np.broadcast_to([[1.0], [-1.0]], now.shape), stretch[-1] + 1
            used = np.where(is_first, len(source) + now, np.searchsorted(edge_keys, now * n_states + before))
            uses = csr_array((signs.ravel(), (np.tile(stretch, 2), used.ravel())), (count, len(source) + n_states))
            changes = (uses[:, : of_laws.shape[1]] @ of_laws.T).toarray()
            if len(axis):
                windows, slopes = window[now], np.empty((*now.shape, n_colours))
                for part in np.array_split(np.arange(len(rows)), 1 + len(rows) * n_windows * n_colours // 2**17):
                    losses = evaluate(self.data.usable[rows[part]])[np.arange(len(part)), windows[:, part]]
                    slopes[:, part] = signs[:, part, None] * (losses[..., :-1] - losses[..., -1:])
                sums = summing((stretch * n_windows + windows).ravel(), count * n_windows)(
                    slopes.reshape(1, -1, n_colours)
                )
                changes += sums.reshape(count, -1) @ of_losses
            return changes * stencil.widths

        return gradients


def fit_normal(
    model: JointModel, data: Observations, start: Array, rng: np.random.Generator, report: Callable[[str], bool]
) -> Normal | None:
    """Climb from `start` to the mode, and return the normal there; or None if the mode is plainly no guide."""
    field = MeanField(model, data, start, rng)
    point, terms, n_iter = _climb(field, start, report)
    if not field.is_populous:
        return None
    field.stencil.measure_widths(terms, point)
    widths, complete = field.stencil.widths, field.stencil.curvature(terms, point)
    sizes, axes = _eigh_by_blocks(complete)
    whitening = csr_array(axes / np.sqrt(np.maximum(abs(sizes), (widths**2 @ axes**2) / 25)))
    lost, turns = _lost_information(field, point, whitening)
    report("widening")
    root = widths[:, None] * (whitening @ turns)
    # No direction gets wider than about the prior, which is 1 wide, however much of its information is missing.
    root /= np.sqrt(np.maximum(1 - lost, np.minimum((root**2).sum(0) / 4, 1).clip(0.005)))
    slope = root.T @ field.stencil.gradient(terms, point)
    is_regular = sizes.min() > 0 and lost[-1] < 0.995 and abs(slope).max() < 3
    return Normal(point + root @ slope, root, n_iter) if is_regular else None


def _eigh_by_blocks(matrix: Array) -> tuple[Array, Array]:
    """Return the eigenvalues, in no order, and the eigenvectors of a symmetric matrix that falls into blocks."""
    sizes, axes = np.empty(len(matrix)), np.zeros_like(matrix)
    n_blocks, block = connected_components(csr_array(matrix), directed=False)
    for members in (np.flatnonzero(block == i) for i in range(n_blocks)):
        sizes[members], axes[np.ix_(members, members)] = np.linalg.eigh(matrix[np.ix_(members, members)])
    return sizes, axes


def _lost_information(field: MeanField, point: Array, whitening: csr_array) -> tuple[Array, Array]:
    """Return the shares of information lost by hiding the path, and their axes, once what is left is known to 10%."""
    total, n_stretches = np.zeros(whitening.shape), 0
    for n_rounds in range(1, _MAX_ROUNDS + 1):
        covariance, count = field.missing_information(point)
        total, n_stretches = total + whitening.T @ covariance @ whitening, n_stretches + count
        lost, turns = eigh((total / n_rounds).astype(np.float32), driver="evd")  # it is only an estimate
        if lost[-1] * np.sqrt(10 / (n_stretches + 1)) < 0.1 * abs(1 - lost[-1]) or not count:
            break
    return lost, turns


def _climb(field: MeanField, start: Array, report: Callable[[str], bool]) -> tuple[Array, Terms, int]:
    """Run L-BFGS in units of the axis widths until the slope is negligible; return the best point and its terms."""
    value, terms = field.at(start)
    field.stencil.measure_widths(terms, start)
    best, widths = (start, value, terms), field.stencil.widths

    def objective(offset: Array) -> tuple[float, Array]:
        nonlocal best
        point = start + widths * offset
        height, terms = field.at(point) if offset.any() else best[1:]
        if not np.isfinite(height):
            return 1e12, np.zeros_like(offset)
        best = max(best, (point, height, terms), key=lambda visit: visit[1])
        report("climb")
        return value - height, -widths * field.stencil.gradient(terms, point)

    with np.errstate(all="ignore"):
        result = minimize(
            objective,
            np.zeros_like(start),
            jac=True,
            method="L-BFGS-B",
            options={"gtol": 0.1, "ftol": 1e-5, "maxfun": 300},
        )
    return best[0], best[2], result.nit + 1
