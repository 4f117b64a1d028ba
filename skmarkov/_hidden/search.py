"""The search for the posterior's modes: EM from many guesses at once, on a subsample first."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from skmarkov._draws import take
from skmarkov._hidden import guesses
from skmarkov._hidden.atoms import posterior_modes
from skmarkov._hidden.gradients import Gradient
from skmarkov._hidden.grouping import Grouping, Move, Removal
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
_WORTH_A_ROUND = 4.0  # nats
_N_MOVES = 8
_CHEAP = 30.0  # nats of cost below which a move is tried whatever it promises
_OPTIMISM = 3.0  # further nats of cost for each that it promises, since EM improves on both
_MAX_MENDED = 2**18  # rows times symbols
_MAX_SCREENED = 30  # coordinates
_MAX_POINTS = 5
_LEAST_GAIN_A_ROW = 2e-5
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
        return float(self.values[0])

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
        points = guesses.features(data.rows[:, 0, : len(is_label)], is_label, size, self.rng)
        found = self._from_guesses(guesses.first_guesses(points, data.restart, size, self.rng), data)
        is_rugged = is_label.any() or self.model.loss.n_lags or not self.model.has_symbol_parameters
        for _ in range(_MAX_RESTARTS if is_rugged else 0):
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
        points = guesses.features(data.rows[:, 0, : len(is_label)], is_label, size, self.rng)
        for _ in range(2 * size):
            best = found.best
            for options in self._rearrangements(found.points[0], points, data):
                found |= self._from_guesses(options, data, best)
                if found.best > best + _WORTH_A_ROUND:
                    break
            self.is_confirmed &= found.best < best + _TIE
            if found.best < best + _WORTH_A_ROUND or self.is_stopped:
                break
        return found

    def _rearrangements(self, point: Array, points: Array, data: Observations) -> Iterator[Array]:
        """Yield batches of guesses (n, m) that may lead higher than a point, the likeliest first."""
        grouping = Grouping(self.model, point, data, self.rng)
        if not self.symmetry.is_full:
            yield guesses.renamed(grouping.symbols, self.model.n_symbols, self.rng)
        if not self._can_regroup:
            return
        removals = self._removals(grouping, data)
        yield from self._regrouped(grouping, removals, points)
        if removals[0].cost < _CHEAP:  # a wasted symbol may hold part of the missing regime, and so hide it
            leaner = self._fit_guesses(removals[0].without[:, None], data)
            grouping = Grouping(self.model, leaner[0], data, self.rng)
            without = np.where(grouping.symbols == removals[0].freed, removals[0].without, grouping.symbols)
            yield from self._regrouped(grouping, [removals[0]._replace(without=without)], points)

    def _removals(self, grouping: Grouping, data: Observations) -> list[Removal]:
        """Return the ways to give up a symbol, the cheapest first."""
        freed, without = grouping.removals(_N_MOVES - 1)
        heights = self.model.log_posterior(data)(self._fit_guesses(np.c_[without, grouping.symbols], data))
        costs = heights[-1] - np.maximum(heights[:-1], -1e300)
        return [Removal(costs[i], freed[i], without[:, i]) for i in np.argsort(costs)]

    def _regrouped(self, grouping: Grouping, removals: list[Removal], points: Array) -> Iterator[Array]:
        """Yield the likeliest guesses (n, m) that give up one symbol and use it to split another, if there are any."""
        gains, sides = grouping.splits(points)
        gains -= self._n_own_parameters / 2  # what a split gains by chance
        moves = [
            Move(gain - removal.cost, split, sides[:, cut], removal)
            for split in range(len(gains))
            for cut in np.argsort(-gains[split])[: max(2, _N_MOVES // (len(gains) * len(removals)))]
            for removal in removals
            if (gain := gains[split, cut]) > -np.inf and split != removal.freed
            if removal.cost < _CHEAP + _OPTIMISM * max(gain, 0)
        ]
        if moves:
            yield grouping.after(sorted(moves, key=lambda move: -move.profit), _N_MOVES)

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
        least_gain = max(0.1, _LEAST_GAIN_A_ROW * len(data.rows))
        return self.climb(self._fit_guesses(symbols, data), data, rival, least_gain)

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
        """Take EM steps from each point until it stops gaining, or cannot hope to come near the best or a `rival`.

        EM heeds the prior only roughly, so a gain in log Z counts too: climbs to one mode then end at one height.
        """
        reached = points.copy()
        values = np.full(len(points), -np.inf)
        log_partitions = np.full(len(points), -np.inf)
        active = np.arange(len(points))
        for step in range(_MAX_STEPS):
            draws = self.space.constrain(points)
            expected = self.model.expectations(self.model.recursion(draws, data))
            heights = expected.log_partition + self.space.log_density(points)
            with np.errstate(invalid="ignore"):  # an impossible point gains NaN
                gains = np.maximum(heights - values[active], expected.log_partition - log_partitions[active])
                has_gained = (gains > 0) & (heights > -np.inf)
                reached[active[has_gained]] = points[has_gained]
                values[active[has_gained]] = heights[has_gained]
                log_partitions[active[has_gained]] = expected.log_partition[has_gained]
                lag = max(rival, values.max()) - values[active]
            has_hope = min(_MAX_STEPS - step, 40) * gains > lag - _MARGIN / 3
            goes_on = has_gained & (gains > least_gain) & has_hope
            if not len(active := active[goes_on]):
                break
            points = self._maximise(draws, expected, data)[goes_on]
        self.is_stopped |= bool(self.report("search"))
        return Climbers.ranked(reached, values)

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
