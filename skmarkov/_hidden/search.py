"""The search for the posterior's modes: EM from many guesses at once, on a subsample first."""

from collections.abc import Callable, Iterator

import numpy as np

from skmarkov._core.gradients import Gradient
from skmarkov._core.model import JointModel, summing
from skmarkov._core.observations import Observations
from skmarkov._draws import joined
from skmarkov._hidden import guesses
from skmarkov._hidden.atoms import posterior_modes
from skmarkov._hidden.climbing import MARGIN, TIE, Climbers, Climbing
from skmarkov._hidden.grouping import Grouping, Move, Removal
from skmarkov._hidden.groups import Group
from skmarkov._hidden.symmetry import Symmetry
from skmarkov._typing import Array
from skmarkov.parameters.effects import Effects

_N_CONVINCING = 4  # climbs that must tie for the search to look no further, unless the fit shows misfit
_MAX_RESTARTS = 3
_WORTH_A_ROUND = 4.0  # nats
_N_MOVES = 8
_CHEAP = 30.0  # nats of cost below which a move is tried whatever it promises
_OPTIMISM = 3.0  # further nats of cost for each that it promises, since EM improves on both
_MAX_MENDED = 2**18  # rows times symbols
_N_SCREENED = 500
_MAX_SCREENED = 30  # coordinates
_MAX_CLUSTERED = 2**20  # rows times states
_SAME_GROUPING = 0.97
_MAX_POINTS = 5
_MAX_WEIGHTS = 2**24


