"""A Gaussian autoregression in standardised units, and the way to and from the user's parameters."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, stats

from skmarkov._compiled import compiled
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Split
from skmarkov.models.conjugate import ConjugateLaw, NormalInverseWishart
from skmarkov.models.inputs import inputs_of, without_inputs
from skmarkov.models.moments import Moments
from skmarkov.models.runs import Runs, blocks
from skmarkov.models.stationarity import stationary_law

LOG_TWO_PI = np.log(2 * np.pi)


class System(NamedTuple):
    """Draws of ``next = (1, inputs, context) @ weights + noise_root @ standard normal``.

    `weights` is (m, 1 + P + order * D, D), for contexts oldest first, and `noise_root` (m, D, D) is lower triangular.
    A row is (1, inputs, window), as `Scaling.regressors` makes it.
    """

    weights: Array
    noise_root: Array

    def whitened(self) -> tuple[Array, Array]:
        """Return maps (m, k + D, D) from rows to standard normal residuals, and their log slopes (m,)."""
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

    def log_densities(self, rows: Array) -> Array:
        """Return the log density (n, m) of the last value of each row."""
        (maps, log_slope), side = self.whitened(), self.weights.shape[2]
        residuals = np.tensordot(rows, maps, (1, 1))
        return log_slope - side / 2 * LOG_TWO_PI - np.einsum("nmd,nmd->nm", residuals, residuals) / 2

    def splits(self, rows: Array) -> Iterator[Split]:
        """Yield the split (n, m) of each column of the rows' last values, given the columns before."""
        for maps, scale in zip(self.whitened()[0].T, np.einsum("mii->im", self.noise_root), strict=True):
            yield Split.of(stats.norm, rows @ maps * scale, scale=scale)

    def stationary(self) -> tuple[Array, Array]:
        """Return the mean (m, order * D) of a stationary context, and the lower triangular map that whitens it."""
        return stationary_law(self.weights, self.noise_root)

    def run(self, contexts: Array, fixed: Array, noise: Array) -> Array:
        """Continue contexts (m, order * D) under rows (1, inputs) and standard normal noise; return (m, n_steps, D)."""
        effects, slopes = np.split(self.weights, [fixed.shape[1]], axis=1)
        paths = np.hstack([contexts, (fixed @ effects + noise @ self.noise_root.mT).reshape(len(noise), -1)])
        _recur(np.ascontiguousarray(slopes), paths)
        return paths[:, contexts.shape[1] :].reshape(noise.shape)


@compiled
def _recur(slopes: Array, paths: Array) -> None:
    """Turn flat paths that hold a context and then shocks into paths of the autoregression."""
    size, side = slopes.shape[1:]
    for m in range(len(paths)):
        for at in range(size, paths.shape[1], side):
            for i in range(side):
                total = 0.0
                for j in range(size):
                    total += slopes[m, j, i] * paths[m, at - size + j]
                paths[m, at + i] += total


