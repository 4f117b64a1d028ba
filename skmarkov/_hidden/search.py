"""The search for the posterior's modes: EM from many guesses at once, on a subsample first."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skmarkov._draws import take
from skmarkov._hidden import guesses
from skmarkov._hidden.model import Expectations, HiddenModel
from skmarkov._hidden.observations import Observations
from skmarkov._hidden.symmetry import Symmetry
from skmarkov._recursions import Recursion
from skmarkov._typing import Array, Draws
from skmarkov.inference.modes import find_modes

_MARGIN = 15.0  # nats below the best point at which another stops mattering
_MAX_POINTS = 5
_MAX_STEPS = 100
_MAX_WEIGHTS = 2**24


class Climbers(NamedTuple):
    """Points (m, d) with their log posterior densities (m,), highest first."""

    points: Array
    values: Array

    @classmethod
    def ranked(cls, points: Array, values: Array) -> "Climbers":
        order = np.argsort(-values, kind="stable")
        return cls(points[order], values[order])

    def __or__(self, other: "Climbers") -> "Climbers":
        return self.ranked(np.vstack([self.points, other.points]), np.r_[self.values, other.values])


class Search:
    """Finds points near the modes that matter."""

    def __init__(
        self, model: HiddenModel, symmetry: Symmetry, rng: np.random.Generator, report: Callable[[str], None]
    ) -> None:
        self.model, self.space, self.symmetry, self.rng, self.report = model, model.space, symmetry, rng, report
        self.estimated: set[str] = set()

    def run(self, data: Observations, is_label: Array) -> Climbers:
        """Return a few distinct points."""
        if self.model.loss.is_noiseless:  # the data show the symbols, so there is nothing to guess
            return self._distinct(self._screen(self.climb(np.zeros((1, self.space.size)), data), data), data)
        sample = self.model.subsample(data, max(2000, 500 * self.model.n_symbols, 5 * self.space.size))
        points = guesses.features(sample.rows[:, 0], is_label, self.rng)
        found = self._from_guesses(
            guesses.first_guesses(points, sample.restart, self.model.n_symbols, self.rng), sample
        )
        found = self._improve(self._screen(found, sample), points, sample)
        found = self._distinct(found, sample)
        if sample is data:
            return found
        if len(data.rows) > 40 * len(sample.rows):  # a step on all the rows is dear, so come close first
            found = self._refine(found, self.model.subsample(data, len(data.rows) // 8))
        return self._distinct(self._refine(found, data), sample)

    def _refine(self, found: Climbers, data: Observations) -> Climbers:
        """Climb on more data, a few points at a time, until near enough for a faster method to finish."""
        n_batches = 1 + len(found.points) * len(data.rows) * self.model.n_symbols // _MAX_WEIGHTS
        batches = np.array_split(found.points, min(n_batches, len(found.points)))
        found = self.climb(batches[0], data, least_gain=2)
        for batch in batches[1:]:
            found |= self.climb(batch, data, rival=found.values[0], least_gain=2)
        return found

    def _improve(self, found: Climbers, points: Array, data: Observations) -> Climbers:
        """Regroup and rename the best point's symbols for as long as that leads higher."""
        size = self.model.n_symbols
        for _ in range(size if np.isfinite(found.values[0]) else 0):
            regroups = size > 3 or (size == 3 and np.mean(found.values > found.values[0] - 1) < 0.5)
            if self.symmetry.is_full and not regroups:
                break
            best, membership = found.values[0], self._memberships(found.points[:1], data)[..., 0]
            if regroups:
                found |= self._from_guesses(guesses.regrouped(membership, points), data, best)
            if not self.symmetry.is_full:
                found |= self._from_guesses(guesses.renamed(membership, self.rng), data, best)
            if found.values[0] < best + 1:
                break
        return found

    def _screen(self, found: Climbers, data: Observations) -> Climbers:
        """Where EM has no step for some parameters, try many values of them from the prior, and climb by Newton."""
        if not self._unestimated:
            return found
        points, fresh = found.points[self.rng.integers(len(found.points), size=500)], self.space.draw(500, self.rng)
        for where in self._unestimated:
            points[:, where] = fresh[:, where]
        log_density = self.model.log_posterior(data)
        tried = Climbers.ranked(points, log_density(points))
        found |= self.climb(tried.points[:8], data) if self.estimated else Climbers(tried.points[:8], tried.values[:8])
        if self.space.size <= 30 and (modes := find_modes(log_density, found.points[:8])):
            found |= Climbers.ranked(np.array([mode.point for mode in modes]), np.array([mode.value for mode in modes]))
        return found

    def _from_guesses(self, memberships: Array, data: Observations, rival: float = -np.inf) -> Climbers:
        """Make the guesses (n, K, m) agree with the shift and the known symbols, fit each, and climb."""
        model, draws = self.model, take(self.model.centre, [0] * memberships.shape[2])
        last = model.dynamics.windows[:, -1]
        doubt = -np.log(0.02 / model.n_symbols + memberships[:, last])
        if data.known is not None:
            doubt[(data.known[:, None] >= 0) & (data.known[:, None] != last)] = np.inf
        doubt = np.ascontiguousarray(doubt)
        recursion = Recursion(model.dynamics.trellis, *model.dynamics.laws(draws), doubt.__getitem__, data.restart, 2.0)
        return self.climb(self._maximise(draws, model.expectations(recursion), data, is_first=True), data, rival)

    def _maximise(self, draws: Draws, expected: Expectations, data: Observations, is_first: bool = False) -> Array:
        estimate = self.model.dynamics.estimate(expected.flow, expected.first, self.space)
        estimate |= self.model.loss.estimate(data.usable, expected.weights, None if is_first else draws)
        self.estimated |= set(estimate)
        return self.space.unconstrain(draws | estimate)

    def climb(self, points: Array, data: Observations, rival: float = -np.inf, least_gain: float = 0.1) -> Climbers:
        """Take EM steps from each point until it stops gaining, or cannot hope to come near the best or a `rival`."""
        best, values, active = points.copy(), np.full(len(points), -np.inf), np.arange(len(points))
        for step in range(_MAX_STEPS):
            draws = self.space.constrain(points)
            expected = self.model.expectations(self.model.recursion(draws, data))
            heights = np.nan_to_num(
                expected.log_partition + self.space.log_density(points), nan=-np.inf, neginf=-np.inf
            )
            is_higher = heights > values[active]
            gains = np.subtract(heights, values[active], where=is_higher, out=np.zeros(len(active)))
            best[active[is_higher]], values[active[is_higher]] = points[is_higher], heights[is_higher]
            lag = max(rival, values.max()) - values[active] if is_higher.any() else gains
            goes_on = (gains > least_gain) & (min(_MAX_STEPS - step, 40) * gains > lag - _MARGIN / 3)
            points = self._maximise(draws, expected, data)[goes_on]
            if not len(active := active[goes_on]):
                break
        self.report("search")
        return Climbers.ranked(best, values)

    def _memberships(self, points: Array, data: Observations) -> Array:
        return self.model.expectations(self.model.recursion(self.space.constrain(points), data)).weights

    def _distinct(self, found: Climbers, data: Observations) -> Climbers:
        """Keep the high points that differ in how they group the rows."""
        points = found.points[found.values >= found.values[0] - _MARGIN][: 4 * _MAX_POINTS]
        kept = [0]
        if len(points) > 1:
            roots = np.sqrt(self._memberships(points, data)).T.copy()
        for m in range(1, len(points)):
            overlap = roots[kept] @ roots[m].T / len(data.rows)
            matched = np.take_along_axis(overlap, self.symmetry.match(-overlap)[..., None], axis=2)
            if matched.sum((1, 2)).max() < 0.97 or self._is_apart(points[m], points[kept]):
                kept.append(m)
        return Climbers(points[kept[:_MAX_POINTS]], found.values[kept[:_MAX_POINTS]])

    def _is_apart(self, point: Array, others: Array) -> bool:
        """Whether a point is far from all others in the parameters that EM has no step for."""
        return all(any(abs(point - other)[where].max() > 0.3 for where in self._unestimated) for other in others)

    @property
    def _unestimated(self) -> list[slice]:
        return [
            where for name, where in self.space.slices.items() if name not in self.estimated and self.space[name].size
        ]
