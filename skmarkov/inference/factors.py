"""The factors of variational families: exponential families on unconstrained coordinates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from skmarkov._typing import Array

MAX_CORRELATED = 30  # past this many coordinates, a Gaussian factor keeps the correlations that it started with
_ASYMPTOTIC = 25  # from this shape on, a series gives Gamma quantiles to 1e-5 of a standard deviation
_LOG_RATIO = 0, 1, -1 / 6, 1 / 36, -1 / 270, 1 / 4320, 1 / 17010, -139 / 5443200, 1 / 204120  # Temme's log λ(η)
_SHARPEST = 1e20  # past this shape, the spread of a Gamma is lost to rounding


class Factor(ABC):
    """The law of the coordinates `where`, with density proportional to exp(natural parameters · statistics)."""

    where: Array

    @property
    def n_normals(self) -> int:
        """How many standard normal numbers make one draw."""
        return len(self.where)

    @property
    def blocks(self) -> Array:
        """A number for each coordinate; those with different numbers are independent."""
        return np.arange(len(self.where))

    @abstractmethod
    def transport(self, normals: Array) -> Array:
        """Turn standard normal numbers (m, n_normals) into draws (m, len(where))."""

    @abstractmethod
    def measure(self, points: Array) -> tuple[Array, Array]:
        """Return the log density (m,) and the statistics (m, k) at points (m, len(where))."""

    @abstractmethod
    def moved(self, step: Array) -> "Factor | None":
        """Add `step` (k,) to the natural parameters; return None if that leaves no distribution."""


@dataclass(frozen=True, eq=False)
class Gaussian(Factor):
    """``mean + root @ z``. Its statistics are z and the products of z's entries `rows` and `columns`."""

    where: Array
    mean: Array
    root: Array
    rows: Array
    columns: Array

    @classmethod
    def near(cls, where: Array, mode: Array, precision: Array, independent: bool = False) -> "Gaussian":
        """Match the mode (d,) and curvature (d, d) of a density."""
        block, each = precision[np.ix_(where, where)], np.arange(len(where))
        root = _root_of_inverse(np.diag(np.diag(block)) if independent else block)
        pairs = (each, each) if independent or len(where) > MAX_CORRELATED else np.triu_indices(len(where))
        return cls(where, mode[where], root, *pairs)

    @property
    def blocks(self) -> Array:
        return np.zeros(len(self.where), np.intp)

    def transport(self, normals: Array) -> Array:
        return self.mean + normals @ self.root.T

    def measure(self, points: Array) -> tuple[Array, Array]:
        z = (points - self.mean) @ np.linalg.inv(self.root).T
        constant = np.log(np.diag(self.root) * np.sqrt(2 * np.pi)).sum()
        return -0.5 * (z**2).sum(1) - constant, np.hstack([z, z[:, self.rows] * z[:, self.columns]])

    def moved(self, step: Array) -> "Gaussian | None":
        size, bend = len(self.mean), np.zeros(self.root.shape)
        bend[self.rows, self.columns] = step[size:]
        precision = np.eye(size) - bend - bend.T
        if np.linalg.eigvalsh(precision)[0] < 0.05:
            return None
        mean = self.mean + self.root @ np.linalg.solve(precision, step[:size])
        return replace(self, mean=mean, root=self.root @ _root_of_inverse(precision))


def _root_of_inverse(precision: Array) -> Array:
    """Return an upper triangular R with ``R @ R.T`` the inverse of `precision`."""
    return np.linalg.inv(np.linalg.cholesky(precision + 1e-13 * np.diag(np.diag(precision))).T)


