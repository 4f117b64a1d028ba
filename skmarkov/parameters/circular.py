"""Angles."""

from typing import Any

import numpy as np
from scipy import special, stats

from skmarkov._typing import Array
from skmarkov.parameters.base import Parameter

_RADIUS_DF = 16  # with fewer, a narrow posterior is a wedge; with more, a wide one is a thin ring


def is_circular(prior: Any) -> bool:
    """Tell whether a frozen distribution is one on the circle: SciPy's ``vonmises``, but not ``vonmises_line``."""
    return isinstance(prior.dist, type(stats.vonmises)) and bool(np.isinf(prior.support()).all())


class Circular(Parameter):
    """Angles with von Mises priors. Each is charted as the direction of a point in the plane, so it has no seam.

    The point's distance from the origin has a law of its own, and means nothing. So `size` is twice the number of
    free entries.

    Parameters
    ----------
    shape : tuple of int
    distribution : frozen scipy.stats.vonmises
        Its `scale` sets the unit: ``24 / (2 * np.pi)`` for the hour of the day.
    dims
        See :class:`Parameter`.

    Attributes
    ----------
    concentration, centre, period : ndarray of shape `shape`
        The values lie within half a period of the centre.
    """

    domain = (-np.inf, np.inf)

    def __init__(self, shape: tuple[int, ...], distribution: Any, dims: tuple[str, ...] = ()) -> None:
        super().__init__(shape, dims)
        given = dict(zip(("kappa", "loc", "scale"), distribution.args, strict=False)) | distribution.kwds
        self.concentration = self.shaped(given["kappa"])
        self.centre = self.shaped(given.get("loc", 0))
        self.period = 2 * np.pi * self.shaped(given.get("scale", 1))

    @property
    def size(self) -> int:
        return 2 * int(self._free.sum())

    @property
    def _free(self) -> Array:
        return np.isnan(self.fixed)

    def constrain(self, points: Array) -> Array:
        x, y = np.hsplit(points, 2)
        values = self.fixed[None].repeat(len(points), axis=0)
        values[:, self._free] = self.centre[self._free] + self.period[self._free] * np.arctan2(y, 1 + x) / (2 * np.pi)
        return values

    def unconstrain(self, values: Array) -> Array:
        return _point((2 * np.pi * (values - self.centre) / self.period)[:, self._free], 1.0)

    def log_density(self, points: Array) -> Array:
        x, y = np.hsplit(points, 2)
        kappa = self.concentration[self._free]
        of_angle = kappa * (np.cos(np.arctan2(y, 1 + x)) - 1) - np.log(2 * np.pi * special.i0e(kappa))
        half_square = _RADIUS_DF * ((1 + x) ** 2 + y**2) / 2  # is Gamma(df / 2)
        of_radius = special.xlogy(_RADIUS_DF / 2 - 1, half_square) - half_square - special.gammaln(_RADIUS_DF / 2)
        return of_angle + of_radius + np.log(_RADIUS_DF)

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        angles = rng.vonmises(0, self.concentration[self._free], (n_draws, self.size // 2))
        return _point(angles, np.sqrt(rng.chisquare(_RADIUS_DF, angles.shape) / _RADIUS_DF))

    def with_prior(self, prior: Any) -> Parameter:
        if not (hasattr(prior, "dist") and is_circular(prior)):
            raise TypeError("the prior of an angle must be a frozen stats.vonmises")
        return Circular(self.shape, prior, self.dims)

    def with_fixed(self, fixed: Array) -> Parameter:
        if np.isinf(fixed).any():
            raise ValueError("its values must be finite; NaN leaves an entry free")
        return super().with_fixed(fixed)


def _point(angles: Array, radius: Array | float) -> Array:
    """Return coordinates whose origin is at the prior's centre, on the unit circle."""
    return np.hstack([radius * np.cos(angles) - 1, radius * np.sin(angles)])
