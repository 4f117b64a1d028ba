"""Parameters whose entries constrain each other: rows of probabilities, and covariance matrices."""

from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from skmarkov._typing import Array
from skmarkov.parameters.base import Parameter
from skmarkov.parameters.conjugate import DirichletMixture, RowPrior, normalised
from skmarkov.parameters.entrywise import Magnitude, Positive


class Simplex(Parameter):
    """Rows of probabilities with Dirichlet priors, charted by log ratios to each row's last free entry.

    Parameters
    ----------
    allowed : ndarray of bool, of shape (..., n_outcomes)
        False marks an entry that is exactly 0.
    concentration : array-like that broadcasts to `allowed`, default=1
        The free entries of a row share what its fixed ones leave, in Dirichlet proportions.
    dims
        See :class:`Parameter`.
    """

    def __init__(self, allowed: Array, concentration: ArrayLike = 1.0, dims: tuple[str, ...] = ()) -> None:
        super().__init__(allowed.shape, dims)
        self.concentration = self.shaped(concentration)
        self._pin(np.where(allowed, np.nan, 0.0))

    def _pin(self, fixed: Array) -> None:
        self.fixed = fixed
        self.free = np.isnan(fixed).reshape(-1, self.shape[-1])
        self.chart_by(np.arange(self.shape[-1]))

    def chart_by(self, ranks: Array) -> None:
        """Take the log ratios to each row's free entry of the highest rank; `ranks` (rows, outcomes) broadcasts."""
        self.reference = np.where(self.free, ranks, -1).argmax(1)
        self.charted = self.free & (np.arange(self.shape[-1]) != self.reference[:, None])

    @property
    def size(self) -> int:
        return int(self.charted.sum())

    def _logits(self, points: Array) -> Array:
        logits = np.zeros((*self.free.shape, len(points)))
        logits[self.charted] = points.T
        return logits

    def _log_shares(self, points: Array) -> Array:
        """Return each entry's log share of its row's free mass, draws last: (rows, outcomes, m)."""
        logits = np.where(self.free[..., None], self._logits(points), -1e300)
        logits -= logits.max(1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(1, keepdims=True))

    def constrain(self, points: Array) -> Array:
        return self.from_logs(self._log_shares(points).transpose(2, 0, 1))

    def from_logs(self, logs: Array) -> Array:
        """Return the values ``(m, *shape)`` whose free entries have these log shares (m, rows, outcomes)."""
        return self.from_shares(np.exp(np.maximum(logs, -200)))  # what is allowed never rounds to impossible

    def from_shares(self, shares: Array) -> Array:
        """Return the values ``(m, *shape)`` whose free entries have these shares (m, rows, outcomes)."""
        known = np.where(self.free, 0.0, self.fixed.reshape(self.free.shape))
        values = known + (1 - known.sum(1, keepdims=True)) * self.free * shares
        return values.reshape(len(shares), *self.shape)

    def row_prior(self) -> RowPrior:
        """Return the prior in the form that counts update."""
        return DirichletMixture(self.free, self.concentration.reshape(1, *self.free.shape))

    def mean_given(self, counts: Array) -> Array:
        """Return the posterior mean ``(m, *shape)`` given counts of that shape."""
        return self.from_shares(self.row_prior().mean(counts.reshape(len(counts), *self.free.shape)))

    def log_gain(self, values: Array, counts: Array) -> Array:
        """Return the log ratio (m,) of the posterior density given counts to the prior density, at the values."""
        counts = self.free * counts.reshape(len(counts), *self.free.shape)
        logs = normalised(self._logs(values), self.free)
        return (counts * logs).sum((1, 2)) - self.row_prior().log_evidence(counts)

    def _logs(self, values: Array) -> Array:
        return np.log(np.maximum(values, 1e-300)).reshape(len(values), *self.free.shape)

    def unconstrain(self, values: Array) -> Array:
        return self._coordinates(self._logs(values))

    def _coordinates(self, logs: Array) -> Array:
        """Invert `_log_shares`, from logarithms (m, rows, outcomes) that need not be normalised."""
        return (logs - logs[:, np.arange(len(self.free)), self.reference, None])[:, self.charted]

    def log_density(self, points: Array) -> Array:
        return self._log_prior(self._log_shares(points))

    def _log_prior(self, log_shares: Array) -> Array:
        """Return the terms (m, rows) of the log density of the log ratios."""
        weights = np.where(self.free, self.concentration.reshape(self.free.shape), 0.0)
        log_beta = gammaln(np.where(self.free, weights, 1.0)).sum(1) - gammaln(weights.sum(1) + ~self.free.any(1))
        return np.einsum("rk,rkm->mr", weights, log_shares) - log_beta

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        weights = np.where(self.free, self.concentration.reshape(self.free.shape), 1.0)
        shape = (n_draws, *weights.shape)  # a Gamma(a) is a Gamma(a + 1) times U^(1/a), whose log cannot underflow
        return self._coordinates(np.log(rng.gamma(weights + 1, size=shape)) - rng.exponential(size=shape) / weights)

    def with_prior(self, prior: Any) -> Parameter:
        if hasattr(prior, "rvs") and not hasattr(prior, "alpha"):
            raise TypeError("its prior is given as Dirichlet concentrations: a number, an array, or dirichlet(...)")
        changed = copy(self)
        changed.concentration = self.shaped(getattr(prior, "alpha", prior))
        used = changed.concentration[np.isnan(self.fixed)]
        if not np.all((used > 0) & np.isfinite(used)):
            raise ValueError("Dirichlet concentrations must be positive and finite; fix an entry to make it 0")
        return changed

    def with_fixed(self, fixed: Array) -> Parameter:
        if np.any((fixed > 0) & (self.fixed == 0)):
            raise ValueError("it gives a positive probability to a forbidden word")
        fixed = np.where(self.fixed == 0, 0.0, fixed)
        total, is_open = np.nansum(fixed, axis=-1, keepdims=True), np.isnan(fixed).any(-1, keepdims=True)
        if np.any(fixed < 0) or np.any(np.where(is_open, total - 1 > 1e-9, abs(total - 1) > 1e-3)):
            raise ValueError("each row must hold probabilities that sum to 1; NaN leaves an entry free")
        is_full = ~is_open | (total > 1 - 1e-9)
        changed = copy(self)  # rows typed to a few decimals are made to sum to 1 exactly
        changed._pin(np.where(is_full, np.nan_to_num(fixed) / np.where(is_full, total, 1.0), fixed))
        return changed


