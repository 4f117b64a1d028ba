"""Observed and expected counts of moves, in groups of rows that the past decides, and the tests made from them."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import signal, sparse

from skmarkov._typing import Array
from skmarkov.bounds.guard.evidence import (
    CYCLES,
    N_BLOCKS,
    Evidence,
    Fault,
    Partition,
    Partitions,
    against_rates,
    block_shift,
    eras,
    lasting,
    merge_blocks,
    mixed,
    periods,
)
from skmarkov.bounds.guard.schedule import Progress
from skmarkov.models.base import ChainOptions
from skmarkov.models.runs import Runs

MAX_CLASSES = 8  # states are told apart by their places modulo this
_N_COVARIATES = 8
_MEMORIES = 8, 64, 512
_SIZE = 8  # groups in most sets
_HAZARDS = np.array([0, 0.03, 0.1, 0.25, 0.5, 1, 2, 4, np.inf])  # the edges of groups of cumulative hazard

# Every set of groups but those by time has `_SIZE` columns. They are in the order of `_groups`.
_PHASE, _OTHER_PHASE, _TIME, _SETS = map(int, np.cumsum([0, *CYCLES, N_BLOCKS]))
_KINDS = [
    ("memory", "a memory of 1 more step"),
    ("memory", "a memory of 2 more steps"),
    ("timing", "that a move depends on how long the state has lasted"),
    ("age", "that the law changes along each sequence"),
    ("frailty", "that some sequences move more than others"),
    ("frailty", "that sequences keep to states of their own"),
    *(("regimes", f"regimes that last {lasting(memory)}") for memory in _MEMORIES for _ in range(2)),
    *(("covariates", "the shape of the effect of {" + str(i) + "}") for i in range(_N_COVARIATES)),
    ("timing", "how a move depends on the time since the last row"),
]
_N_COLUMNS = _SETS + _SIZE * len(_KINDS)


@cache
def _partitions() -> Partitions:
    each = [
        *periods(_PHASE),
        *eras(_TIME),
        Partition("fixed", "how often some moves occur", _SETS, np.zeros(_SIZE, int)),
    ]
    for i, (kind, what) in enumerate(_KINDS):
        merges = [np.arange(_SIZE), np.arange(_SIZE) // 2] if kind != "memory" else [np.arange(_SIZE)]
        each += [Partition(kind, what, _SETS + _SIZE * i, groups) for groups in merges]
    return Partitions(each, _N_COLUMNS)


class Outcomes(NamedTuple):
    """What some rows showed, and what was expected of them.

    With exact states a row shows two things: whether one was entered, and given that, which state the row holds.

    Attributes
    ----------
    rows : ndarray of shape (n,)
    before, after : ndarray of shape (n,)
        The last state seen before each row, and its own; -1 if there is none.
    laws : ndarray of shape (n, n_states)
        Of the row's state, given whether an exact one was entered. 0 if the state is missing.
    has_entered : ndarray of bool, of shape (n,)
    hazards : ndarray of shape (n,)
        The cumulative hazard of entering an exact state since the row before.
    """

    rows: Array
    before: Array
    after: Array
    laws: Array
    has_entered: Array
    hazards: Array

    @classmethod
    def of(cls, runs: Runs, rows: Array, weights: Array, exact: Array | None) -> "Outcomes":
        """Split the probabilities and densities `weights` (n, n_states) of some rows."""
        codes = np.nan_to_num(runs.values[:, 0], nan=-1).astype(np.intp)
        firsts = _firsts(runs, rows)
        latest = np.maximum.accumulate(np.where(codes >= 0, np.arange(len(codes)), -1))[rows - 1]
        before = np.where((rows > firsts) & (latest >= firsts), codes[latest], -1)
        after = codes[rows]
        is_entry = np.zeros(weights.shape, bool)
        if exact is not None:
            is_entry = exact & (np.arange(len(exact)) != before[:, None]) & (before[:, None] >= 0)
        has_entered = is_entry[np.arange(len(rows)), after] & (after >= 0)
        laws = weights * (is_entry == has_entered[:, None]) * (after[:, None] >= 0)
        laws /= np.maximum(laws.sum(1, keepdims=True), 1e-300)
        survivals = np.clip(weights.sum(1, where=~is_entry), 1e-300, 1)
        return cls(rows, before, after, laws, has_entered, -np.log(survivals) * is_entry.any(1))


@dataclass(frozen=True, eq=False)
class Surprises:
    """Counts of moves from each class of states to each, and in a last column of entries into exact states.

    Attributes
    ----------
    counts : ndarray of shape (n_groups, n_classes, 2, n_classes + 1)
        Observed and expected.
    n_rows : int
    """

    counts: Array
    n_rows: int = 0

    @classmethod
    def empty(cls, n_states: int) -> "Surprises":
        """Return the counts of no rows."""
        size = min(n_states, MAX_CLASSES)
        return cls(np.zeros((_N_COLUMNS, size, 2, size + 1)))

    @property
    def n_classes(self) -> int:
        return int(self.counts.shape[1])

    def extended(self, outcomes: Outcomes, runs: Any, settings: ChainOptions, progress: Progress) -> "Surprises":
        """Add these rows too."""
        size, n_rows = self.n_classes, self.n_rows + len(outcomes.rows)
        counts = self.counts.copy()
        merge_blocks(counts[_TIME:_SETS], self.n_rows, n_rows)
        by_class = np.eye(size)[np.arange(outcomes.laws.shape[1]) % size]
        observed = np.column_stack([by_class[outcomes.after] * (outcomes.after[:, None] >= 0), outcomes.has_entered])
        expected = np.column_stack([outcomes.laws @ by_class, outcomes.hazards])
        places = _places(runs, outcomes.rows, progress)
        steps = np.arange(self.n_rows, n_rows) >> block_shift(n_rows)
        sets = _groups(outcomes, runs, settings, observed[:, :-1] - expected[:, :-1], places)
        columns = [_PHASE + places % CYCLES[0], _OTHER_PHASE + places % CYCLES[1], _TIME + steps]
        columns += [_SETS + _SIZE * i + groups for i, groups in enumerate(sets)]
        cells = np.column_stack(columns) * size + outcomes.before[:, None] % size
        members = sparse.csr_array(
            (np.ones(cells.size), cells.ravel(), len(columns) * np.arange(len(cells) + 1)),
            shape=(len(cells), _N_COLUMNS * size),
        )
        added = (members.T @ np.hstack([observed, expected])).reshape(counts.shape)
        added[-_SIZE:, ..., -1] = _by_hazard(outcomes, size)  # the time of an entry is no part of its past
        return Surprises(counts + added, n_rows)

    def evidence(self, design: Any) -> Evidence:
        """Give each move in each group a rate of its own."""
        every = _partitions()
        sums = (every.fold @ self.counts.reshape(_N_COLUMNS, -1)).reshape(-1, *self.counts.shape[1:])
        observed, expected = sums[:, :, 0], sums[:, :, 1]
        is_used = (observed > 0) | (expected > 0)
        logs = against_rates(observed[is_used], expected[is_used])
        owners = np.searchsorted(every.bounds, np.nonzero(is_used)[0], side="right") - 1
        totals = np.column_stack([np.bincount(owners, each, len(every.each)) for each in logs.T])
        weighted = mixed(totals) + every.log_weights - np.log(len(set(every.kinds)))
        names = [*map(repr, design.names if design else ()), *["a covariate"] * _N_COVARIATES]
        tests = zip(every.each, weighted.tolist(), strict=True)
        return Evidence.of(Fault(each.kind, each.what.format(*names), log_e) for each, log_e in tests)


def _firsts(runs: Runs, rows: Array) -> Array:
    """Return the first row of each row's sequence."""
    return runs.offsets[np.searchsorted(runs.offsets, rows, side="right") - 1]