class Scaling(NamedTuple):
    """What standardises the values (D,) and the inputs (P,) of an autoregression of this `order`."""

    centre: Array
    spread: Array
    order: int
    input_centre: Array = np.empty(0)
    input_spread: Array = np.empty(0)

    @property
    def n_inputs(self) -> int:
        return len(self.input_centre)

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

    def rows(self, inputs: Array, values: Array | None = None) -> Array:
        """Return the standardised rows (1, inputs, values), from inputs (n, P) and values (n, length, D)."""
        first = 1 + self.n_inputs
        width = 0 if values is None else values.shape[1] * values.shape[2]
        rows = np.ones((len(inputs), first + width))
        rows[:, 1:first] = (inputs - self.input_centre) / self.input_spread
        if values is not None:
            rows[:, first:] = self.standardise(values).reshape(len(rows), width)
        return rows

    def regressors(self, windows: Array) -> Array:
        """Return the `rows` of windows (n, length, D + P), with the inputs of their last steps."""
        side = len(self.centre)
        return self.rows(windows[:, -1, side:], windows[..., :side])

    def effects(self, draws: Draws) -> Array:
        """Return draws of ``effect`` as (m, D, P), whatever the numbers of columns and inputs."""
        return draws.get("effect", np.empty(0)).reshape(len(draws["coef"]), len(self.centre), self.n_inputs)

    def _offsets(self, coef: Array, effects: Array) -> Array:
        """Return the intercepts (m, D) at which the forecast at the centre is the centre."""
        return (np.eye(len(self.centre)) - coef.sum(1)) @ self.centre - effects @ self.input_centre

    def weights(self, draws: Draws) -> Array:
        """Return the weights of a `System` from the user's parameters."""
        coef, effects, side = self.matrices(draws["coef"]), self.effects(draws), len(self.centre)
        constant = (draws["intercept"].reshape(-1, side) - self._offsets(coef, effects)) / self.spread
        slopes = (coef[:, ::-1] * (self.spread / self.spread[:, None])).mT.reshape(len(coef), self.order * side, side)
        return np.concatenate([constant[:, None], (effects * self.input_spread).mT / self.spread, slopes], axis=1)

    def system(self, draws: Draws) -> System:
        """Standardise the user's parameters."""
        root = draws["scale"][:, None, None] if "scale" in draws else np.linalg.cholesky(draws["covariance"])
        return System(self.weights(draws), root / self.spread[:, None])

    def slopes(self, weights: Array) -> Draws:
        """Return ``coef`` (m, order, D, D) and ``effect`` (m, D, P) from standardised weights."""
        m, _, side = weights.shape
        _, effects, lags = np.split(weights, [1, 1 + self.n_inputs], axis=1)
        return {
            "coef": lags.reshape(m, self.order, side, side).mT[:, ::-1] * (self.spread[:, None] / self.spread),
            "effect": (effects * self.spread).mT / self.input_spread,
        }

    def draws(self, weights: Array, covariance: Array) -> Draws:
        """Return the user's parameters from standardised weights and noise covariances."""
        coef, effects = self.slopes(weights).values()
        intercept = weights[:, 0] * self.spread + self._offsets(coef, effects)
        if len(self.centre) > 1:
            covariance = covariance * np.outer(self.spread, self.spread)
            draws = {"coef": coef, "intercept": intercept, "covariance": covariance}
        else:
            scale = np.sqrt(covariance[:, 0, 0]) * self.spread
            draws = {"coef": coef[..., 0, 0], "intercept": intercept[:, 0], "scale": scale}
            effects = effects[:, 0]
        return draws | {"effect": effects} if self.n_inputs else draws


def measure(runs: Runs, scaling: Scaling, depth: int, with_starts: bool) -> Moments:
    """Return the moments of the steps of this `depth`, with their inputs between the 1 and the window."""
    moments = Moments.of(without_inputs(runs), scaling.centre, scaling.spread, scaling.order, depth, with_starts)
    if not scaling.n_inputs:
        return moments
    first = 1 + scaling.n_inputs
    others = np.r_[0, first : scaling.n_inputs + len(moments.steps)]
    steps = np.zeros((len(others) + scaling.n_inputs,) * 2)
    for rows in blocks(runs.steps(depth), len(steps)):
        windows = runs.values[rows[:, None] + np.arange(-scaling.order, 1)]
        regressors = scaling.rows(inputs_of(runs)[rows], windows)
        steps[1:first] += regressors[:, 1:first].T @ regressors
    steps[:, 1:first] = steps[1:first].T.copy()
    steps[np.ix_(others, others)] = moments.steps
    return replace(moments, steps=steps)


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
        return self.law.log_predictive(self.scaling.regressors(windows)) + self.scaling.log_slope

    def splits(self, rows: Array) -> Iterator[Split]:
        """Yield the split (n,) of each column of that Student-t law, given the columns before."""
        k, side = self.law.mean.shape
        inputs, outputs = np.hsplit(rows, [k])
        residuals = np.linalg.solve(np.linalg.cholesky(self.law.scatter), (outputs - inputs @ self.law.mean).T)
        squares = 1 + (linalg.solve_triangular(self.law.root, inputs.T, "T") ** 2).sum(0)
        for column, residual in enumerate(residuals):
            dof = self.law.dof - side + 1 + column
            yield Split.of(stats.t, residual, df=dof, scale=np.sqrt(squares / dof))
            squares = squares + residual**2

    def marginal(self, name: str) -> Any:
        scaling, (k, side) = self.scaling, self.law.mean.shape
        if name == "intercept":  # the forecast after a context of zeros, at inputs of zero
            origin = scaling.rows(np.zeros((1, scaling.n_inputs)), np.zeros((1, scaling.order, side)))
            loc, scale, dof = self.law.projection(origin)
            return stats.t(dof, scaling.restore(loc[0]), scaling.spread * scale[0])
        if name == "effect" or (name == "coef" and scaling.order):
            *values, dof = self.law.projection(np.eye(k))
            return stats.t(dof, *(scaling.slopes(each[None])[name][0] for each in values))
        return None
