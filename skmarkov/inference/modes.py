"""Modes and their curvature, from a batched log density and perhaps its gradient."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from skmarkov._typing import Array

LogDensity = Callable[[Array], Array]  # points (m, d) -> (m,); -inf outside the support, never NaN
ValueAndGradient = Callable[[Array, Array], tuple[Array, Array]]  # points, steps for differences -> (m,), (m, d)

_STEP = 0.3  # in posterior standard deviations: wide enough to see through rounding and the kinks of a loss
_FRACTIONS = np.array([3, 1, 0.4, 0.1, 0.02, 0.002])
_WIDEST = 5.0  # priors are about 1 wide in these coordinates, so no flat direction is taken as wider than this
_NEGLIGIBLE = 12.0
_FEW_COORDINATES = 20  # up to this many, d (d + 1) values cost less than 2 d gradients


class Mode(NamedTuple):
    """A local maximum `point` (d,) of height `value`, near which the covariance is ``root @ root.T``."""

    point: Array
    root: Array
    value: float

    @property
    def log_mass(self) -> float:
        """Laplace's approximation to the log of the integral around the mode."""
        return self.value + np.linalg.slogdet(self.root)[1] + len(self.point) / 2 * np.log(2 * np.pi)


def find_modes(
    log_density: LogDensity,
    starts: Array,
    width: float = 0.1,
    max_iter: int = 40,
    gradient: ValueAndGradient | None = None,
) -> list[Mode]:
    """Climb from `starts` (m, d) by Newton's method; return the distinct modes that matter, heaviest first.

    Each is found to within a fraction of its width, of which `width` is a first guess. The list is empty if the
    density is zero at every start.
    """
    values = log_density(starts)
    if not np.isfinite(values).any():
        return []
    points, values = starts[np.isfinite(values)], values[np.isfinite(values)]
    climbing = list(map(Mode, points, _axis_widths(log_density, points, values, width), values))
    found: list[Mode] = []
    gradient = gradient if starts.shape[1] > _FEW_COORDINATES else None
    for _ in range(max_iter):
        if not (climbing := _distinct(climbing, found)):
            break
        climbed, gains, is_settled = _newton_step(log_density, gradient, climbing)
        best = max(mode.value for mode in found + climbed)
        found += [mode for mode, settled in zip(climbed, is_settled, strict=True) if settled]
        has_hope = np.array([mode.value for mode in climbed]) + max_iter * gains > best - 2 * _NEGLIGIBLE
        climbing = [mode for mode, goes_on in zip(climbed, ~is_settled & has_hope, strict=True) if goes_on]
    found = sorted(_distinct(found + climbing, []), key=lambda mode: -mode.log_mass)
    return [mode for mode in found if mode.log_mass > found[0].log_mass - _NEGLIGIBLE]


