"""Tempered posteriors that have a closed form."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from skmarkov._typing import Array, Draws
from skmarkov.models.moments import triangle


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
class ScaledBeta:
    """Entries distributed as ``loc + scale * Beta(a, b)``, with the methods of a frozen SciPy distribution.

    An entry whose `scale` is 0 is known.
    """

    a: Array
    b: Array
    loc: Any = 0.0
    scale: Any = 1.0

    def mean(self) -> Array:
        """Return the mean of each entry."""
        return self.loc + self.scale * self.a / (self.a + self.b)

    def std(self) -> Array:
        """Return the standard deviation of each entry."""
        return self.scale * np.sqrt(self.a * self.b / (self.a + self.b + 1)) / (self.a + self.b)

    def interval(self, confidence: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper ends of each entry's equal-tailed interval."""
        low, high = stats.beta.interval(confidence, self.a, self.b)
        return self.loc + self.scale * low, self.loc + self.scale * high

    def __repr__(self) -> str:
        a, b = (np.array2string(np.asarray(values), precision=4, threshold=20) for values in (self.a, self.b))
        return f"ScaledBeta(a={a}, b={b}, mean={np.array2string(np.asarray(self.mean()), precision=4, threshold=20)})"


class DirichletRows(ConjugateLaw):
    """Independent rows of a transition matrix, whose free entries share what the `fixed` ones leave.

    Parameters
    ----------
    prior, fixed : ndarray of shape (n_rows, n_labels)
        The prior's concentrations, and the known entries with NaN for the free ones.
    rows : Contexts
        Its ``locate`` maps statistics to the flat positions of their words in the matrix, and their counts.
    statistics : object
    alpha : float
    """

    def __init__(self, prior: Array, fixed: Array, rows: Any, statistics: Any, alpha: float) -> None:
        self.fixed, self.rows, free = fixed, rows, np.isnan(fixed)
        self.left = 1 - np.nansum(fixed, axis=1, keepdims=True)
        cells, counts = rows.locate(statistics)
        self.concentration = np.where(free, prior, 0.0)
        before, totals = self.concentration.flat[cells], self.concentration.sum(1)
        is_free = free.flat[cells]
        self.concentration.flat[cells] += alpha * counts * is_free
        after, is_open = self.concentration.flat[cells], totals > 0
        self.log_evidence = float(
            (special.gammaln(after[is_free]) - special.gammaln(before[is_free])).sum()
            - (special.gammaln(self.concentration.sum(1)[is_open]) - special.gammaln(totals[is_open])).sum()
            + alpha * counts @ self._log_known(cells)
        )

    def _log_known(self, cells: Array) -> Array:
        """Return the log of each fixed entry, or of the mass that a free entry takes its share of."""
        known = self.fixed.flat[cells]
        return np.log(np.where(np.isnan(known), self.left[cells // self.fixed.shape[1], 0], known))

    def expected_log_likelihood(self, statistics: Any) -> float:
        cells, counts = self.rows.locate(statistics)
        own, totals = self.concentration.flat[cells], self.concentration.sum(1)[cells // self.fixed.shape[1]]
        shares = special.digamma(own[own > 0]) - special.digamma(totals[own > 0])
        return float(counts @ self._log_known(cells) + counts[own > 0] @ shares)

    def sample(self, size: int, rng: np.random.Generator) -> Draws:
        shape, free = (size, *self.fixed.shape), self.concentration > 0
        weights = np.where(free, self.concentration, 1.0)  # a Gamma(a) is a Gamma(a + 1) times U^(1/a), taken in logs
        logs = np.where(
            free, np.log(rng.gamma(weights + 1, size=shape)) - rng.exponential(size=shape) / weights, -1e300
        )
        shares = np.maximum(special.softmax(logs, axis=2), 1e-300)
        return {"transition": np.where(free, self.left * shares, self.fixed)}

    def marginal(self, name: str) -> ScaledBeta:
        own = self.concentration
        rest = own.sum(1, keepdims=True) - own
        varies = (own > 0) & (rest > 0)
        known = np.where(own > 0, self.left, self.fixed)
        return ScaledBeta(np.where(varies, own, 1.0), np.where(varies, rest, 1.0), known * ~varies, self.left * varies)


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
