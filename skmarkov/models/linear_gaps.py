"""The steps of an autoregression that follow missing rows, which a Kalman filter sums over exactly.

A bridge begins with a whole context, and runs through the gaps until the next one. Bridges with one pattern of gaps
share the filter's gains, and their data enter only through a Gram matrix, so their number costs nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skmarkov._compiled import compiled
from skmarkov._typing import Array
from skmarkov.models.inputs import inputs_of
from skmarkov.models.linear import LOG_TWO_PI, Scaling, System
from skmarkov.models.moments import Moments
from skmarkov.models.runs import Runs

LONGEST_GAP = 128  # in rows; a longer gap starts the sequence anew
MAX_WINDOW = 64  # values in a context and its next row; past it, the filter is too slow
_MAX_WORK = 400_000  # multiplications for one draw, past which the costliest patterns of gaps are left out
_RANK = 1e-14

# The roles of a bridge's rows after its context. A counted row was scored by an earlier call of `partial_fit`.
_MISSING, _SCORED, _COUNTED = range(3)


class Stretches(NamedTuple):
    """The rows ``starts[i]:stops[i]`` that follow a whole context but have none of their own."""

    starts: Array
    stops: Array

    @classmethod
    def of(cls, runs: Runs, order: int, with_tails: bool = False) -> "Stretches":
        """Find them; `with_tails` includes the missing rows that nothing observed follows closely."""
        sequence = np.searchsorted(runs.offsets, runs.starts, side="right") - 1
        unknown = np.append(0, np.cumsum(np.isnan(inputs_of(runs)).any(1)))
        is_joined = (np.diff(sequence) == 0) & (runs.starts[1:] - runs.stops[:-1] <= LONGEST_GAP)
        is_joined &= unknown[runs.starts[1:]] == unknown[runs.stops[:-1]]
        is_whole = runs.stops - runs.starts >= order
        lasts = np.append(np.flatnonzero(~is_joined), len(is_joined))  # of the pieces that no break divides

        first = np.flatnonzero(is_whole)
        last = np.minimum(np.append(first[1:], len(is_whole)), lasts[np.searchsorted(lasts, first)])
        is_closed = is_whole[last] & (last > first)
        stops = np.where(is_closed, runs.starts[last] + order, runs.stops[last])
        if with_tails:
            limits = np.minimum(np.append(runs.starts[1:], len(runs.values)), runs.offsets[sequence + 1])
            stops = np.where(is_closed, stops - 1, np.minimum(stops + LONGEST_GAP, limits[last]))
        starts = runs.stops[first]
        return cls(starts[starts < stops], stops[starts < stops])

    def rows(self, before: int = 0) -> Array:
        """Return all their rows, each stretch led by the rows `before` it."""
        return Runs.rows(self.starts - before, self.stops)


class Filtered(NamedTuple):
    """The filter's `log_densities` (n,) and forecast `means` (n, D) of each step, and its last context's law."""

    log_densities: Array
    means: Array
    context: Array
    covariance: Array


class Bundles(NamedTuple):
    """Bridges in the form that the filter reads; a bundle is one pattern of gaps.

    Bundle i stands for ``counts[i]`` bridges of ``lengths[i]`` steps after their contexts, with these `roles`. For each
    row of its context and each step, `records` has ``depths[i]`` standardised rows (1, inputs, values).
    """

    roles: Array
    lengths: Array
    depths: Array
    counts: Array
    records: Array

    @classmethod
    def each(cls, rows: Array, lengths: Array, scaling: Scaling) -> "Bundles":
        """Make a bundle of each bridge, from the `rows` (n, D + P) of their contexts and steps, with NaN in gaps."""
        stops = np.cumsum(lengths + scaling.order)
        is_missing = np.isnan(rows[Runs.rows(stops - lengths, stops), : len(scaling.centre)]).any(1)
        ones = np.ones(len(lengths), np.int64)
        return cls(np.where(is_missing, _MISSING, _SCORED), lengths, ones, ones, scaling.regressors(rows[:, None]))

    def filtered(self, system: System, order: int) -> Iterator[Filtered]:
        """Run the filter under each draw."""
        return (Filtered(*_filter(maps, order, *self)) for maps in np.ascontiguousarray(system.whitened()[0].mT))

    def log_likelihood(self, system: System, order: int) -> Array:
        """Return the log-likelihood (m,) of the scored rows, in standardised units."""
        return _log_likelihoods(np.ascontiguousarray(system.whitened()[0].mT), order, *self)


@dataclass(frozen=True, eq=False)
class LinearBridges:
    """By pattern of roles, the number of bridges and records (depth, n_rows, 1 + P + D) with their Gram matrix."""

    patterns: dict[bytes, tuple[int, Array]]
    order: int
    side: int

    @classmethod
    def of(cls, runs: Runs, scaling: Scaling) -> "LinearBridges":
        """Gather the bridges of some runs."""
        order, side = scaling.order, len(scaling.centre)
        stretches = Stretches.of(runs, order)
        roles = np.full(len(runs.values), _MISSING, np.int8)
        roles[Runs.rows(runs.starts, runs.stops)] = _COUNTED
        roles[runs.steps(0)] = _SCORED
        starts: dict[bytes, list[int]] = {}
        for start, stop in zip(stretches.starts.tolist(), stretches.stops.tolist(), strict=True):
            starts.setdefault(roles[start:stop].tobytes(), []).append(start)
        patterns = {}
        for key in _affordable({key: len(own) for key, own in starts.items()}, scaling.n_inputs, order, side):
            windows = runs.windows(np.array(starts[key]) + len(key) - 1, order + len(key))
            records = np.nan_to_num(scaling.regressors(windows.reshape(-1, 1, windows.shape[2])))
            patterns[key] = len(windows), _compressed(records.reshape(*windows.shape[:2], -1))
        return cls(patterns, order, side)

    def __add__(self, other: "LinearBridges") -> "LinearBridges":
        patterns = self.patterns | other.patterns
        for key in self.patterns.keys() & other.patterns.keys():
            (count, records), (more, further) = self.patterns[key], other.patterns[key]
            patterns[key] = count + more, _compressed(np.concatenate([records, further]))
        n_inputs = next(iter(patterns.values()))[1].shape[2] - 1 - self.side
        kept = _affordable({key: count for key, (count, _) in patterns.items()}, n_inputs, self.order, self.side)
        return LinearBridges({key: patterns[key] for key in kept}, self.order, self.side)

    @cached_property
    def n_steps(self) -> int:
        """How many rows they score."""
        return sum(count * key.count(_SCORED) for key, (count, _) in self.patterns.items())

    @cached_property
    def bundles(self) -> Bundles:
        """The same, for the filter."""
        counts, roots = zip(*self.patterns.values(), strict=True)
        return Bundles(
            np.frombuffer(b"".join(self.patterns), np.int8).astype(np.int64),
            np.array([len(key) for key in self.patterns]),
            np.array([len(root) for root in roots]),
            np.array(counts),
            np.concatenate([root.swapaxes(0, 1).reshape(-1, root.shape[2]) for root in roots]),
        )


@dataclass(frozen=True, eq=False)
class BridgedMoments(Moments):
    """The moments of the steps that have a whole context, and the `bridges` that hold the others."""

    bridges: LinearBridges

    def __add__(self, other: Moments) -> "BridgedMoments":
        bridges = self.bridges + other.bridges if isinstance(other, BridgedMoments) else self.bridges
        return bridged(Moments.__add__(self, other), bridges)

    __radd__ = __add__


def bridged(moments: Moments, bridges: LinearBridges) -> BridgedMoments:
    """Join the two kinds of statistics."""
    return BridgedMoments(moments.steps, moments.starts, moments.origins, bridges)


def open_from(runs: Runs, order: int) -> Array:
    """Return the first row of each sequence that a bridge to later rows would need."""
    firsts = runs.offsets[1:].copy()
    stops = runs.stops[runs.stops - runs.starts >= order]
    firsts[np.searchsorted(runs.offsets, stops) - 1] = stops - order  # the last in each sequence stands
    return firsts


def _affordable(counts: dict[bytes, int], n_inputs: int, order: int, side: int) -> list[bytes]:
    """Return the patterns that score most rows for their work, up to the limit. The choice reads no value."""
    window = (order + 1) * side
    keys = sorted(key for key in counts if _SCORED in key)
    scored = np.array([key.count(_SCORED) * counts[key] for key in keys])
    depths = np.array([min(counts[key], (order + len(key)) * (side + n_inputs) + 1) for key in keys])
    work = np.array([len(key) for key in keys]) * side * (2 * window**2 + depths * (2 * window + n_inputs))
    best = np.argsort(work / scored, kind="stable")
    return [keys[i] for i in best[np.cumsum(work[best]) <= _MAX_WORK]]


def _compressed(records: Array) -> Array:
    """Return as few records (depth, ...) as have the same Gram matrix."""
    _, sizes, axes = np.linalg.svd(records.reshape(len(records), -1), full_matrices=False)
    return (sizes[:, None] * axes)[sizes > _RANK * sizes[0]].reshape(-1, *records.shape[1:])


@compiled
def _log_likelihoods(
    maps: Array, order: int, roles: Array, lengths: Array, depths: Array, counts: Array, records: Array
) -> Array:
    totals = np.empty(len(maps))
    for m in range(len(maps)):
        totals[m] = _filter(maps[m], order, roles, lengths, depths, counts, records)[0].sum()
    return totals


@compiled
def _filter(
    maps: Array, order: int, roles: Array, lengths: Array, depths: Array, counts: Array, records: Array
) -> tuple[Array, Array, Array, Array]:
    """Filter one value at a time. `maps` (D, k + D) turn a row (1, inputs, window) into standard normal residuals."""
    side = len(maps)
    size = order * side
    n_fixed = records.shape[1] - side
    log_densities = np.zeros(len(roles))
    means = np.empty((len(roles), side))
    window = np.empty((depths.max(), size + side))
    covariance = np.zeros((size + side, size + side))
    step = record = 0
    for bundle in range(len(lengths)):
        depth = depths[bundle]
        for i in range(size):
            for r in range(depth):
                window[r, i] = records[record + i // side * depth + r, n_fixed + i % side]
        record += order * depth
        covariance.fill(0)
        for _ in range(lengths[bundle]):
            for j in range(side):
                _predict(maps[j], size + j, records, record, depth, n_fixed, window, covariance)
                means[step, j] = window[0, size + j]
            for j in range(side if roles[step] != _MISSING else 0):
                variance = covariance[size + j, size + j]
                squares = _observe(size + j, records, record, depth, n_fixed + j, window, covariance)
                if roles[step] == _SCORED:
                    log_densities[step] -= (counts[bundle] * (LOG_TWO_PI + np.log(variance)) + squares / variance) / 2
            _shift(side, depth, window, covariance)
            record += depth
            step += 1
    return log_densities, means, window[0, :size], covariance[:size, :size]


@compiled
def _predict(
    own: Array, at: int, records: Array, record: int, depth: int, n_fixed: int, window: Array, covariance: Array
) -> None:
    """Fill in the law of entry `at` of the window, from the entries before it."""
    scale = 1 / own[n_fixed + at]
    for r in range(depth):
        total = 0.0
        for i in range(n_fixed):
            total += own[i] * records[record + r, i]
        for i in range(at):
            total += own[n_fixed + i] * window[r, i]
        window[r, at] = -scale * total
    doubt = 0.0
    for i in range(at):
        total = 0.0
        for k in range(at):
            total += own[n_fixed + k] * covariance[i, k]
        covariance[i, at] = covariance[at, i] = -scale * total
        doubt += own[n_fixed + i] * total
    covariance[at, at] = scale**2 * (1 + max(doubt, 0.0))


@compiled
def _observe(at: int, records: Array, record: int, depth: int, column: int, window: Array, covariance: Array) -> float:
    """Condition the window on its entry `at`; return the sum of the squared errors of its forecasts."""
    precision = 1 / covariance[at, at]
    squares = 0.0
    for r in range(depth):
        error = records[record + r, column] - window[r, at]
        squares += error**2
        for i in range(len(covariance)):
            window[r, i] += covariance[at, i] * precision * error
    for i in range(len(covariance)):
        gain = covariance[i, at] * precision * (i != at)
        for k in range(len(covariance)):
            covariance[i, k] -= gain * covariance[at, k]
    for i in range(len(covariance)):
        covariance[at, i] = covariance[i, at] = 0
    return squares


@compiled
def _shift(side: int, depth: int, window: Array, covariance: Array) -> None:
    """Drop the oldest row of the window."""
    size = len(covariance) - side
    for i in range(size):
        for r in range(depth):
            window[r, i] = window[r, i + side]
        for k in range(size):
            covariance[i, k] = covariance[i + side, k + side]
