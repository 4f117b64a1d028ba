"""All that inference sees of an observed chain: a tempered target."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from skmarkov._typing import Array, Draws
from skmarkov.inference.factors import MAX_CORRELATED
from skmarkov.inference.modes import Mode, find_modes
from skmarkov.parameters import ParameterSpace

MAX_COORDINATES = 1000
NO_MASS = "The likelihood of X is zero or undefined at every value tried. Check the model, `prior` and `fixed`."
_MAX_NEWTON = 64  # past this many coordinates, the curvature comes from the guesses


class Likelihood(Protocol):
    """The log-likelihood (m,) of some steps under each draw."""

    @property
    def statistics(self) -> Any:
        """What a law in closed form needs of those steps."""

    def __call__(self, draws: Draws) -> Array: ...


class Target(Protocol):
    """A prior times a likelihood to the power `alpha`. Called on coordinates (m, size), it gives their log density."""

    alpha: float
    space: ParameterSpace
    coords: Mapping[str, Any]
    likelihood: Likelihood
    is_smooth: bool  # enough for Gaussian quadrature
    is_natural: bool  # whether it is known to be a product of natural factors
    n_starts: int  # how many guesses to climb from

    def __call__(self, points: Array) -> Array: ...

    def guesses(self, size: int, rng: np.random.Generator) -> Array:
        """Return coordinates (size, d) spread roughly like the target."""

    def closed_form(self, or_near: bool) -> tuple[Any, Likelihood] | None:
        """Return the target as a conjugate law, or perhaps one near it; and the likelihood that makes that exact."""


def modes_of(target: Target, rough: bool = False) -> list[Mode]:
    """Return the modes that matter, heaviest first. They do not depend on any seed.

    If `rough` will do and the guesses are good, their mean and covariance stand in for the one mode.
    """
    size = target.space.size
    if size > MAX_COORDINATES:
        raise ValueError(
            f"{size:,} free parameters are past the limit of {MAX_COORDINATES:,} for a posterior with no closed "
            "form, and for alpha='calibrate'. Lower the order, or keep the default family, prior and initial."
        )
    n_guesses = max(min(50 * size, 10**7 // size), 32 * target.n_starts**2)
    points = target.guesses(n_guesses, np.random.default_rng(0))
    if size > _MAX_NEWTON and target.n_starts == 1:
        return [_summarise(points, 0.0)]
    values = target(points)
    if rough and target.n_starts == 1 and size <= MAX_CORRELATED and np.isfinite(values).all():
        mode = _summarise(points, values.max())
        distances = (np.linalg.solve(mode.root, (points - mode.point).T) ** 2).sum(0)
        has_ties = np.any(np.diff(np.sort(points, axis=0), axis=0) == 0)  # as when guesses hit a boundary
        if np.var(values + distances / 2) < 0.25 * size and not has_ties:
            return [mode]
    width = float(np.clip(np.median(points.std(0)), 1e-8, 0.1))
    if not (modes := find_modes(target, points[np.argsort(-values)[: target.n_starts]], width)):
        raise ValueError(NO_MASS)
    return modes


def _summarise(points: Array, value: float) -> Mode:
    offsets = points - points.mean(0)
    covariance = offsets.T @ offsets / len(points)
    return Mode(points.mean(0), np.linalg.cholesky(covariance + np.diag(1e-10 * np.diag(covariance) + 1e-24)), value)
