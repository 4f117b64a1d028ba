"""Moments of normal scores, in groups and against features that the past decides, and the tests made from them."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numba import uint64
from scipy.special import ndtr

from skmarkov._compiled import compiled
from skmarkov._typing import Array
from skmarkov.bounds.guard.evidence import (
    CYCLES,
    N_BLOCKS,
    STRENGTHS,
    Fault,
    Partition,
    Partitions,
    against_law,
    against_rates,
    block_shift,
    eras,
    lasting,
    merge_blocks,
    mixed,
    periods,
)
from skmarkov.bounds.guard.schedule import Spans
from skmarkov.bounds.guard.scores import EDGES, N_LEVELS, Scores
from skmarkov.models.moments import window_gram
from skmarkov.models.runs import Runs

MEMORIES = 2, 8, 32, 128, 512, 2048, 8192  # of the running means, in steps; each is renewed 4 times as often
_STAKES = 0.8 * 2.0 ** -np.arange(len(STRENGTHS))
_N_TESTS = 14  # of the kinds that `faults` lists, which share the e-value equally
_CHUNK = 2048  # rows whose products stay in the cache

_WIDTHS = *CYCLES, N_BLOCKS, N_LEVELS, 8
_PHASE, _OTHER_PHASE, _TIME, _LEVEL, _SHOCK, _N_COLUMNS = map(int, np.cumsum([0, *_WIDTHS]))
_MEAN, _SLOPE, _VARIANCE = range(3)


@cache
def _partitions() -> Partitions:
    each = [
        *periods(_PHASE),
        *eras(_TIME),
        Partition("offset", "", _LEVEL, np.zeros(N_LEVELS, int)),
        Partition("nonlinear", "", _LEVEL, np.arange(N_LEVELS)),
        Partition("nonlinear", "", _SHOCK, np.arange(8)),
        Partition("nonlinear", "", _SHOCK, abs(np.arange(8) - 3.5).astype(int)),
    ]
    return Partitions(each, _N_COLUMNS)


_OF_MEANS = {
    "period": ("period", "{}"),
    "drift": ("drift", "a change of level over time"),
    "offset": ("fixed", "a constant error in its forecasts"),
    "nonlinear": ("nonlinear", "the shape of the dependence"),
}
_OF_VARIANCES = {
    "period": ("variance", "a changing variance"),
    "drift": ("variance", "a change of variance over time"),
    "offset": ("fixed", "the size of the noise"),
    "nonlinear": ("variance", "a variance that depends on the level or on the last shock"),
}


@dataclass(frozen=True, eq=False)
class Residuals:
    """Sums over the scores z of each column.

    Attributes
    ----------
    groups : ndarray of shape (n_columns, n_groups, 3)
        Of 1, z and z².
    trackers : ndarray of shape (n_columns, n_memories, 3, 3)
        For the mean, the slope on the last score and the variance: a running mean, and the sums of f² and of f times
        the score of that parameter, for the feature f that is made from it.
    neighbours : ndarray of shape (n_columns, 2)
        Of f² and f z, where f is the score at the same place of the sequence before.
    histogram : ndarray of shape (n_columns, n_bins)
    gram : ndarray
        Of the rows (1, the last few scores of all columns, the scores).
    n_steps : int
    """

    groups: Array
    trackers: Array
    neighbours: Array
    histogram: Array
    gram: Array
    n_steps: int = 0

    @classmethod
    def empty(cls, side: int) -> "Residuals":
        """Return the sums over no steps, for `side` columns."""
        n_lags = int(np.clip(32 // side, 1, 12))
        shapes = (_N_COLUMNS, 3), (len(MEMORIES), 3, 3), (2,), (len(EDGES) - 1,)
        groups, trackers, neighbours, histogram = (np.zeros((side, *shape)) for shape in shapes)
        return cls(groups, trackers, neighbours, histogram, np.zeros((1 + (n_lags + 1) * side,) * 2))

    @property
    def _n_lags(self) -> int:
        return (len(self.gram) - 1) // len(self.groups) - 1

    def extended(self, scores: Scores, spans: Spans, leads: Array) -> "Residuals":
        """Add the scores of the rows in `spans`. Before each span, `scores` holds `leads[i]` rows that are not new."""
        n_steps = self.n_steps + spans.n_rows
        stops = np.cumsum(spans.stops - spans.starts + leads)
        starts = stops - (spans.stops - spans.starts)
        places = spans.starts - spans.origins
        groups = self.groups.copy()
        merge_blocks(groups[:, _TIME:_LEVEL].swapaxes(0, 1), self.n_steps, n_steps)
        trackers = self.trackers.copy()
        for j in range(len(groups)):
            column = (np.ascontiguousarray(each[:, j]) for each in scores[:3])
            _add_up(*column, starts, stops, places, self.n_steps, block_shift(n_steps), groups[j].ravel(), trackers[j])
        neighbours = self.neighbours + _neighbours(scores.means, starts, stops, spans)
        gram = self.gram + _lag_gram(scores.means, starts, stops, self._n_lags)
        return Residuals(groups, trackers, neighbours, self.histogram + scores.histogram, gram, n_steps)

    def faults(self, column: int) -> list[Fault]:
        """Return the tests of one column, with weights that sum to at most 1."""
        faults = [
            *self._of_groups(column),
            *self._of_trackers(column),
            *self._of_lags(column),
            self._of_shape(column),
            Fault("dependence", "that the sequences move together", float(mixed(_shifts(*self.neighbours[column])))),
        ]
        return [fault._replace(log_e=float(fault.log_e - np.log(_N_TESTS))) for fault in faults]

    def _of_groups(self, column: int) -> list[Fault]:
        every = _partitions()
        sizes, sums, squares = (every.fold @ self.groups[column]).T
        faults = []
        for wording, logs in (_OF_MEANS, _shifts(sizes, sums)), (_OF_VARIANCES, _rescalings(sizes, squares)):
            weighted = mixed(every.totals(logs)) + every.log_weights
            for each, log_e in zip(every.each, weighted.tolist(), strict=True):
                kind, what = wording[each.kind]
                faults.append(Fault(kind, what.format(each.what), log_e))
        return faults

    def _of_trackers(self, column: int) -> list[Fault]:
        _, squares, sums = self.trackers[column].T
        penalties = -np.log1p(-_STAKES) - _STAKES
        variances = (sums[_VARIANCE, :, None] * _STAKES - squares[_VARIANCE, :, None] * penalties) / 2
        tests = [
            ("regimes", "a level that shifts over {}", _shifts(squares[_MEAN], sums[_MEAN])),
            ("regimes", "a persistence that shifts over {}", _shifts(squares[_SLOPE], sums[_SLOPE])),
            ("variance", "calm and wild spells of {}", variances),
        ]
        return [
            Fault(kind, what.format(lasting(memory)), log_e - np.log(len(MEMORIES)))
            for kind, what, logs in tests
            for memory, log_e in zip(MEMORIES, mixed(logs).tolist(), strict=True)
        ]

    def _of_lags(self, column: int) -> list[Fault]:
        """Regress the score on the last few of all columns, and on each lag of its own column alone."""
        side = len(self.groups)
        sums = self.gram[1:-side, column - side][::-1]
        own = slice(side - 1 - column, None, side)
        singles = mixed(_shifts(np.diag(self.gram)[1:-side][::-1][own], sums[own])) - np.log(2 * self._n_lags)
        tests = list(enumerate(singles.tolist(), start=1))
        for lag, (sizes, axes) in self._joint_lags.items():
            logs = _shifts(np.maximum(sizes, 0), sums[: len(sizes)] @ axes).sum(0)
            tests.append((lag, float(mixed(logs)) - np.log(2 * len(self._joint_lags))))
        return [
            Fault("memory", f"that its errors are correlated up to {lag} step{'s' * (lag > 1)} apart", log_e)
            for lag, log_e in tests
        ]

    @cached_property
    def _joint_lags(self) -> dict[int, tuple[Array, Array]]:
        """The eigenvalues and axes of the Gram matrices of the last few scores, latest first."""
        side = len(self.groups)
        past = self.gram[1:-side, 1:-side][::-1, ::-1]
        lags = np.unique(np.minimum([1 + (side == 1), 3, 6, 12], self._n_lags)).tolist()
        return {lag: np.linalg.eigh(past[: lag * side, : lag * side]) for lag in lags}

    def _of_shape(self, column: int) -> Fault:
        counts = self.histogram[column]
        half = len(counts) // 2
        chances = np.diff(ndtr(EDGES[: half + 1]))
        signed = against_law(counts[None], np.r_[chances, chances[::-1]][None])
        folded = counts[:half] + counts[: half - 1 : -1]
        unsigned = against_law(folded[None], 2 * chances[None])
        is_heavy = (folded - 2 * chances * counts.sum()) @ EDGES[1 : half + 1] ** 6 > 0
        what = "skewed noise" if unsigned < signed / 2 else "heavy tails" if is_heavy else "light tails"
        return Fault("shape", what, float(mixed(np.array([signed, unsigned]))))


def _shifts(squares: Array, sums: Array) -> Array:
    """Return log e-values (..., n_strengths) for a mean of b f, with b normal, from the sums of f² and of f z."""
    squares, sums = np.expand_dims(squares, -1), np.expand_dims(sums, -1)
    return (sums**2 / (squares + STRENGTHS) - np.log1p(squares / STRENGTHS)) / 2


def _rescalings(sizes: Array, squares: Array) -> Array:
    """Return log e-values (..., n_strengths) for a precision that is Gamma with mean 1, from the sums of 1 and z²."""
    return against_rates(sizes / 2, squares / 2)


def _neighbours(scores: Array, starts: Array, stops: Array, spans: Spans) -> Array:
    """Pair each new score with the one at its place in the span before, if that is of the sequence before."""
    is_paired = (spans.lags[1:] > 0) & (spans.starts[1:] - spans.lags[1:] == spans.starts[:-1])
    sizes = np.minimum((stops - starts)[1:], (stops - starts)[:-1]) * is_paired
    earlier = scores[Runs.rows(starts[:-1], starts[:-1] + sizes)]
    later = scores[Runs.rows(starts[1:], starts[1:] + sizes)]
    return np.column_stack([(earlier**2).sum(0), (earlier * later).sum(0)])


def _lag_gram(scores: Array, starts: Array, stops: Array, n_lags: int) -> Array:
    """Return the Gram matrix of the windows that end at the new scores. Scores before the first count as 0."""
    is_joined = starts[1:] == stops[:-1]
    starts, stops = starts[np.r_[True, ~is_joined]], stops[np.r_[~is_joined, True]]
    head = np.r_[np.zeros((n_lags, scores.shape[1])), scores[:n_lags]]
    is_early = starts < n_lags
    early = window_gram(head, starts[is_early] + n_lags, np.minimum(stops[is_early], n_lags) + n_lags, n_lags)
    return early + window_gram(scores, np.maximum(starts, n_lags), np.maximum(stops, n_lags), n_lags)


@compiled
def _add_up(
    means: Array,
    variances: Array,
    levels: Array,
    starts: Array,
    stops: Array,
    places: Array,
    n_before: int,
    shift: int,
    groups: Array,
    trackers: Array,
) -> None:
    """Add each score to its group in every set. Unsigned indices spare the checks that would double the time."""
    terms = np.empty((5, _CHUNK))
    step = n_before
    n_terms = 0
    for span in range(len(starts)):
        phase = places[span] % CYCLES[0]
        other_phase = places[span] % CYCLES[1]
        for t in range(starts[span], stops[span]):
            score = means[uint64(t)]
            square = score**2 + (variances[uint64(t)] if len(variances) else 0.0)
            last = means[uint64(t - 1)] if t else 0.0
            shock = int(min(max(1.4 * last + 4, 0.0), 7.0))
            _tally(groups, _PHASE + phase, score, square)
            _tally(groups, _OTHER_PHASE + other_phase, score, square)
            _tally(groups, _TIME + (step >> shift), score, square)
            _tally(groups, _LEVEL + int(levels[uint64(t)]), score, square)
            _tally(groups, _SHOCK + shock, score, square)
            for k, term in enumerate((1.0, score, last**2, last * score, square)):
                terms[k, uint64(n_terms)] = term
            n_terms += 1
            step += 1
            if n_terms == _CHUNK or (t + 1 == stops[span] and span + 1 == len(starts)):
                _track(terms, n_terms, trackers)
                n_terms = 0
            phase = phase + 1 if phase + 1 < CYCLES[0] else 0
            other_phase = other_phase + 1 if other_phase + 1 < CYCLES[1] else 0


@compiled
def _tally(groups: Array, group: int, score: float, square: float) -> None:
    groups[uint64(3 * group)] += 1
    groups[uint64(3 * group + 1)] += score
    groups[uint64(3 * group + 2)] += square


@compiled
def _track(terms: Array, n_blocks: int, trackers: Array) -> None:
    """Bet on each block of steps by the running means before it. The `terms` are summed into longer blocks in place."""
    length = 1
    for i in range(len(MEMORIES)):
        while 4 * length < MEMORIES[i]:
            n_blocks = _merge_pairs(terms, n_blocks)
            length *= 2
        rate = 1 / MEMORIES[i]
        steepness = max(1.0, math.sqrt(MEMORIES[i] / 32))
        level, slope, excess = trackers[i, _MEAN, 0], trackers[i, _SLOPE, 0], trackers[i, _VARIANCE, 0]
        level_squares = level_sums = slope_squares = slope_sums = wild_squares = wild_sums = 0.0
        for block in range(n_blocks):
            size, total, products, surplus = terms[0, block], terms[1, block], terms[3, block], terms[4, block]
            surplus -= size
            level_squares += size * level**2
            level_sums += total * level
            slope_squares += terms[2, block] * slope**2
            slope_sums += products * slope
            wildness = min(steepness * excess / (excess + 1.5), 1.0)
            wild_squares += size * wildness**2
            wild_sums += surplus * wildness
            kept = 1 - rate * size
            level = kept * level + rate * total
            slope = kept * slope + rate * products
            excess = kept * excess + rate * surplus
        scale = math.sqrt(2 * MEMORIES[i])  # which gives the features a variance of about 1
        _store(trackers[i, _MEAN], level, level_squares * scale**2, level_sums * scale)
        _store(trackers[i, _SLOPE], slope, slope_squares * scale**2, slope_sums * scale)
        _store(trackers[i, _VARIANCE], excess, wild_squares, wild_sums)


@compiled
def _store(tracker: Array, mean: float, squares: float, sums: float) -> None:
    tracker[0] = mean
    tracker[1] += squares
    tracker[2] += sums


@compiled
def _merge_pairs(terms: Array, n_blocks: int) -> int:
    for k in range(len(terms)):
        for pair in range(n_blocks // 2):
            terms[k, pair] = terms[k, uint64(2 * pair)] + terms[k, uint64(2 * pair + 1)]
        if n_blocks % 2:
            terms[k, n_blocks // 2] = terms[k, n_blocks - 1]
    return (n_blocks + 1) // 2
