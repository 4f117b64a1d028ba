"""A Gaussian autoregression in standardised units, and the way to and from the user's parameters."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, stats

from skmarkov._compiled import compiled
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Split
from skmarkov.models.conjugate import ConjugateLaw, NormalInverseWishart
from skmarkov.models.moments import Moments, with_ones
from skmarkov.models.stationarity import stationary_law

LOG_TWO_PI = np.log(2 * np.pi)


class System(NamedTuple):
    """Draws of ``next = (1, context) @ weights + noise_root @ standard normal``, with contexts oldest first.

    `weights` is (m, 1 + order * D, D), and `noise_root` (m, D, D) is lower triangular.
    """

    weights: Array
    noise_root: Array

    def whitened(self) -> tuple[Array, Array]:
        """Return maps (m, k + D, D) from rows (1, window) to standard normal residuals, and their log slopes (m,)."""
        m, _, side = self.weights.shape
        inverse = 1 / self.noise_root if side == 1 else np.linalg.inv(self.noise_root).mT
        residual = np.concatenate([-self.weights, np.broadcast_to(np.eye(side), (m, side, side))], axis=1)
        maps = residual * inverse if side == 1 else residual @ inverse
        return maps, np.log(np.einsum("mii->mi", inverse)).sum(1)

    def log_likelihood(self, moments: Moments) -> Array:
        """Return the log-likelihood (m,) of the steps and of the starts."""
        (maps, log_slope), side = self.whitened(), self.weights.shape[2]
        squares = (np.tensordot(maps, moments.root, (1, 1)) ** 2).sum((1, 2))
        squares += moments.rounding * (maps[:, -side:] ** 2).sum((1, 2))  # so that the noise cannot collapse
        total = moments.n_steps * (log_slope - side / 2 * LOG_TWO_PI) - squares / 2
        if not moments.n_starts:
            return total
        mean, whitening = self.stationary()
        offsets = moments.start_root[:, 1:].T - mean[..., None] * moments.start_root[:, 0]
        constant = np.log(np.einsum("mii->mi", whitening)).sum(1) - mean.shape[1] / 2 * LOG_TWO_PI
        return total + moments.n_starts * constant - ((whitening @ offsets) ** 2).sum((1, 2)) / 2

    def log_densities(self, windows: Array) -> Array:
        """Return the log density (n, m) of the last value of each window."""
        (maps, log_slope), side = self.whitened(), self.weights.shape[2]
        residuals = np.tensordot(with_ones(windows), maps, (1, 1))
        return log_slope - side / 2 * LOG_TWO_PI - np.einsum("nmd,nmd->nm", residuals, residuals) / 2

    def splits(self, windows: Array) -> Iterator[Split]:
        """Yield the split (n, m) of each column of the windows' last values, given the columns before."""
        rows = with_ones(windows)
        for maps, scale in zip(self.whitened()[0].T, np.einsum("mii->im", self.noise_root), strict=True):
            yield Split.of(stats.norm, rows @ maps * scale, scale=scale)

    def stationary(self) -> tuple[Array, Array]:
        """Return the mean (m, order * D) of a stationary context, and the lower triangular map that whitens it."""
        return stationary_law(self.weights, self.noise_root)

    def run(self, contexts: Array, noise: Array) -> Array:
        """Continue contexts (m, order * D) under standard normal noise (m, n_steps, D); return (m, n_steps, D)."""
        paths = np.hstack([contexts, (noise @ self.noise_root.mT).reshape(len(noise), -1)])
        _recur(np.ascontiguousarray(self.weights), paths)
        return paths[:, contexts.shape[1] :].reshape(noise.shape)


@compiled
def _recur(weights: Array, paths: Array) -> None:
    """Turn flat paths that hold a context and then noise into paths of the autoregression."""
    size, side = weights.shape[1] - 1, weights.shape[2]
    for m in range(len(paths)):
        for at in range(size, paths.shape[1], side):
            for i in range(side):
                total = weights[m, 0, i]
                for j in range(size):
                    total += weights[m, 1 + j, i] * paths[m, at - size + j]
                paths[m, at + i] += total