class RootSimplex(Simplex):
    """A :class:`Simplex` charted by cube roots, in which its posterior is nearly normal even for a rare outcome.

    The coordinates place a vector v on the plane where it sums to 1, and the probabilities are proportional to the
    cube of a softened positive part of v. For a count near 0, log ratios have a long tail that no normal covers.
    """

    _SOFTNESS = 0.002  # the chart turns logarithmic below probabilities of about its cube

    @property
    def _counts(self) -> Array:
        return np.maximum(self.free.sum(1), 1)[:, None, None]

    def _heights(self, points: Array) -> Array:
        """Return v over the softness, (rows, outcomes, m)."""
        offsets = super()._logits(points)
        offsets[np.arange(len(offsets)), self.reference] = -offsets.sum(1)
        return (1 + offsets / 3) / (self._counts * self._SOFTNESS)

    def _logits(self, points: Array) -> Array:
        return 3 * _log_softplus(self._heights(points))[0]

    def log_density(self, points: Array) -> Array:
        log_slopes = _log_softplus(self._heights(points))[1]
        is_free, counts = self.free[..., None], self._counts[:, 0]
        log_volume = (is_free * log_slopes).sum(1) + np.log((is_free * np.exp(-log_slopes)).sum(1) + 1e-300)
        log_volume -= (counts - 1) * np.log(counts * self._SOFTNESS)
        return super().log_density(points) + (is_free.any(1) * log_volume).T

    def _coordinates(self, logs: Array) -> Array:
        is_free = self.free | ~self.free.any(1, keepdims=True)
        logs = np.where(is_free, logs - np.where(is_free, logs, -np.inf).max(2, keepdims=True), 0.0) / 3
        log_roots = logs - np.log(self._SOFTNESS * (is_free * np.exp(logs)).sum(2, keepdims=True))
        for _ in range(100):  # Newton's method, for the multiple of the roots that lies on the plane
            roots = np.exp(np.maximum(log_roots, -600))
            slopes = is_free * roots / -np.expm1(-roots)
            heights = is_free * (roots + log_roots - np.log(np.maximum(slopes, 1)))
            step = (1 / self._SOFTNESS - heights.sum(2, keepdims=True)) / slopes.sum(2, keepdims=True)
            if np.all(abs(step) < 1e-13):
                break
            log_roots += np.minimum(step, 1)
        return 3 * (heights * self._counts[..., 0] * self._SOFTNESS - 1)[:, self.charted]