class Search(Climbing):
    """Finds points near the modes that matter.

    After :meth:`run`, `is_confirmed` tells whether independent guesses led to the best of them.
    """

    def __init__(
        self, model: JointModel, symmetry: Symmetry, rng: np.random.Generator, report: Callable[[str], bool | None]
    ) -> None:
        super().__init__(model, report)
        self.symmetry = symmetry
        self.rng = rng
        self.is_confirmed = True

    def run(self, data: Observations, is_label: Array) -> Climbers:
        """Return a few distinct points."""
        sample = self.model.subsample(data, max(2000, 500 * self.model.n_symbols, 5 * self.space.size))
        if self.model.loss.is_noiseless:  # the data show the symbols, so there is nothing to guess
            found = self._screen(self.climb(np.zeros((1, self.space.size)), data), data)
        elif data.known is not None and data.known.min() >= 0:
            found = self._screen(self.from_guesses(data.known[:, None], data), data)
        else:
            found = self._find_symbols(data, sample, is_label)
        if self.symmetry.clusters is None or not np.isfinite(found.best):
            return self._distinct(found, sample)
        found = self._find_clusters(found, data)
        if self._can_regroup:
            found = self._mend(found, data, is_label, is_doubtful=False)
        if self.model.dynamics.varies:  # EM takes no heed of the spans and covariates, and may misjudge the shares
            found = self._by_newton(self._distinct(found, sample).points, data)
        points, values = self._distinct(found, sample)
        ordered = [self.symmetry.clusters.sort(self.space.constrain(point[None]), np.ones(1)) for point in points]
        return Climbers(self.space.unconstrain(joined(ordered)), values)

    def _find_symbols(self, data: Observations, sample: Observations, is_label: Array) -> Climbers:
        """Search with all clusters alike."""
        found = self._screen(self._explore(sample, is_label), sample)
        if not np.isfinite(found.best):
            return found
        if self._lacks_em_step:
            found = self._regroup_by_newton(found, sample, is_label)
        is_doubtful = not _is_convincing(found)
        self.is_confirmed = found.count_within(TIE) > 1
        if is_doubtful or not self.symmetry.is_full:
            found = self._improve(found, sample, is_label)
        if sample is not data:
            found = self._refine(self._distinct(found, sample), data, len(sample.rows))
        if self._can_regroup and not (is_doubtful and sample is data):
            found = self._mend(found, data, is_label, is_doubtful)
        return found

    def _find_clusters(self, found: Climbers, data: Observations) -> Climbers:
        """Guess each sequence's cluster from its path under the best point, until several guesses agree."""
        n_clusters = self.space["cluster_share"].shape[0]
        sample = self.model.subsample(data, _MAX_CLUSTERED // len(self.model.symbol))
        if sample is not data:
            found = self.climb(found.points[:1], sample)
        for attempt in range(1 + _MAX_RESTARTS):
            grouping = Grouping(self.model, found.points[0], sample, self.rng)
            current = grouping.clusters if attempt else None
            clusters = guesses.cluster_guesses(grouping.symbols, sample, n_clusters, current, self.rng)
            found |= self.from_guesses(grouping.symbols[:, None], sample, found.best, clusters)
            if _is_convincing(found) or self.is_stopped:
                break
        self.is_confirmed &= found.count_within(TIE) > 1
        return found if sample is data else self._refine(self._distinct(found, sample), data, len(sample.rows))

    def _explore(self, data: Observations, is_label: Array) -> Climbers:
        """Climb from the first guesses; and, where splits are a poor guide, from more until several agree."""
        size = self.model.n_symbols
        points = guesses.features(data.rows[:, 0, : len(is_label)], is_label, size, self.rng)
        found = self.from_guesses(guesses.first_guesses(points, data.restart, size, self.rng), data)
        is_rugged = is_label.any() or self.model.loss.n_lags or not self.model.has_symbol_parameters
        for _ in range(_MAX_RESTARTS if is_rugged else 0):
            if _is_convincing(found) or self.is_stopped or not np.isfinite(found.values[0]):
                break
            found |= self.from_guesses(guesses.further_guesses(points, data.restart, size, self.rng), data, found.best)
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
        if after.best > before.best + TIE:
            found |= self._refine(self._distinct(after, sample), data, len(sample.rows))
        return found

    def _improve(self, found: Climbers, data: Observations, is_label: Array) -> Climbers:
        """Regroup and rename the best point's symbols for as long as that leads higher."""
        size = self.model.n_symbols
        points = guesses.features(data.rows[:, 0, : len(is_label)], is_label, size, self.rng)
        for _ in range(2 * size):
            best = found.best
            grouping = Grouping(self.model, found.points[0], data, self.rng)
            for options in self._rearrangements(grouping, points, data):
                found |= self.from_guesses(options, data, best, grouping.clusters)
                if found.best > best + _WORTH_A_ROUND:
                    break
            self.is_confirmed &= found.best < best + TIE
            if found.best < best + _WORTH_A_ROUND or self.is_stopped:
                break
        return found

    def _rearrangements(self, grouping: Grouping, points: Array, data: Observations) -> Iterator[Array]:
        """Yield batches of guesses (n, m) that may lead higher, the likeliest first."""
        if not self.symmetry.is_full:
            yield guesses.renamed(grouping.symbols, self.model.n_symbols, self.rng)
        if not self._can_regroup:
            return
        removals = self._removals(grouping, data)
        yield from self._regrouped(grouping, removals, points)
        if removals[0].cost < _CHEAP:  # a wasted symbol may hold part of the missing regime, and so hide it
            leaner = self.fit_guesses(removals[0].without[:, None], data, grouping.clusters)
            grouping = Grouping(self.model, leaner[0], data, self.rng)
            without = np.where(grouping.symbols == removals[0].freed, removals[0].without, grouping.symbols)
            yield from self._regrouped(grouping, [removals[0]._replace(without=without)], points)

    def _removals(self, grouping: Grouping, data: Observations) -> list[Removal]:
        """Return the ways to give up a symbol, the cheapest first."""
        freed, without = grouping.removals(_N_MOVES - 1)
        fitted = self.fit_guesses(np.c_[without, grouping.symbols], data, grouping.clusters)
        heights = self.model.log_posterior(data)(fitted)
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
    def _lacks_em_step(self) -> bool:
        """Whether only Newton's method can fit the loss to a guess, and the model is small enough for it."""
        model = self.model
        if self._can_regroup or self.space.size > _MAX_SCREENED or model.loss.n_window > 1 or model.n_symbols == 1:
            return False
        return bool(self._unestimated.keys() - model.dynamics.parameters().keys())

    @property
    def _can_regroup(self) -> bool:
        return self.model.n_symbols > 1 and self._n_own_parameters > 0

    def _screen(self, found: Climbers, data: Observations) -> Climbers:
        """Where EM has no step for some parameters, try many values of them from the prior, and climb by Newton."""
        if not self._unestimated:
            return found
        points = found.points[self.rng.integers(len(found.points), size=_N_SCREENED)]
        fresh = self.space.draw(_N_SCREENED, self.rng)
        for where in self._unestimated.values():
            points[:, where] = fresh[:, where]
        log_density = self.model.log_posterior(data)
        tried = Climbers.ranked(points, log_density(points))
        found |= self.climb(tried.points[:8], data) if self.estimated else Climbers(tried.points[:8], tried.values[:8])
        return found | self._by_newton(found.points[:8], data) if self.space.size <= _MAX_SCREENED else found

    def _by_newton(self, starts: Array, data: Observations) -> Climbers:
        """Climb the posterior itself."""
        gradient = None if self.model.loss.is_noiseless else Gradient(self.model, data)
        modes = posterior_modes(self.space, self.model.log_posterior(data), starts, gradient=gradient)
        points = np.reshape([mode.point for mode in modes], (len(modes), self.space.size))
        return Climbers.ranked(points, np.array([mode.value for mode in modes]))

    def _regroup_by_newton(self, found: Climbers, data: Observations, is_label: Array) -> Climbers:
        """For a loss that has no EM step, fit it to new guesses for as long as the best point shows a need."""
        size = self.model.n_symbols
        points = guesses.features(data.rows[:, 0, : len(is_label)], is_label, size, self.rng)
        axes = np.r_[*self._unestimated.values()]
        for attempt in range(size):
            best = found.best
            grouping = Grouping(self.model, found.points[0], data, self.rng)
            if not (len(grouping.misfits(is_label)) or grouping.has_vague_symbol) or self.is_stopped:
                break
            options = grouping.blind_exchanges(points)
            if not attempt:
                options = np.c_[options, guesses.first_guesses(points, data.restart, size, self.rng)[:, 2:6]]
            starts = self.fit_guesses(options, data, grouping.clusters)
            starts[:, axes] = [self.fit_loss(guess, found.points[0], axes, data) for guess in options.T]
            tried = Climbers.ranked(starts, self.model.log_posterior(data)(starts))
            found |= self._by_newton(tried.points[:3], data)
            if found.best < best + _WORTH_A_ROUND:
                break
        return found

    def _memberships(self, points: Array, data: Observations) -> list[tuple[Group, Array]]:
        """Return the probabilities (n, K, m) of the rows' symbols, and those of their clusters, each with its group."""
        recursion = self.model.recursion(self.space.constrain(points), data)
        groups: list[tuple[Group, Array]] = [(self.symmetry.symbols, self.model.symbol)]
        if self.symmetry.clusters:
            groups.append((self.symmetry.clusters, self.model.dynamics.cluster))
        laws = np.vstack([smoothed for _, smoothed in recursion.backward()][::-1])
        return [(group, summing(label, len(group.cosets[0]))(laws)) for group, label in groups]

    def _distinct(self, found: Climbers, data: Observations) -> Climbers:
        """Keep the high points that differ in how they group the rows."""
        points = found.points[found.values >= found.best - MARGIN][: 4 * _MAX_POINTS]
        if len(points) < 2 or not np.isfinite(found.best):
            return Climbers(found.points[:1], found.values[:1])
        roots = [(group, np.sqrt(laws).T.copy()) for group, laws in self._memberships(points, data)]
        kept = [0]
        for m in range(1, len(points)):
            overlap = np.min([_overlap(group, root[kept], root[m]) for group, root in roots], axis=0)
            if overlap.max() < _SAME_GROUPING or self._is_apart(points[m], points[kept]):
                kept.append(m)
        return Climbers(points[kept[:_MAX_POINTS]], found.values[kept[:_MAX_POINTS]])

    def _is_apart(self, point: Array, others: Array) -> bool:
        """Whether a point is far from all others in the parameters that EM has no step for."""
        return all(
            any(abs(point - other)[where].max() > 0.3 for where in self._unestimated.values()) for other in others
        )

    @property
    def _unestimated(self) -> dict[str, slice]:
        """The coordinates of the parameters that EM has no step for."""
        names = [name for name in self.space if name not in self.estimated and self.space[name].size]
        if self.model.loss.is_noiseless:  # the effects of covariates on seen moves have one mode
            names = [name for name in names if not isinstance(self.space[name], Effects)]
        return {name: self.space.slices[name] for name in names}


def _is_convincing(found: Climbers) -> bool:
    return found.count_within(_WORTH_A_ROUND) >= _N_CONVINCING


def _overlap(group: Group, others: Array, own: Array) -> Array:
    """Return Bhattacharyya's overlaps (m,) in the best labelling, from root probabilities (m, K, n) and (K, n)."""
    overlaps = others @ own.T / own.shape[1]
    return np.take_along_axis(overlaps, group.match(-overlaps)[..., None], axis=2).sum((1, 2))