def _places(runs: Runs, rows: Array, progress: Progress) -> Array:
    return rows - progress.origins(runs)[np.searchsorted(runs.offsets, rows, side="right") - 1]


def _groups(outcomes: Outcomes, runs: Any, settings: ChainOptions, errors: Array, places: Array) -> list[Array]:
    """Return each row's group in each of the sets of `_KINDS`. `errors` (n, n_classes) are observed less expected."""
    rows, data = outcomes.rows, runs.data
    firsts = _firsts(runs, rows)
    codes = np.nan_to_num(runs.values[:, 0], nan=-1).astype(np.intp)
    behind = (rows - settings.order - lag for lag in (1, 2))
    sets = [np.where(each >= firsts, codes[np.maximum(each, 0)] % _SIZE, _SIZE - 1) for each in behind]

    changes = np.maximum.accumulate(
        np.where((np.diff(codes, prepend=-2) != 0) | data.restart, np.arange(len(codes)), 0)
    )
    sets += [_octave(rows - changes[rows - 1]) * (rows > firsts), _octave(np.maximum(places, 1) ** 1.5)]

    stays = errors[np.arange(len(rows)), outcomes.before % errors.shape[1]] * (outcomes.before >= 0)
    stays -= (outcomes.has_entered - outcomes.hazards).clip(-2)
    heights = errors @ np.linspace(-0.5, 0.5, errors.shape[1])
    opening = np.searchsorted(rows, firsts)
    for each in stays, heights:  # the errors so far in the sequence
        totals = np.cumsum(each) - each
        sets.append(_level(3 * (totals - totals[opening]) / np.sqrt(np.maximum(np.arange(len(rows)) - opening, 1))))
    for memory in _MEMORIES:
        means = signal.lfilter([0, 1], [1, 1 / memory - 1], [stays, heights]) / np.sqrt(memory / 2)
        sets += list(_level(3 * means))

    leaving = np.maximum(rows - 1, firsts)  # a move is governed by the row that it leaves
    covariates = np.zeros((_N_COVARIATES, len(rows)))
    if (design := settings.design) is not None:
        standardised = ((data.covariates[leaving] - design.mean) / design.spread).T[:_N_COVARIATES]
        covariates[: len(standardised)] = standardised
    spans = np.ones(len(rows)) if data.elapsed is None else np.where(rows > firsts, data.elapsed[leaving], 1)
    return [*sets, *_level(1.1 * covariates), (np.frexp(spans)[1] - 1) % _SIZE]


def _octave(counts: Array) -> Array:
    return np.log2(np.maximum(counts, 1)).astype(np.intp).clip(max=_SIZE - 1)


def _level(scores: Array) -> Array:
    """Sort numbers with a spread of about 1 into groups half as wide."""
    return np.clip(2 * scores + _SIZE / 2, 0, _SIZE - 1).astype(np.intp)


def _by_hazard(outcomes: Outcomes, n_classes: int) -> Array:
    """Return the entries and the exposure (_SIZE, n_classes, 2) in each band of cumulative hazard."""
    exposures = np.diff(np.minimum(_HAZARDS, outcomes.hazards[:, None]), axis=1)
    bands = np.searchsorted(_HAZARDS, outcomes.hazards, side="right") - 1
    entries = np.eye(_SIZE)[bands] * outcomes.has_entered[:, None]
    by_class = np.eye(n_classes)[outcomes.before % n_classes]
    return np.stack([entries.T @ by_class, exposures.T @ by_class], axis=2)
