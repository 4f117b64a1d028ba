"""The families of posteriors for an observed chain. Each is a function of the tempered target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skmarkov._draws import log_sum_exp
from skmarkov._typing import Array
from skmarkov.inference.factors import MAX_CORRELATED
from skmarkov.inference.modes import Mode, find_modes
from skmarkov.inference.posteriors import ConjugatePosterior, SampledPosterior, TemperedPosterior, VariationalPosterior
from skmarkov.inference.products import Product, independent_gaussians, joint_gaussian, natural_product
from skmarkov.inference.sampler import effective_size, sample_posterior
from skmarkov.inference.variational import even_normals, maximise_elbo
from skmarkov.models.base import ChainModel
from skmarkov.parameters import ParameterSpace

MAX_COORDINATES = 1000
_MAX_NEWTON = 64  # past this many coordinates, the curvature comes from the model's guesses
_MIN_ESS = 2000


@dataclass(frozen=True)
class Target:
    """The prior times the likelihood to the power `alpha`, as a log density of the model's coordinates."""

    model: ChainModel
    alpha: float

    def __call__(self, points: Array) -> Array:
        size, space = max(32, 2**23 // max(points.shape[1], 32) ** 2), self.model.space_
        if len(points) > size:
            return np.concatenate([self(points[start : start + size]) for start in range(0, len(points), size)])
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            tempered = self.alpha * self.model.log_likelihood(space.constrain(points), self.model.statistics_)
            values = tempered + space.log_density(points)
        return np.where(values < np.inf, values, -np.inf)

    def modes(self, rough: bool = False) -> list[Mode]:
        """Return the modes that matter, heaviest first. They do not depend on any seed.

        If `rough` will do and the model's guesses are good, their mean and covariance stand in for the one mode.
        """
        size, n_starts = self.model.space_.size, self.model.n_starts
        if size > MAX_COORDINATES:
            raise ValueError(
                f"{size:,} free parameters are past the limit of {MAX_COORDINATES:,} for a posterior with no closed "
                "form, and for alpha='calibrate'. Lower the order, or keep the default family, prior and initial."
            )
        n_guesses = max(min(50 * size, 10**7 // size), 32 * n_starts**2)
        points = self.model.guesses(self.alpha, n_guesses, np.random.default_rng(0))
        if size > _MAX_NEWTON and n_starts == 1:
            return [_summarise(points, 0.0)]
        values = self(points)
        if rough and n_starts == 1 and size <= MAX_CORRELATED and np.isfinite(values).all():
            mode = _summarise(points, values.max())
            distances = (np.linalg.solve(mode.root, (points - mode.point).T) ** 2).sum(0)
            has_ties = np.any(np.diff(np.sort(points, axis=0), axis=0) == 0)  # as when guesses hit a boundary
            if np.var(values + distances / 2) < 0.25 * size and not has_ties:
                return [mode]
        width = float(np.clip(np.median(points.std(0)), 1e-8, 0.1))
        if not (modes := find_modes(self, points[np.argsort(-values)[:n_starts]], width)):
            raise ValueError(_NO_MASS)
        return modes


def _summarise(points: Array, value: float) -> Mode:
    offsets = points - points.mean(0)
    covariance = offsets.T @ offsets / len(points)
    return Mode(points.mean(0), np.linalg.cholesky(covariance + np.diag(1e-10 * np.diag(covariance) + 1e-24)), value)


_NO_MASS = "The likelihood of X is zero or undefined at every value tried. Check the model, `prior` and `fixed`."


class Fit(NamedTuple):
    """A posterior, and how the search for it ended."""

    posterior: TemperedPosterior
    n_iter: int = 1
    converged: bool = True


Family = Callable[[Target, np.random.Generator], Fit]


def _variational(
    match: Callable[[ParameterSpace, Array, Array], Product], target: Target, rng: np.random.Generator
) -> Fit:
    space, optima = target.model.space_, []
    if not space.size:
        return _enumerate(target)
    for mode in target.modes(rough=True):
        inverse = np.linalg.inv(mode.root)
        start = match(space, mode.point, inverse.T @ inverse)
        optima.append(maximise_elbo(target, start, target.model.is_smooth))
    best = max(optima, key=lambda optimum: optimum.elbo)
    if best.elbo == -np.inf:
        raise ValueError(
            "The likelihood of X is zero for some values that the prior allows, so no member of this family has a "
            "finite ELBO. Narrow the support of the prior, or use family='exact'."
        )
    return Fit(VariationalPosterior(target.model, best.product), best.n_iter, best.converged)


def _natural(target: Target, rng: np.random.Generator) -> Fit:
    if (law := target.model.conjugate(target.alpha)) is not None:
        return Fit(ConjugatePosterior(target.model, target.alpha, law))
    return _variational(natural_product, target, rng)


def _exact(target: Target, rng: np.random.Generator) -> Fit:
    if target.model.is_beta_exact() or target.model.conjugate(target.alpha) is not None:
        return _natural(target, rng)
    if target.model.space_.atoms() is not None:
        return _enumerate(target)
    modes = target.modes()
    if len(modes) == 1 and (fit := _reweigh(target, modes[0], rng)):
        return fit
    found = sample_posterior(target, modes, _MIN_ESS, rng)
    posterior = SampledPosterior(target.model, target.alpha, found.points, found.weights, found.log_evidence, found.ess)
    return Fit(posterior, found.n_iter, found.converged)


def _weighted(target: Target, points: Array, log_weights: Array, ess: float) -> Fit:
    if (total := float(log_sum_exp(log_weights))) == -np.inf:
        raise ValueError(_NO_MASS)
    return Fit(SampledPosterior(target.model, target.alpha, points, np.exp(log_weights - total), total, ess))


def _enumerate(target: Target) -> Fit:
    """Weigh every point of a finite space, such as the single point that is left when all is fixed."""
    space = target.model.space_
    points, log_mass = space.atoms()
    return _weighted(target, points, target(points) - space.log_density(points) + log_mass, np.inf)


def _reweigh(target: Target, mode: Mode, rng: np.random.Generator) -> Fit | None:
    """Weigh evenly spread points, placed by a first round about the mode. In few dimensions this rivals quadrature."""
    if len(mode.point) > 8:
        return None
    points, log_weights = _around(target, mode.point, mode.root, even_normals(2048, len(mode.point)))
    if effective_size(log_weights) < 200:
        return None
    weights = softmax(log_weights)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(points.T, aweights=weights)))
    normals = even_normals(8192, len(mode.point), int(rng.integers(2**31)))
    points, log_weights = _around(target, weights @ points, 0.8 * root, normals)
    ess = effective_size(log_weights)
    return _weighted(target, points, log_weights, ess) if ess > _MIN_ESS else None


def _around(target: Target, centre: Array, root: Array, normals: Array) -> tuple[Array, Array]:
    """Stretch the tails of normal vectors, and return them as points with log weights whose sum is the evidence."""
    stretch = 0.9 / np.sqrt(len(centre))
    points = centre + np.sinh(stretch * normals) / stretch @ root.T
    slopes = (np.log(np.cosh(stretch * normals) * np.sqrt(2 * np.pi)) + normals**2 / 2).sum(1)
    return points, target(points) + slopes + np.linalg.slogdet(root)[1] - np.log(len(points))


FAMILIES: dict[str, Family] = {
    "beta": _natural,
    "gaussian": partial(_variational, joint_gaussian),
    "meanfield": partial(_variational, independent_gaussians),
    "exact": _exact,
}