@dataclass(frozen=True, eq=False)
class Dirichlet(Factor):
    """Groups of log ratios, each to one more entry of its group, whose shares are Dirichlet. A group of one is a Beta.

    `groups` (E,) numbers the group of each entry in rising order, `is_charted` (E,) marks all but the last of each,
    and `concentration` is (E,).
    """

    where: Array
    groups: Array
    is_charted: Array
    concentration: Array

    @classmethod
    def near(cls, where: Array, mode: Array, precision: Array, sizes: Any = None) -> "Dirichlet":
        """Match the mode and curvature of a density, with `sizes` coordinates in each group; 1 by default."""
        sizes = np.ones(len(where), np.intp) if sizes is None else sizes
        groups = np.arange(len(sizes)).repeat(sizes + 1)
        flat = cls(where, groups, np.diff(groups, append=len(sizes)) == 0, np.ones(len(groups)))
        log_shares = flat._log_shares(mode[None, where])[0]
        slopes = np.maximum(-np.exp(log_shares) * np.expm1(log_shares), 1e-30)
        totals = np.bincount(groups[flat.is_charted], np.diag(precision)[where]) / np.bincount(
            groups, slopes * flat.is_charted
        )
        return replace(flat, concentration=np.clip(totals[groups] * np.exp(log_shares), 0.05, _SHARPEST))

    @property
    def n_normals(self) -> int:
        return len(self.groups)

    @property
    def blocks(self) -> Array:
        return self.groups[self.is_charted]

    @property
    def _firsts(self) -> Array:
        return np.flatnonzero(np.diff(self.groups, prepend=-1))

    def _log_shares(self, points: Array) -> Array:
        logits = np.zeros((len(points), len(self.groups)))
        logits[:, self.is_charted] = points
        logits -= np.maximum.reduceat(logits, self._firsts, axis=1)[:, self.groups]
        return logits - np.logaddexp.reduceat(logits, self._firsts, axis=1)[:, self.groups]

    def transport(self, normals: Array) -> Array:
        logs = _log_gamma_quantile(self.concentration, normals)
        return (logs - logs[:, ~self.is_charted][:, self.groups])[:, self.is_charted]

    def measure(self, points: Array) -> tuple[Array, Array]:
        # Each log share is taken from that of its mean, so that nothing cancels however large the concentrations.
        totals = np.bincount(self.groups, self.concentration)
        v = self._log_shares(points) - np.log(self.concentration / totals[self.groups])
        excess = np.add.reduceat((np.expm1(v) - v) * self.concentration, self._firsts, axis=1)
        return _log_peak(self.concentration) - _log_peak(totals) - excess.sum(1), np.hstack([points, excess])

    def moved(self, step: Array) -> "Dirichlet | None":
        slopes, bends = np.split(step, [len(self.where)])
        concentration = self.concentration * (1 - bends[self.groups])
        concentration[self.is_charted] += slopes
        concentration[~self.is_charted] -= np.bincount(self.groups[self.is_charted], slopes)
        return replace(self, concentration=concentration) if np.all(concentration > 0.05 * self.concentration) else None


@dataclass(frozen=True, eq=False)
class Gamma(Factor):
    """Coordinates u for which ``shape * exp(power * (u - mode))`` is Gamma(shape); an inverse Gamma if power < 0."""

    where: Array
    mode: Array
    shape: Array
    power: float

    @classmethod
    def near(cls, where: Array, mode: Array, precision: Array, power: float = 1.0) -> "Gamma":
        """Match the mode and curvature of a density."""
        return cls(where, mode[where], np.clip(np.diag(precision)[where] / power**2, 0.05, _SHARPEST), power)

    def transport(self, normals: Array) -> Array:
        return self.mode + (_log_gamma_quantile(self.shape, normals) - np.log(self.shape)) / self.power

    def measure(self, points: Array) -> tuple[Array, Array]:
        v = self.power * (points - self.mode)
        excess = np.expm1(v) - v
        constant = _log_peak(self.shape) + len(self.shape) * np.log(abs(self.power))
        return constant - excess @ self.shape, np.hstack([v, excess])

    def moved(self, step: Array) -> "Gamma | None":
        slope, bend = np.split(step, 2)
        shape, rate = self.shape + slope - bend, self.shape - bend
        if np.any(np.minimum(shape, rate) < 0.05 * self.shape):
            return None
        return replace(self, mode=self.mode + np.log(shape / rate) / self.power, shape=shape)


def _log_peak(shape: Array) -> float:
    """Sum the greatest log densities of the logarithms of Gamma variables; for a large shape, by Stirling's series."""
    direct = shape * (np.log(shape) - 1) - special.gammaln(shape)
    return float(np.where(shape < 1000, direct, np.log(shape / 2 / np.pi) / 2 - 1 / (12 * shape)).sum())


def _log_gamma_quantile(shape: Array, normals: Array) -> Array:
    """Return the logs of the quantiles of Gamma laws (k,) at the levels of standard normal numbers (m, k)."""
    logs, is_large = np.empty(normals.shape), shape >= _ASYMPTOTIC
    if is_large.any():
        logs[:, is_large] = _by_series(shape[is_large], normals[:, is_large])
    if not is_large.all():
        logs[:, ~is_large] = _by_inversion(shape[~is_large], normals[:, ~is_large])
    return logs


def _by_series(shape: Array, normals: Array) -> Array:
    """Use Temme's expansion, which is many times faster than inversion."""
    eta = normals / np.sqrt(shape)
    first = polyval(eta, [-1 / 3, 1 / 36, 1 / 1620, -7 / 6480, 5 / 18144, -11 / 382725])
    second = polyval(eta, [-7 / 405, -7 / 2592, 533 / 204120, -1579 / 2099520])
    eta = eta + (first + (second + 449 / 102060 / shape) / shape) / shape
    return np.log(shape) + polyval(eta, _LOG_RATIO)


def _by_inversion(shape: Array, normals: Array) -> Array:
    shapes, tails, is_low = np.broadcast_to(shape, normals.shape), special.ndtr(-abs(normals)), normals < 4
    quantiles = special.gammaincinv(shapes, np.where(normals < 0, tails, 1 - tails))
    quantiles[~is_low] = special.gammainccinv(shapes[~is_low], tails[~is_low])
    logs, is_tiny = np.log(np.maximum(quantiles, 1e-300)), quantiles < 1e-100
    logs[is_tiny] = (special.log_ndtr(normals[is_tiny]) + special.gammaln(shapes[is_tiny] + 1)) / shapes[is_tiny]
    return logs
