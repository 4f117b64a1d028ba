"""The search for the posterior's modes: EM from many guesses at once, on a subsample first."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skmarkov._draws import take
from skmarkov._hidden import guesses
from skmarkov._hidden.atoms import posterior_modes
from skmarkov._hidden.gradients import Gradient
from skmarkov._hidden.grouping import Grouping, Move
from skmarkov._hidden.model import Expectations, HiddenModel
from skmarkov._hidden.observations import Observations
from skmarkov._hidden.symmetry import Symmetry
from skmarkov._recursions import Recursion
from skmarkov._typing import Array, Draws

_MARGIN = 15.0  # nats below the best point at which another stops mattering
_TIE = 2.0  # nats within which two climbs have reached one height
_N_CONVINCING = 4  # climbs that must tie for the search to look no further, unless the fit shows misfit
_MAX_RESTARTS = 3
_DOUBT = 12.0  # nats that a path pays for each row in which it leaves a guess
_N_MOVES = 8
_CHEAP = 30.0  # nats of cost below which a move is tried whatever it promises
_OPTIMISM = 3.0  # further nats of cost for each that it promises, since EM improves on both
_MAX_MENDED = 2**18  # rows times symbols
_MAX_SCREENED = 30  # coordinates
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

    @property
    def best(self) -> float:
        return self.values[0]

    @property
    def n_at_top(self) -> int:
        """How many points are as high as the best."""
        return int(np.sum(self.values >= self.best - _TIE))

    def __or__(self, other: "Climbers") -> "Climbers":
        return self.ranked(np.vstack([self.points, other.points]), np.r_[self.values, other.values])


class Search:
    """Finds points near the modes that matter.

    After :meth:`run`, `is_confirmed` tells whether independent guesses led to the best of them.
    """

    def __init__(
        self, model: HiddenModel, symmetry: Symmetry, rng: np.random.Generator, report: Callable[[str], bool | None]
    ) -> None:
        self.model = model
        self.space = model.space
        self.symmetry = symmetry
        self.rng = rng
        self.report = report
        self.estimated: set[str] = set()
        self.is_confirmed = True
        self.is_stopped = False

    def run(self, data: Observations, is_label: Array) -> Climbers:
        """Return a few distinct points."""
        size = self.model.n_symbols
        if self.model.loss.is_noiseless:  # the data show the symbols, so there is nothing to guess
            return self._distinct(self._screen(self.climb(np.zeros((1, self.space.size)), data), data), data)
        sample = self.model.subsample(data, max(2000, 500 * size, 5 * self.space.size))
        found = self._screen(self._explore(sample, is_label), sample)
        if not np.isfinite(found.values[0]):
            return found
        is_doubtful = found.n_at_top < _N_CONVINCING
        self.is_confirmed = found.n_at_top > 1
        if is_doubtful or not self.symmetry.is_full:
            found = self._improve(found, sample, is_label)
        if sample is not data:
            found = self._refine(self._distinct(found, sample), data, len(sample.rows))
        if self._can_regroup and not (is_doubtful and sample is data):
            found = self._mend(found, data, is_label, is_doubtful)
        return self._distinct(found, sample)

    def _explore(self, data: Observations, is_label: Array) -> Climbers:
        """Climb from the first guesses; and, where splits are a poor guide, from more until several agree."""
        size = self.model.n_symbols
        points = guesses.features(data.rows[:, 0], is_label, size, self.rng)
        found = self._from_guesses(guesses.first_guesses(points, data.restart, size, self.rng), data)
        for _ in range(_MAX_RESTARTS if is_label.any() or not self.model.has_symbol_parameters else 0):
            if found.n_at_top >= _N_CONVINCING or self.is_stopped or not np.isfinite(found.values[0]):
                break
            found |= self._from_guesses(guesses.further_guesses(points, data.restart, size, self.rng), data, found.best)
        return found

    def _refine(self, found: Climbers, data: Observations, n_rows_before: int) -> Climbers:
        """Climb on more data, a few points at a time, until near enough for a faster method to finish."""
        if len(data.rows) > 40 * n_rows_before:  # a step on all the rows is dear, so come close first
            found = self._refine(found, self.model.subsample(data, len(data.rows) // 8), len(data.rows))
        n_batches = 1 + len(found.points) * len(data.rows) * self.model.n_symbols // _MAX_WEIGHTS
        batches = np.array_split(found.points, min(n_batches, len(found.points)))
        found = self.climb(batches[0], data, least_gain=2)
        for batch in batches[1:]:
            found |= self.climb(batch, data, rival=found.best, least_gain=2)
        return found

    def _mend(self, found: Climbers, data: Observations, is_label: Array, is_doubtful: bool) -> Climbers:
        """If the best point explains some stretches of the data badly, improve it on a sample that holds them."""
        if not np.isfinite(found.best) or self.is_stopped:
            return found
        grouping = Grouping(self.model, found.points[0], data, self.rng)
        misfits = grouping.misfits(is_label)
        if not (len(misfits) or is_doubtful or grouping.has_vague_symbol):
            return found
        sample = data.subsample(_MAX_MENDED // self.model.n_symbols, misfits)
        if sample is data:
            return self._improve(found, data, is_label)
        before = self.climb(found.points[:1], sample)
        after = self._improve(before, sample, is_label) if np.isfinite(before.best) else before
        if after.best > before.best + _TIE:
            found |= self._refine(self._distinct(after, sample), data, len(sample.rows))
        return found

    def _improve(self, found: Climbers, data: Observations, is_label: Array) -> Climbers:
        """Regroup and rename the best point's symbols for as long as that leads higher."""
        size = self.model.n_symbols
        points = guesses.features(data.rows[:, 0], is_label, size, self.rng)
        for _ in range(2 * size):
            best = found.best
            grouping = Grouping(self.model, found.points[0], data, self.rng)
            if self._can_regroup and (regrouped := self._regrouped(grouping, points, data)):
                found |= self._from_guesses(np.transpose(regrouped), data, best)
            if not self.symmetry.is_full:
                found |= self._from_guesses(guesses.renamed(grouping.symbols, size, self.rng), data, best)
            if found.best < best + _TIE or self.is_stopped:
                break
            self.is_confirmed = False
        return found

    def _regrouped(self, grouping: Grouping, points: Array, data: Observations) -> list[Array]:
        """Return the likeliest guesses (n,) that give up one symbol and use it to split another."""
        gains, sides = grouping.splits(points)
        gains -= self._n_own_parameters / 2  # what a split gains by chance
        removed, without = grouping.removals(_N_MOVES - 1)
        heights = self.model.log_posterior(data)(self._fit_guesses(np.c_[without, grouping.symbols], data))
        costs = np.where(np.isfinite(heights[:-1]), heights[-1] - np.maximum(heights[:-1], -1e300), np.inf)
        moves = [
            Move(gains[split, cut] - cost, split, sides[:, cut], freed, guess)
            for split in range(len(gains))
            for cut in np.argsort(-gains[split])[:2]
            for freed, guess, cost in zip(removed, without.T, costs, strict=True)
            if split != freed and gains[split, cut] > -np.inf and cost < _CHEAP + _OPTIMISM * max(gains[split, cut], 0)
        ]
        return grouping.after(sorted(moves, key=lambda move: -move.profit), _N_MOVES)

    @property
    def _n_own_parameters(self) -> float:
        """How many parameters EM fits for each symbol's loss."""
        own = (self.space[name] for name in self.estimated if self.space[name].dims[:1] == ("symbol",))
        return sum(parameter.size for parameter in own) / self.model.n_symbols

    @property
    def _can_regroup(self) -> bool:
        return self.model.n_symbols > 1 and self._n_own_parameters > 0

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
        if self.space.size > _MAX_SCREENED:
            return found
        if modes := posterior_modes(self.space, log_density, found.points[:8], gradient=Gradient(self.model, data)):
            found |= Climbers.ranked(np.array([mode.point for mode in modes]), np.array([mode.value for mode in modes]))
        return found

    def _from_guesses(self, symbols: Array, data: Observations, rival: float = -np.inf) -> Climbers:
        return self.climb(self._fit_guesses(symbols, data), data, rival)

    def _fit_guesses(self, symbols: Array, data: Observations) -> Array:
        """Make the guesses (n, m) agree with the shift and with all that is known, and return a point for each."""
        model = self.model
        draws = take(model.centre, [0] * symbols.shape[1])
        doubt = np.multiply(symbols[:, None] != model.dynamics.windows[:, -1, None], _DOUBT, order="C")
        losses = model.losses(model.centre, data.usable, data.known)(slice(None))
        doubt[np.isinf(losses[..., 0])] = np.inf
        recursion = Recursion(model.dynamics.trellis, *model.dynamics.laws(draws), doubt.__getitem__, data.restart, 1.0)
        expected = model.expectations(recursion)
        expected.weights[expected.weights < 0.01] = 0  # a trace of a far regime would swamp a narrow one
        return self._maximise(draws, expected, data, is_first=True)

    def _maximise(self, draws: Draws, expected: Expectations, data: Observations, is_first: bool = False) -> Array:
        estimate = self.model.dynamics.estimate(expected.flow, expected.first, self.space)
        estimate |= self.model.loss.estimate(data.usable, expected.weights, None if is_first else draws)
        self.estimated |= set(estimate)
        return self.space.unconstrain(draws | estimate)

    def climb(self, points: Array, data: Observations, rival: float = -np.inf, least_gain: float = 0.1) -> Climbers:
        """Take EM steps from each point until it stops gaining, or cannot hope to come near the best or a `rival`."""
        best = points.copy()
        values = np.full(len(points), -np.inf)
        active = np.arange(len(points))
        for step in range(_MAX_STEPS):
            draws = self.space.constrain(points)
            expected = self.model.expectations(self.model.recursion(draws, data))
            heights = expected.log_partition + self.space.log_density(points)
            is_higher = heights > values[active]
            gains = np.subtract(heights, values[active], where=is_higher, out=np.zeros(len(active)))
            best[active[is_higher]] = points[is_higher]
            values[active[is_higher]] = heights[is_higher]
            lag = max(rival, values.max()) - values[active] if is_higher.any() else gains
            goes_on = (gains > least_gain) & (min(_MAX_STEPS - step, 40) * gains > lag - _MARGIN / 3)
            if not len(active := active[goes_on]):
                break
            points = self._maximise(draws, expected, data)[goes_on]
        self.is_stopped |= bool(self.report("search"))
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