def _log_softplus(heights: Array) -> tuple[Array, Array]:
    """Return the logarithm of log(1 + exp(heights)), and the logarithm of its slope."""
    logs = np.log(np.maximum(heights, 36))
    log_slopes, is_low = -logs, heights < 36
    low = heights[is_low]
    soft = np.logaddexp(0, np.maximum(low, -36))
    logs[is_low] = np.log(soft) + np.minimum(low + 36, 0)
    log_slopes[is_low] = np.log(-np.expm1(-soft) / soft)
    return logs, log_slopes


class Covariance(Parameter):
    """Covariance matrices with log-normal standard deviations and a uniform correlation matrix, by default.

    Row i of the Cholesky factor is ``median[i] * exp(u) * (v, 1)``, with coordinates u and v. A frozen
    ``invwishart`` or ``wishart`` may replace the prior.

    Parameters
    ----------
    shape : tuple of int, (..., n_columns, n_columns)
    median : ndarray of shape (n_columns,)
        The prior median of each standard deviation.
    floor : array-like of shape (n_columns,), default=0
        Its square is added to the diagonal, which keeps tied or duplicate columns from making it singular.
    dims, price
        See :class:`Parameter`.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        median: Array,
        floor: ArrayLike = 0.0,
        dims: tuple[str, ...] = (),
        price: float = 0.0,
    ) -> None:
        super().__init__(shape, dims, price)
        self.median = median
        self.floor = np.broadcast_to(floor, median.shape).copy()
        self.distribution = None

    @property
    def _free(self) -> Array:
        return np.isnan(self.fixed[..., 0, 0]).ravel()

    @property
    def size(self) -> int:
        return int(self._free.sum()) * self.shape[-1] * (self.shape[-1] + 1) // 2

    def _split(self, points: Array) -> tuple[Array, Array]:
        """Return u (m, matrices, D), and the rows (v, 1) as a unit lower triangle (m, matrices, D, D)."""
        side, count = self.shape[-1], self._free.sum()
        rows = np.zeros((len(points), count, side, side))
        rows[:, :, *np.tril_indices(side)] = points.reshape(len(points), count, side * (side + 1) // 2)
        u = np.clip(np.einsum("...ii->...i", rows), -150, 150)
        np.einsum("...ii->...i", rows)[:] = 1
        return u, rows

    def _join(self, u: Array, rows: Array) -> Array:
        np.einsum("...ii->...i", rows)[:] = u
        return rows[:, :, *np.tril_indices(self.shape[-1])].reshape(len(rows), self.size)

    def _matrices(self, u: Array, rows: Array) -> Array:
        factor = (self.median * np.exp(u))[..., None] * rows
        matrices = factor @ factor.mT
        diagonal = np.einsum("...ii->...i", matrices)
        diagonal += self.floor**2 + 1e-12 * diagonal  # rounding must not make it indefinite
        return matrices

    def constrain(self, points: Array) -> Array:
        values = self.fixed.reshape(1, -1, *self.shape[-2:]).repeat(len(points), axis=0)
        values[:, self._free] = self._matrices(*self._split(points))
        return values.reshape(len(points), *self.shape)

    def unconstrain(self, values: Array) -> Array:
        scaled = values.reshape(len(values), -1, *self.shape[-2:])[:, self._free] - np.diag(self.floor**2)
        sizes, axes = np.linalg.eigh(scaled / np.outer(self.median, self.median))
        least = 0.05 * np.min(self.floor / self.median) ** 2 + 1e-13 * np.maximum(sizes[..., -1:], 1e-9)
        factor = np.linalg.cholesky(axes * np.maximum(sizes, least)[..., None, :] @ axes.mT)
        diagonal = np.einsum("...ii->...i", factor).copy()
        return self._join(np.log(diagonal), factor / diagonal[..., None])

    def log_density(self, points: Array) -> Array:
        u, rows = self._split(points)
        side, width = self.shape[-1], Positive.log_width
        if self.distribution is not None and self.size:
            matrices = np.moveaxis(self._matrices(u, rows).reshape(-1, side, side), 0, -1)
            log_slope = side * np.log(2) + (side + 1) * (u + np.log(self.median)).sum(-1)
            return np.reshape(self.distribution.logpdf(matrices), log_slope.shape) + log_slope
        # The correlation matrix is uniform when the i entries of v are Student-t with side + 1 - i degrees of freedom.
        i, log_length = np.arange(side), 0.5 * np.log((rows**2).sum(-1))
        direction = (
            gammaln((side + 1) / 2) - gammaln((side + 1 - i) / 2) - i / 2 * np.log(np.pi) - (side + 1) * log_length
        )
        return (direction + Magnitude.standard_log_density((u + log_length) / width) - np.log(width)).sum(-1)

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        side, shape = self.shape[-1], (n_draws, int(self._free.sum()), self.shape[-1])
        if self.distribution is not None:
            values = self.distribution.rvs(n_draws * len(self._free), random_state=rng)
            return self.unconstrain(np.reshape(values, (n_draws, *self.shape)))
        rows = np.tril(rng.standard_normal((*shape, side)), -1)
        rows /= np.sqrt(rng.chisquare(side + 1 - np.arange(side), shape))[..., None]
        return self._join(
            Positive.log_width * Magnitude.standard_draw(shape, rng) - 0.5 * np.log1p((rows**2).sum(-1)), rows
        )

    def with_prior(self, prior: Any) -> Parameter:
        if not hasattr(prior, "df") or getattr(prior, "dim", None) != self.shape[-1] or hasattr(prior, "loc"):
            raise TypeError(f"its prior must be a frozen invwishart or wishart of dimension {self.shape[-1]}")
        changed = Covariance(self.shape, np.sqrt(np.diag(prior.scale)), dims=self.dims)
        changed.distribution = prior
        return changed

    @staticmethod
    def admits(matrices: Array) -> bool:
        """Tell whether all of some matrices (..., n_columns, n_columns) are symmetric and positive definite."""
        variances = np.einsum("...ii->...i", matrices)
        if not (np.isfinite(matrices).all() and np.all(variances > 0)):
            return False
        correlations = matrices / np.sqrt(variances[..., None]) / np.sqrt(variances[..., None, :])
        return np.allclose(correlations, correlations.mT) and bool(np.all(np.linalg.eigvalsh(correlations) > 0))

    def with_fixed(self, fixed: Array) -> Parameter:
        if not self.admits(fixed[~np.isnan(fixed).all(axis=(-2, -1))]):
            raise ValueError("each matrix must be symmetric and positive definite, or all NaN to leave it free")
        return super().with_fixed(fixed)
