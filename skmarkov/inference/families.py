"""The families of posteriors for an observed chain. Each is a function of the tempered target."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from skmarkov._draws import log_sum_exp
from skmarkov._typing import Array
from skmarkov.inference.modes import Mode
from skmarkov.inference.posteriors import ConjugatePosterior, SampledPosterior, TemperedPosterior, VariationalPosterior
from skmarkov.inference.products import Product, independent_gaussians, joint_gaussian, natural_product
from skmarkov.inference.sampler import effective_size, sample_posterior
from skmarkov.inference.target import NO_MASS, Target, modes_of
from skmarkov.inference.variational import even_normals, maximise_elbo
from skmarkov.parameters import ParameterSpace

_MIN_ESS = 2000


class Solution(NamedTuple):
    """A posterior, and how the search for it ended."""

    posterior: TemperedPosterior
    n_iter: int = 1
    converged: bool = True


Family = Callable[[Target, np.random.Generator], Solution]


def _variational(
    match: Callable[[ParameterSpace, Array, Array], Product], target: Target, rng: np.random.Generator
) -> Solution:
    space = target.space
    optima = []
    if not space.size:
        return _enumerate(target)
    for mode in modes_of(target, rough=True):
        inverse = np.linalg.inv(mode.root)
        start = match(space, mode.point, inverse.T @ inverse)
        optima.append(maximise_elbo(target, start, target.is_smooth))
    best = max(optima, key=lambda optimum: optimum.elbo)
    if best.elbo == -np.inf:
        raise ValueError(
            "The likelihood of X is zero for some values that the prior allows, so no member of this family has a "
            "finite ELBO. Narrow the support of the prior, or use family='exact'."
        )
    return Solution(VariationalPosterior(target, best.product), best.n_iter, best.converged)


def _natural(target: Target, rng: np.random.Generator) -> Solution:
    if (closed := target.closed_form(or_near=True)) is not None:
        return Solution(ConjugatePosterior(target, *closed))
    return _variational(natural_product, target, rng)


def _exact(target: Target, rng: np.random.Generator) -> Solution:
    if (closed := target.closed_form(or_near=False)) is not None:
        return Solution(ConjugatePosterior(target, *closed))
    if target.is_natural:
        return _natural(target, rng)
    if target.space.atoms() is not None:
        return _enumerate(target)
    modes = modes_of(target)
    if len(modes) == 1 and (fit := _reweigh(target, modes[0], rng)):
        return fit
    found = sample_posterior(target, modes, _MIN_ESS, rng)
    posterior = SampledPosterior(target, found.points, found.weights, found.log_evidence, found.ess)
    return Solution(posterior, found.n_iter, found.converged)


def _weighted(target: Target, points: Array, log_weights: Array, ess: float) -> Solution:
    if (total := float(log_sum_exp(log_weights))) == -np.inf:
        raise ValueError(NO_MASS)
    return Solution(SampledPosterior(target, points, np.exp(log_weights - total), total, ess))


def _enumerate(target: Target) -> Solution:
    """Weigh every point of a finite space, such as the single point that is left when all is fixed."""
    space: Any = target.space
    points, log_mass = space.atoms()
    return _weighted(target, points, target(points) - space.log_density(points) + log_mass, np.inf)


def _reweigh(target: Target, mode: Mode, rng: np.random.Generator) -> Solution | None:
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
