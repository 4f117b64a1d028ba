"""Counts of a chain's moves in groups that the past decides. Under the model, every group has the same law."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numba import uint64
from scipy.special import digamma, rel_entr

from skmarkov._compiled import compiled
from skmarkov._typing import Array
from skmarkov.bounds.guard.cells import Cells
from skmarkov.bounds.guard.evidence import (
    CYCLES,
    N_BLOCKS,
    STRENGTHS,
    Fault,
    Partition,
    Partitions,
    block_shift,
    eras,
    lasting,
    log_rising,
    merge_blocks,
    periods,
)
from skmarkov.bounds.guard.schedule import Spans

LAGS = 8  # how far the groups look behind the context
MEMORIES = 8, 48, 288, 1728  # of the running means that follow hidden regimes, in steps
N_ASIDES = 16
_DECAYS = 1 - 1 / np.array(MEMORIES)
_LEVELS = np.arange(4) - 1.5  # of the groups of a running mean
_LESSONS = [1 << k for k in range(5, 31)]  # the steps at which the signs are learned anew
_LEAST_COPIED = 1 << 13  # steps before which the counts are too few to bet by
_LONGEST_STAY = 128
_STAY_GROUPS = np.log2(np.arange(_LONGEST_STAY + 1).clip(1)).astype(np.int64)

_PROMISING = 3.0  # a test is worked out only if a rough guess gives it this many nats
_MOST_WORKED_OUT = 8  # besides the best of each kind
_FEW_STEPS = 20_000  # the further tests, and further tangents, add a few nats that matter only for so few
_FEW_COUNTS = 1000
_N_TANGENTS = 4
_NEGLIGIBLE = 0.3  # nats
_HARMONIC = 1 / np.arange(1, len(STRENGTHS) + 1)  # short paths can use only the low strengths, and have least to spare
_LOG_WEIGHTS = np.log(_HARMONIC / _HARMONIC.sum())

# The first column of each set of groups. The labels behind the context count by their ranks modulo 2, 4 and 32.
_WIDTHS = 2**LAGS, 4**3, 32, 8, N_ASIDES, *CYCLES, N_BLOCKS, 4 * len(MEMORIES)
_BITS, _PAIRS, _LABEL, _STAY, _ASIDE, _PHASE, _OTHER_PHASE, _TIME, _REGIME, N_COLUMNS = map(
    int, np.cumsum([0, *_WIDTHS])
)


class Symbols(NamedTuple):
    """Rows as `codes`, with the `ranks` of these; the last rank is for -1, a gap."""

    codes: Array
    ranks: Array


@cache
def partitions() -> Partitions:
    """Return all the ways in which the columns are grouped."""
    each = [
        *_memories(_BITS, 2, LAGS),
        *_memories(_PAIRS, 4, 3),
        *_memories(_LABEL, 32, 1),
        Partition("stay", "that a move depends on how long the state has lasted", _STAY, np.arange(8)),
        Partition("aside", "", _ASIDE, np.arange(N_ASIDES)),
        *periods(_PHASE),
        *eras(_TIME),
        *(
            Partition("regimes", f"regimes that last {lasting(memory)}", _REGIME + 4 * i, np.arange(4))
            for i, memory in enumerate(MEMORIES)
        ),
    ]
    return Partitions(each, N_COLUMNS)


def _memories(first: int, base: int, n_lags: int) -> list[Partition]:
    """Group words of `n_lags` digits by their latest few digits, and by each earlier digit alone."""
    words = np.arange(base**n_lags)
    joint = [(lag, words % base**lag) for lag in range(1, n_lags + 1) if lag not in (5, 7)]
    single = [(lag, words // base ** (lag - 1) % base) for lag in range(2, n_lags + 1)]
    return [
        Partition("memory", f"a memory of {lag} more step{'s' * (lag > 1)}", first, groups)
        for lag, groups in joint + single
    ]


@dataclass(frozen=True, eq=False)
class Groups:
    """The counts of each cell in each group.

    Attributes
    ----------
    counts : ndarray of shape (n_cells, N_COLUMNS)
    signs : ndarray of shape (n_cells, n_memories)
        How much each cell speaks for one regime against the other. They are learned from the counts.
    means : ndarray of shape (n_memories,)
        The running means of the signs, with a variance of about 1 under the model.
    n_steps : int
    """

    counts: Array
    signs: Array
    means: Array
    n_steps: int = 0

    @classmethod
    def empty(cls) -> "Groups":
        """Return the groups of no steps."""
        return cls(np.zeros((0, N_COLUMNS), np.int32), np.zeros((0, len(MEMORIES))), np.zeros(len(MEMORIES)))

    def extended(
        self, cells: Cells, steps: Array, symbols: Symbols, asides: Symbols, spans: Spans
    ) -> tuple["Groups", list[Array]]:
        """Count the `steps` too, which are the cells of the rows in `spans`.

        Also return the counts before, and whenever a large number of steps had doubled.
        """
        counts = with_rows(self.counts, len(cells.words))
        signs = with_rows(self.signs, len(cells.words))
        means = self.means.copy()
        n_steps = self.n_steps + len(steps)
        merge_blocks(counts[:, _TIME:_REGIME].T, self.n_steps, n_steps)
        lessons = [lesson for lesson in _LESSONS if self.n_steps <= lesson < n_steps]
        earlier = [self.counts]
        for first, last in pairwise(sorted({self.n_steps, *lessons, n_steps})):
            if first in lessons:
                signs = _learned_signs(counts, cells)
            if first > self.n_steps and first >= _LEAST_COPIED:
                earlier.append(counts.copy())
            part = slice(first - self.n_steps, last - self.n_steps)
            clock = first, block_shift(n_steps), cells.order
            _count(steps[part], *symbols, *asides, *spans.part(part), *clock, counts.ravel(), signs, means)
        return Groups(counts, signs, means, n_steps), earlier

    def faults(self, cells: Cells) -> list[Fault]:
        """Work out the few most promising tests. The others count as 0."""
        every = partitions()
        guesses, strengths = self.guess(cells.contexts)
        ranked = np.argsort(-guesses)
        firsts = np.unique(every.kinds[ranked], return_index=True)[1]
        n_more = min(_MOST_WORKED_OUT, _FEW_STEPS // max(self.n_steps, 1))
        faults = []
        for i in ranked[np.union1d(firsts, np.arange(n_more))]:
            if guesses[i] > _PROMISING:
                log_e = against_one_law(table_of(self.counts, i), cells, strengths[i]) + every.log_weights[i]
                faults.append(Fault(every.each[i].kind, every.each[i].what, float(log_e)))
        return faults

    def totals(self) -> Array:
        """Return the count of each cell."""
        return self.counts[:, _LABEL:_STAY].sum(1)

    def guess(self, contexts: Array) -> tuple[Array, Array]:
        """Return rough log e-values of the partitions from their chi-squares, and the strengths that suit them."""
        every = partitions()
        totals = self.totals()
        cells = np.flatnonzero(totals > 1)
        cells = cells[np.argsort(contexts[cells])]
        sums = np.zeros((6, every.bounds[-1]))
        _chi_squares(self.counts, cells, contexts[cells], totals[cells], every.fold.indptr, every.fold.indices, sums)
        excess, freedom, size = every.totals(sums[:3].T).T
        freedom = np.maximum(freedom, 1)
        ratio = np.maximum(excess / freedom, 1e-9)
        return freedom / 2 * (ratio - np.log1p(ratio)), np.maximum(size / freedom / ratio, 1)


def table_of(counts: Array, index: int) -> Array:
    """Return the counts (n_groups, n_cells) of one partition."""
    partition = partitions().each[index]
    table = np.zeros((partition.groups.max() + 1, len(counts)))
    for column, group in enumerate(partition.groups.tolist(), start=partition.first):
        table[group] += counts[:, column]
    return table


def with_rows(array: Array, n_rows: int) -> Array:
    """Return a copy of `array` that rows of zeros have made `n_rows` long."""
    longer = np.zeros((n_rows, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def against_one_law(table: Array, cells: Cells, near: float) -> float:
    """Return a log e-value of counts (n_groups, n_cells) against one law for each context, whatever it is.

    Against the law p, each group's law is Dirichlet(strength * p). Only the strengths `near` a guess are summed.
    """
    sizes = cells.by_context(table)[:, cells.rests]
    nearest = np.argsort(abs(np.log(STRENGTHS / near)))[:3]
    logs = [_least_ratio(table, cells, each) - log_rising(each, sizes[sizes > 0]).sum() for each in STRENGTHS[nearest]]
    return float(np.logaddexp.reduce(logs + _LOG_WEIGHTS[nearest]))


def _least_ratio(table: Array, cells: Cells, strength: float) -> float:
    """Bound from below, over all laws p, the sum of log_rising(strength * p, n) - n log p over the counts n.

    It is convex in log p, so it lies above each tangent, whose least value has a closed form.
    """
    seen = np.nonzero(table)[1]
    counts = table[table > 0]
    law = cells.shares(table.sum(0))
    least = -np.inf
    for _ in range(_N_TANGENTS if len(counts) < _FEW_COUNTS else 1):
        priors = strength * law[seen]
        slopes = counts - priors * (digamma(priors + counts) - digamma(priors))
        slopes = np.bincount(seen, np.maximum(slopes, 0), len(law))
        totals = cells.by_context(slopes)
        drop = rel_entr(slopes, law * totals).sum()
        least = max(least, log_rising(priors, counts).sum() - counts @ np.log(law[seen]) - drop)
        if drop < _NEGLIGIBLE:
            break
        law = (law + np.divide(slopes, totals, out=law.copy(), where=totals > 0)) / 2
    return least


def _learned_signs(counts: Array, cells: Cells) -> Array:
    """Give each cell the mean level of the running mean before it, so that the signs find the regimes' direction.

    They start from a guess that the regimes differ in their labels and in how often they stay.
    """
    by_level = counts[:, _REGIME:].reshape(len(counts), len(MEMORIES), 4)
    seen = by_level[:, 0].sum(1)
    stays = cells.words[:, -1] == cells.words[:, -2] if cells.order else 0
    guess = (cells.words[:, -1] % 2 + 0.7 * stays) * np.sqrt(seen)
    signs = (by_level @ _LEVELS + 2 * guess[:, None]) / (seen[:, None] + 1)
    shares = cells.shares(seen)
    signs -= cells.by_context(shares * signs.T).T
    signs[seen == 0] = 0
    variances = seen @ signs**2 / max(seen.sum(), 1)
    return signs / (np.sqrt(variances * MEMORIES / 2) + 1e-100)


@compiled
def _count(
    steps: Array,
    codes: Array,
    ranks: Array,
    aside_codes: Array,
    aside_ranks: Array,
    starts: Array,
    stops: Array,
    origins: Array,
    lags: Array,
    n_before: int,
    shift: int,
    order: int,
    counts: Array,
    signs: Array,
    means: Array,
) -> None:
    """Add each step to its group in every set. Unsigned indices spare the checks that would double the time."""
    step = bits = pairs = stay = passed = 0
    for span in range(len(starts)):
        start, lag = starts[span], lags[span]
        phase = (start - origins[span]) % CYCLES[0]
        other_phase = (start - origins[span]) % CYCLES[1]
        for t in range(max(start - LAGS, passed), stops[span]):
            behind = ranks[codes[uint64(t - order - 1)]] if t > order else 0
            bits = (2 * bits + (behind & 1)) & (2**LAGS - 1)
            pairs = (4 * pairs + (behind & 3)) & (4**3 - 1)
            is_staying = codes[uint64(max(t - 1, 0))] == codes[uint64(max(t - 2, 0))] if t else False
            stay = min(stay * is_staying + 1, _LONGEST_STAY)
            if t < start:
                continue
            cell = int(steps[uint64(step)])
            if cell >= 0:
                row = cell * N_COLUMNS
                counts[uint64(row + _BITS + bits)] += 1
                counts[uint64(row + _PAIRS + pairs)] += 1
                counts[uint64(row + _LABEL + (behind & 31))] += 1
                counts[uint64(row + _STAY + _STAY_GROUPS[uint64(stay)])] += 1
                counts[uint64(row + _PHASE + phase)] += 1
                counts[uint64(row + _OTHER_PHASE + other_phase)] += 1
                counts[uint64(row + _TIME + ((n_before + step) >> shift))] += 1
                if lag:
                    counts[uint64(row + _ASIDE + (aside_ranks[aside_codes[t - lag]] & (N_ASIDES - 1)))] += 1
                for i in range(len(MEMORIES)):
                    level = int(min(max(means[i] + 2, 0.0), 3.0))
                    counts[uint64(row + _REGIME + 4 * i + level)] += 1
                    means[i] = means[i] * _DECAYS[i] + signs[uint64(cell), i]
            phase = phase + 1 if phase + 1 < CYCLES[0] else 0
            other_phase = other_phase + 1 if other_phase + 1 < CYCLES[1] else 0
            step += 1
        passed = stops[span]


@compiled
def _chi_squares(
    counts: Array, cells: Array, contexts: Array, totals: Array, bounds: Array, groups: Array, sums: Array
) -> None:
    """Add to `sums` each group's chi-square less its mean, its degrees of freedom, and these times its size.

    The `cells` are sorted by context. The last three rows of `sums` are for work.
    """
    folded, sizes, pairs = sums[3], sums[4], sums[5]
    total = n_cells = 0
    for i in range(len(cells)):
        for column in range(N_COLUMNS):
            count = counts[cells[i], column]
            for k in range(bounds[column], bounds[column + 1] if count else 0):
                folded[uint64(groups[uint64(k)])] += count
        weight = 1 / (totals[i] - 1)
        for group in range(len(folded)):
            pairs[group] += folded[group] * (folded[group] - 1) * weight
            sizes[group] += folded[group]
            folded[group] = 0
        total += totals[i]
        n_cells += 1
        if i + 1 < len(cells) and contexts[i + 1] == contexts[i]:
            continue
        for group in range(len(folded)):
            size = sizes[group]
            if 1 < size < total:
                freedom = (n_cells - 1) * (1 - size / total) * (1 - 1 / size)
                sums[0, group] += pairs[group] * (total - 1) / size - (size - 1)
                sums[1, group] += freedom
                sums[2, group] += freedom * size
            pairs[group] = sizes[group] = 0
        total = n_cells = 0
