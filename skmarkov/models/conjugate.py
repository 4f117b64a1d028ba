"""Tempered posteriors that have a closed form."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, special

from skmarkov._marginals import ScaledBeta
from skmarkov._typing import Array, Draws
from skmarkov.models.backoff import Backoff
from skmarkov.models.contexts import Cells, Contexts
from skmarkov.models.moments import triangle
from skmarkov.models.words import Counts


class ConjugateLaw(ABC):
    """A tempered posterior in closed form.

    Attributes
    ----------
    log_evidence : float
        The log of the prior mean of the tempered likelihood.
    """

    log_evidence: float

    @abstractmethod
    def sample(self, size: int, rng: np.random.Generator) -> Draws:
        """Return independent draws."""

    @abstractmethod
    def marginal(self, name: str) -> Any:
        """Return an object with ``mean()``, ``std()`` and ``interval()``, or None if draws must stand in for it."""

    @abstractmethod
    def expected_log_likelihood(self, statistics: Any) -> float:
        """Return the posterior mean of the log-likelihood of some steps."""


@dataclass(frozen=True, eq=False, repr=False)
class DirichletRows(ConjugateLaw):
    """Independent rows of a transition matrix: the prior of `rows`, plus `alpha` times the counts of `statistics`.

    Only draws and marginals take memory for the words that were not seen.
    """

    rows: Contexts
    statistics: Counts
    alpha: float

    @cached_property
    def weights(self) -> Backoff:
        """The concentrations after any context."""
        return self.rows.prior.plus(self.statistics.steps.times(self.alpha))

    def at(self, statistics: Counts) -> Cells:
        """Return the law of the entry of each counted word."""
        return self._cells if statistics.steps is self.statistics.steps else self._at(statistics)

    def _at(self, statistics: Counts) -> Cells:
        return self.rows.cells(self.weights, statistics.steps.keys)

    @cached_property
    def _cells(self) -> Cells:
        return self._at(self.statistics)

    @cached_property
    def log_evidence(self) -> float:  # type: ignore[override]
        steps = self.statistics.steps
        before = self.rows.cells(self.rows.prior, steps.keys)
        after = self._cells
        is_free = before.own > 0
        opens_row = (np.diff(steps.keys // len(self.rows.labels), prepend=-1) > 0) & (before.total > 0)
        return float(
            (special.gammaln(after.own[is_free]) - special.gammaln(before.own[is_free])).sum()
            - (special.gammaln(after.total[opens_row]) - special.gammaln(before.total[opens_row])).sum()
            + self.alpha * steps.counts @ np.log(before.factor)
        )

    def expected_log_likelihood(self, statistics: Counts) -> float:
        return float(statistics.steps.counts @ self.at(statistics).mean_log())

    def divergence_from_flat(self) -> float:
        """Return the KL divergence of the rows of all contexts from those with concentration 1 in every free entry."""
        rows = self.rows
        concentration = rows.table(self.weights, np.arange(len(rows.labels) ** rows.order), rows.order)[0]
        sizes = np.count_nonzero(concentration, axis=1)
        own = concentration[concentration > 0]
        totals = concentration.sum(1)[sizes > 0]
        sizes = sizes[sizes > 0]
        of_rows = special.gammaln(totals) - special.gammaln(sizes) - (totals - sizes) * special.digamma(totals)
        return float(of_rows.sum() + ((own - 1) * special.digamma(own) - special.gammaln(own)).sum())

    def sample(self, size: int, rng: np.random.Generator) -> Draws:
        return {"transition": sample_rows(*self.rows.own_table(self.weights), size, rng)}

    def marginal(self, name: str) -> ScaledBeta:
        own, fixed = self.rows.own_table(self.weights)
        left = 1 - np.nansum(fixed, axis=1, keepdims=True)
        rest = own.sum(1, keepdims=True) - own
        varies = (own > 0) & (rest > 0)
        known = np.where(own > 0, left, fixed)
        return ScaledBeta(np.where(varies, own, 1.0), np.where(varies, rest, 1.0), known * ~varies, left * varies)


def sample_rows(concentration: Array, known: Array, size: int, rng: np.random.Generator) -> Array:
    """Draw Dirichlet rows (size, n, n_labels), whose free entries share what the `known` ones leave."""
    shape = (size, *known.shape)
    is_free = concentration > 0
    weights = np.where(is_free, concentration, 1.0)  # a Gamma(a) is a Gamma(a + 1) times U^(1/a), taken in logs
    logs = np.log(rng.gamma(weights + 1, size=shape)) - rng.exponential(size=shape) / weights
    shares = np.maximum(special.softmax(np.where(is_free, logs, -1e300), axis=2), 1e-300)
    return np.where(is_free, (1 - np.nansum(known, axis=1, keepdims=True)) * shares, known)


@dataclass(frozen=True, eq=False)
class NormalInverseWishart:
    """The conjugate law of a regression with several outputs.

    The noise covariance is inverse Wishart with `dof` and `scatter` (D, D). Given it, the weights (k, D) are matrix
    normal about `mean`, with the precision ``root.T @ root`` across their rows, for an upper triangular `root` (k, k).
    """

    mean: Array
    root: Array
    scatter: Array
    dof: float

    def updated(self, data_root: Array, n_steps: float) -> "NormalInverseWishart":
        """Condition on rows (inputs, outputs) whose Gram matrix is ``data_root.T @ data_root``."""
        k = len(self.mean)
        joint = triangle(np.vstack([np.c_[self.root, self.root @ self.mean], data_root]))
        mean = np.linalg.solve(joint[:k, :k], joint[:k, k:])
        return NormalInverseWishart(
            mean, joint[:k, :k], self.scatter + joint[k:, k:].T @ joint[k:, k:], self.dof + n_steps
        )

    @property
    def log_normaliser(self) -> float:
        """The log of the integral of the unnormalised density."""
        k, side = self.mean.shape
        return float(
            special.multigammaln(self.dof / 2, side)
            - self.dof / 2 * np.linalg.slogdet(self.scatter / 2)[1]
            + side * (k / 2 * np.log(2 * np.pi) - np.log(abs(np.diag(self.root))).sum())
        )

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return weights (size, k, D) and covariances (size, D, D), by Bartlett's decomposition."""
        k, side = self.mean.shape
        bartlett = np.tril(rng.standard_normal((size, side, side)), -1)
        bartlett[:, range(side), range(side)] = np.sqrt(rng.chisquare(self.dof - np.arange(side), (size, side)))
        noise_root = np.linalg.solve(bartlett, np.linalg.cholesky(self.scatter).T)
        weights = self.mean + np.linalg.inv(self.root) @ rng.standard_normal((size, k, side)) @ noise_root
        return weights, noise_root.mT @ noise_root

    def log_density(self, weights: Array, covariance: Array) -> Array:
        """Return the log density (m,) of weights (m, k, D) and covariances (m, D, D)."""
        offsets = self.root @ (weights - self.mean)
        spread = np.trace(np.linalg.solve(covariance, self.scatter + offsets.mT @ offsets), axis1=1, axis2=2)
        power = self.dof + sum(self.mean.shape) + 1
        return -0.5 * (power * np.linalg.slogdet(covariance)[1] + spread) - self.log_normaliser

    def expected_log_likelihood(self, data_root: Array, n_steps: int) -> float:
        """Return the mean log-likelihood of rows given as in `updated`."""
        k, side = self.mean.shape
        residuals = data_root[:, k:] - data_root[:, :k] @ self.mean
        log_det = np.linalg.slogdet(self.scatter / 2)[1] - special.digamma((self.dof - np.arange(side)) / 2).sum()
        misfit = self.dof * np.trace(np.linalg.solve(self.scatter, residuals.T @ residuals))
        doubt = side * (np.linalg.solve(self.root.T, data_root[:, :k].T) ** 2).sum()
        return float(-0.5 * (n_steps * (side * np.log(2 * np.pi) + log_det) + misfit + doubt))

    def log_predictive(self, rows: Array) -> Array:
        """Return the log Student-t density (n,) of the outputs of rows (inputs, outputs), given their inputs."""
        (k, side), root = self.mean.shape, np.linalg.cholesky(self.scatter)
        widening = 1 + (linalg.solve_triangular(self.root, rows[:, :k].T, "T", check_finite=False) ** 2).sum(0)
        squares = (((rows[:, k:] - rows[:, :k] @ self.mean) @ np.linalg.inv(root).T) ** 2).sum(1)
        constant = special.gammaln((self.dof + 1) / 2) - special.gammaln((self.dof + 1 - side) / 2)
        volume = np.log(np.diag(root)).sum() + side / 2 * np.log(np.pi * widening)
        return constant - volume - (self.dof + 1) / 2 * np.log1p(squares / widening)

    def projection(self, directions: Array) -> tuple[Array, Array, float]:
        """Return the centre, scale and degrees of freedom of the Student-t law of ``directions @ weights``."""
        dof = self.dof - len(self.scatter) + 1
        lengths = np.linalg.norm(np.linalg.solve(self.root.T, directions.T), axis=0)
        return directions @ self.mean, np.outer(lengths, np.sqrt(np.diag(self.scatter) / dof)), dof
