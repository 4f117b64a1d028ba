"""The modes of a posterior in which some entries have discrete priors.

Such an entry makes the density a staircase, on which Newton's method is lost. So we hold those entries at their atoms,
climb in the others, and try the neighbouring atoms for as long as they matter.
"""

import numpy as np

from skmarkov._typing import Array
from skmarkov.inference.modes import LogDensity, Mode, ValueAndGradient, find_modes
from skmarkov.parameters import Finite, ParameterSpace

_MAX_CELLS = 48
_FINE = 0.1  # nats between neighbouring atoms, below which the stairs are as good as a slope
_NEGLIGIBLE = 8.0  # nats of mass
_HOPELESS = 50.0  # nats of height, before the other entries have followed


def posterior_modes(
    space: ParameterSpace,
    log_density: LogDensity,
    starts: Array,
    width: float = 0.1,
    gradient: ValueAndGradient | None = None,
) -> list[Mode]:
    """Do as :func:`find_modes`, with a mode for each choice of atoms that matters."""
    entries = [parameter for parameter in space.values() for _ in range(parameter.size)]
    discrete = {axis: entry for axis, entry in enumerate(entries) if isinstance(entry, Finite)}
    if not discrete:
        return find_modes(log_density, starts, width, gradient=gradient)

    def is_steep(axis: int) -> bool:
        points = np.array([starts[0], *_neighbours(starts[0], {axis: discrete[axis]})])
        log_likelihood = log_density(points) - space.log_density(points)
        return not log_likelihood.min() > log_likelihood.max() - _FINE

    if not (steep := {axis: entry for axis, entry in discrete.items() if is_steep(axis)}):
        return find_modes(log_density, starts, width)
    return _explore(log_density, steep, starts, width)


def _neighbours(point: Array, entries: dict[int, Finite]) -> list[Array]:
    """Return the points that have one of the entries at the next atom up or down."""
    points = []
    for axis, entry in entries.items():
        cell = int(entry.cell(point[axis]))
        for other in {max(cell - 1, 0), min(cell + 1, len(entry.atoms) - 1)} - {cell}:
            points.append(point.copy())
            points[-1][axis] = entry.cell_moments(other)[0]
    return points


def _explore(log_density: LogDensity, entries: dict[int, Finite], starts: Array, width: float) -> list[Mode]:
    """Visit the choices of atoms, the most promising first."""
    waiting = [(np.inf, start) for start in starts]
    visited: set[tuple] = set()
    modes: list[Mode] = []
    while waiting and len(visited) < _MAX_CELLS:
        promise, start = waiting.pop(0)
        cells = tuple(entry.cell(start[axis]) for axis, entry in entries.items())
        if cells in visited and promise < np.inf:  # two of the given starts may share their atoms
            continue
        visited.add(cells)
        if not (found := _within_cells(log_density, entries, start, width)):
            continue
        modes = sorted(modes + found, key=lambda mode: -mode.log_mass)
        if found[0].log_mass > modes[0].log_mass - _NEGLIGIBLE and (points := _neighbours(found[0].point, entries)):
            offers = zip(log_density(np.array(points)), points, strict=True)
            waiting += [(height, point) for height, point in offers if height > modes[0].value - _HOPELESS]
            waiting.sort(key=lambda offer: -offer[0])
    modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - _NEGLIGIBLE]
    return [*modes, _covering(modes)] if waiting and modes else modes


def _within_cells(log_density: LogDensity, entries: dict[int, Finite], start: Array, width: float) -> list[Mode]:
    """Climb with the entries held in their cells, over which each mode then spreads."""
    held = list(entries)
    free = np.delete(np.arange(len(start)), held)
    middle = start.copy()
    spread = np.zeros(len(start))
    for axis, entry in entries.items():
        middle[axis], spread[axis] = entry.cell_moments(entry.cell(start[axis]))

    def completed(points: Array) -> Array:
        full = np.tile(middle, (len(points), 1))
        full[:, free] = points
        return full

    if not len(free):
        value = log_density(middle[None])[0]
        return [Mode(middle, np.diag(spread), value)] if value > -np.inf else []
    modes = []
    for mode in find_modes(lambda points: log_density(completed(points)), start[None, free], width):
        root = np.diag(spread)
        root[np.ix_(free, free)] = mode.root
        modes.append(Mode(completed(mode.point[None])[0], root, mode.value))
    return modes


def _covering(modes: list[Mode]) -> Mode:
    """Return one twice as wide as all of these together, and as heavy as the first, for the atoms left unvisited."""
    points = np.array([mode.point for mode in modes])
    offsets = points - points.mean(0)
    covariance = modes[0].root @ modes[0].root.T + 4 * offsets.T @ offsets / len(points)
    wide = Mode(points.mean(0), np.linalg.cholesky(covariance), 0.0)
    return wide._replace(value=modes[0].log_mass - wide.log_mass)