class Scaling(NamedTuple):
    """The `centre` and `spread` (D,) that standardise the data of an autoregression of this `order`."""

    centre: Array
    spread: Array
    order: int

    @property
    def log_slope(self) -> float:
        """What standardising adds to the log density of one row."""
        return -float(np.log(self.spread).sum())

    def standardise(self, values: Array) -> Array:
        """Standardise values (..., D)."""
        return (values - self.centre) / self.spread

    def restore(self, values: Array) -> Array:
        """Return standardised values (..., D) in the user's units."""
        return self.centre + self.spread * values

    def matrices(self, coef: Array) -> Array:
        """Return draws of ``coef`` as (m, order, D, D), whatever the number of columns."""
        return coef.reshape(len(coef), self.order, len(self.centre), len(self.centre))

    def weights(self, coef: Array, intercept: Array) -> Array:
        """Return the weights of a `System` from the user's parameters."""
        coef, side = self.matrices(coef), len(self.centre)
        constant = (intercept.reshape(-1, side) - (np.eye(side) - coef.sum(1)) @ self.centre) / self.spread
        slopes = (coef[:, ::-1] * (self.spread / self.spread[:, None])).mT.reshape(len(coef), self.order * side, side)
        return np.concatenate([constant[:, None], slopes], axis=1)

    def system(self, draws: Draws) -> System:
        """Standardise the user's parameters."""
        root = draws["scale"][:, None, None] if "scale" in draws else np.linalg.cholesky(draws["covariance"])
        return System(self.weights(draws["coef"], draws["intercept"]), root / self.spread[:, None])

    def draws(self, weights: Array, covariance: Array) -> Draws:
        """Return the user's parameters from standardised weights and noise covariances."""
        m, _, side = weights.shape
        coef = weights[:, 1:].reshape(m, self.order, side, side).mT[:, ::-1] * (self.spread[:, None] / self.spread)
        intercept = weights[:, 0] * self.spread + (np.eye(side) - coef.sum(1)) @ self.centre
        if side > 1:
            return {"coef": coef, "intercept": intercept, "covariance": covariance * np.outer(self.spread, self.spread)}
        return {
            "coef": coef[..., 0, 0],
            "intercept": intercept[:, 0],
            "scale": np.sqrt(covariance[:, 0, 0]) * self.spread,
        }


def tempered(prior: NormalInverseWishart, moments: Moments, alpha: float) -> NormalInverseWishart:
    """Condition the conjugate prior on the steps, with their likelihood raised to `alpha`."""
    return prior.updated(np.sqrt(alpha) * padded_root(moments, prior.mean.shape[1]), alpha * moments.n_steps)


def padded_root(moments: Moments, side: int) -> Array:
    """Return `moments.root` with the rounding that `System.log_likelihood` adds to the residuals."""
    return np.vstack([moments.root, np.sqrt(moments.rounding) * np.eye(len(moments.root))[-side:]])


class ConjugateAutoregression(ConjugateLaw):
    """The tempered posterior of a vector autoregression under its default prior.

    Parameters
    ----------
    prior : NormalInverseWishart
        In standardised units.
    scaling : Scaling
    moments : Moments
    alpha : float
    """

    def __init__(self, prior: NormalInverseWishart, scaling: Scaling, moments: Moments, alpha: float) -> None:
        self.scaling, self.law = scaling, tempered(prior, moments, alpha)
        constant = alpha * moments.n_steps * (scaling.log_slope - len(scaling.centre) / 2 * LOG_TWO_PI)
        self.log_evidence = self.law.log_normaliser - prior.log_normaliser + constant

    def sample(self, size: int, rng: np.random.Generator) -> Draws:
        return self.scaling.draws(*self.law.sample(size, rng))

    def expected_log_likelihood(self, statistics: Moments) -> float:
        root, n_steps = padded_root(statistics, len(self.scaling.centre)), statistics.n_steps
        return self.law.expected_log_likelihood(root, n_steps) + n_steps * self.scaling.log_slope

    def log_predictive(self, windows: Array) -> Array:
        """Return the log posterior predictive (n,) of the last row of each window."""
        return self.law.log_predictive(with_ones(self.scaling.standardise(windows))) + self.scaling.log_slope

    def splits(self, windows: Array) -> Iterator[Split]:
        """Yield the split (n,) of each column of that Student-t law, given the columns before."""
        k, side = self.law.mean.shape
        inputs, outputs = np.hsplit(with_ones(windows), [k])
        residuals = np.linalg.solve(np.linalg.cholesky(self.law.scatter), (outputs - inputs @ self.law.mean).T)
        squares = 1 + (linalg.solve_triangular(self.law.root, inputs.T, "T") ** 2).sum(0)
        for column, residual in enumerate(residuals):
            dof = self.law.dof - side + 1 + column
            yield Split.of(stats.t, residual, df=dof, scale=np.sqrt(squares / dof))
            squares = squares + residual**2

    def marginal(self, name: str) -> Any:
        (centre, spread, order), side = self.scaling, len(self.scaling.centre)
        if name == "intercept":  # the forecast after a context of zeros
            loc, scale, dof = self.law.projection(np.r_[1, np.tile(-centre / spread, order)][None])
            return stats.t(dof, centre + spread * loc[0], spread * scale[0])
        if name == "coef" and order:
            *values, dof = self.law.projection(np.eye(1 + order * side)[1:])
            return stats.t(dof, *(v.reshape(order, side, side).mT[::-1] * (spread[:, None] / spread) for v in values))
        return None