def summit(function: LogDensity, start: Mode) -> float:
    """Return the greatest value of a smooth function that can be reached from a mode of a density like it.

    The top may lie at infinity, as for a probability of 0; the climb then ends within about 1e-3 of it.
    """
    nudges = 1e-3 * start.root.T
    offsets = np.vstack([np.zeros(len(nudges)), nudges, -nudges])
    floor = function(start.point[None])[0] - 1e3  # infinity would spoil the search's steps

    def depth(move: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            values = np.fmax(function(start.point + start.root @ move + offsets), floor)
        return -values[0], np.subtract(*np.split(values[1:], 2)) / -2e-3

    options = {"ftol": 1e-15, "gtol": 1e-3 / len(nudges), "maxcor": 50}
    return -float(minimize(depth, np.zeros(len(nudges)), jac=True, method="L-BFGS-B", options=options).fun)


def _distinct(modes: list[Mode], known: list[Mode]) -> list[Mode]:
    """Drop each mode that lies within a standard deviation of a higher or a known one."""
    kept: list[Mode] = []
    for mode in sorted(modes, key=lambda mode: -mode.value):
        if all(np.linalg.norm(np.linalg.solve(other.root, mode.point - other.point)) > 1 for other in known + kept):
            kept.append(mode)
    return kept


def _around(log_density: LogDensity, points: Array, offsets: Array) -> Array:
    """Evaluate at points (m, d) plus offsets (m, k, d)."""
    return log_density((points[:, None] + offsets).reshape(-1, points.shape[1])).reshape(offsets.shape[:2])


def _axis_widths(log_density: LogDensity, points: Array, values: Array, width: float) -> Array:
    """Return diagonal roots (m, d, d) that give the density's width along each axis, within a small factor."""
    size = points.shape[1]
    roots = np.tile(width * np.eye(size), (len(points), 1, 1))
    for _ in range(8):
        sides = _around(log_density, points, _STEP * np.hstack([roots, -roots]))
        curvature = np.abs(2 * values[:, None] - sides[:, :size] - sides[:, size:]) / _STEP**2
        change = np.clip(curvature + (np.einsum("mii->mi", roots) / _WIDEST) ** 2, 1e-4, 1e4) ** -0.5
        roots *= change[:, None]
        if np.all(abs(np.log(change)) < 3):
            break
    return roots


def _newton_step(
    log_density: LogDensity, gradient: ValueAndGradient | None, modes: list[Mode]
) -> tuple[list[Mode], Array, Array]:
    """Move each mode uphill and refit its root; also return the gains, and which have arrived."""
    points, roots, values = map(np.array, zip(*modes, strict=True))
    if gradient is None:
        rise, curvature, is_inside = _from_values(log_density, points, roots, values)
    else:
        rise, curvature, is_inside = _from_gradients(gradient, points, roots)
    sizes, axes = np.linalg.eigh(curvature + roots.mT @ roots / _WIDEST**2)
    sizes = np.where(is_inside[:, None], np.maximum(abs(sizes), 0.02), 25.0)  # |size| climbs away from a saddle too
    whitening = axes / np.sqrt(sizes)[:, None]
    roots, slope = roots @ whitening, np.einsum("mij,mi->mj", whitening, rise)
    steps = _FRACTIONS[:, None] * np.einsum("mij,mj->mi", roots, slope)[:, None]
    trials = _around(log_density, points, steps)
    gains = np.maximum(trials.max(1) - values, 0)
    points = points + (gains > 0)[:, None] * steps[np.arange(len(modes)), trials.argmax(1)]
    foretold = values + (slope**2).sum(1) / 2  # for the full step
    is_quadratic = (abs(trials[:, 1] - foretold) < 0.05) & (gains < 3)
    is_settled = is_inside & ((gains < 0.1) | is_quadratic) & np.all((sizes > 0.02) & (sizes < 16), axis=1)
    return list(map(Mode, points, roots, values + gains)), gains, is_settled


def _from_values(log_density: LogDensity, points: Array, roots: Array, values: Array) -> tuple[Array, Array, Array]:
    """Return gradients and negative Hessians along the columns of `roots`, and whether they could be measured."""
    size = points.shape[1]
    i, j = np.triu_indices(size, 1)
    offsets = _STEP * np.vstack([np.eye(size), np.eye(size)[i] + np.eye(size)[j]]) @ roots.mT
    rises = _around(log_density, points, np.hstack([offsets, -offsets])) - values[:, None]
    is_inside = abs(rises).max(1) < 1e100
    ahead, behind = np.hsplit(np.where(is_inside[:, None], rises, 0.0), 2)
    bends = -(ahead + behind) / _STEP**2
    curvature = bends[:, :size, None] * np.eye(size)
    curvature[:, i, j] = curvature[:, j, i] = (bends[:, size:] - bends[:, i] - bends[:, j]) / 2
    return (ahead - behind)[:, :size] / (2 * _STEP), curvature, is_inside


def _from_gradients(gradient: ValueAndGradient, points: Array, roots: Array) -> tuple[Array, Array, Array]:
    """Do `_from_values` with 2 d gradients in the place of d (d + 1) values."""
    count, size = points.shape
    offsets = _STEP * np.hstack([roots.mT, -roots.mT])
    axis_widths = 1 / np.linalg.norm(np.linalg.inv(roots), axis=1)
    steps = (_STEP / 10 * axis_widths).repeat(2 * size, axis=0)
    values, slopes = gradient((points[:, None] + offsets).reshape(-1, size), steps)
    is_inside = abs(values.reshape(count, -1)).max(1) < 1e100
    heights = np.where(is_inside[:, None], values.reshape(count, -1), 0.0)
    ahead, behind = np.hsplit(is_inside[:, None, None] * (slopes.reshape(offsets.shape) @ roots), 2)
    bends = (behind - ahead) / (2 * _STEP)
    return np.subtract(*np.hsplit(heights, 2)) / (2 * _STEP), (bends + bends.mT) / 2, is_inside
