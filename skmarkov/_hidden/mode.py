"""The mode of a posterior in the parameters' own units, which is not its mode in the sampler's coordinates."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from skmarkov._checks import check_numbers
from skmarkov._draws import take
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Finite, Parameter, ParameterSpace
from skmarkov.posterior import WeightedDraws

_N_STARTS = 256
_REACH = 6.0  # posterior standard deviations
_STEP = 1e-3  # of differences, in the same unit
_NUDGE = 1e-5  # in coordinates
_ABYSS = 1e6  # nats below its start at which the search finds an impossible point; infinity would spoil its steps
_MAX_COORDINATES = 200


def posterior_mode(log_partition: Callable[[Draws], Array], posterior: WeightedDraws) -> Draws:
    """Return the highest point near the best of a posterior's draws, as one draw."""
    space = posterior.prior
    if (atoms := space.atoms()) is not None:
        draws = space.constrain(atoms[0])
        return take(draws, [int(np.argmax(log_partition(draws) + atoms[1]))])
    check_numbers(space.size, "A mode takes too long to find for so many parameters.", _MAX_COORDINATES)
    is_free = np.concatenate([[not isinstance(own, Finite)] * own.size for own in space.values()]).astype(bool)
    points = _with_commonest_atoms(space.unconstrain(posterior.sample(_N_STARTS, random_state=0)), ~is_free)

    def height(points: Array) -> Array:
        with np.errstate(all="ignore"):
            heights = log_partition(space.constrain(points)) + _log_prior(space, points)
        return np.where(np.isfinite(heights), heights, -np.inf)

    heights = height(points)
    origin = points[heights.argmax()]
    axes = np.diag(np.maximum(points.std(axis=0), _NUDGE))[is_free]
    nudges = _STEP * np.r_[np.zeros((1, len(axes))), np.eye(len(axes)), -np.eye(len(axes))]

    def depth_and_slope(move: Array) -> tuple[float, Array]:
        depths = np.minimum(heights.max() - height(origin + (move + nudges) @ axes), _ABYSS)
        return depths[0], np.subtract(*np.split(depths[1:], 2)) / (2 * _STEP)

    found = minimize(depth_and_slope, nudges[0], jac=True, bounds=[(-_REACH, _REACH)] * len(axes), method="L-BFGS-B")
    return space.constrain((origin + found.x @ axes)[None])


def _with_commonest_atoms(points: Array, is_discrete: Array) -> Array:
    if not is_discrete.any():
        return points
    _, kinds, counts = np.unique(points[:, is_discrete], axis=0, return_inverse=True, return_counts=True)
    return points[kinds == counts.argmax()]


def _log_prior(space: ParameterSpace, points: Array) -> Array:
    """Return the prior's log density (m,) over the values and not the coordinates, up to a constant."""
    charted = [name for name, own in space.items() if own.size and not isinstance(own, Finite)]
    return space.log_density(points) - sum(_log_volume(space[name], points[:, space.slices[name]]) for name in charted)


def _log_volume(parameter: Parameter, points: Array) -> Array:
    """Return the log (m,) of the volume of values that a unit of coordinates maps to."""
    nudges = _NUDGE * np.eye(parameter.size)
    volumes = np.empty(len(points))
    for row, point in enumerate(points):
        slopes = parameter.constrain(point + nudges) - parameter.constrain(point - nudges)
        volumes[row] = np.log(np.linalg.svdvals(slopes.reshape(parameter.size, -1))).sum()
    return volumes
