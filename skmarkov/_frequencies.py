"""Data that come as frequencies: sequences with weights, and tables of counts."""

from typing import Any

import numpy as np
from scipy import sparse

from skmarkov._checks import check_numbers
from skmarkov._sequences import Sequences
from skmarkov._sequences.cells import Cells
from skmarkov._sequences.columns import Labels, as_column
from skmarkov._sequences.labelled import square
from skmarkov._sequences.sequences import Layout
from skmarkov._typing import Array
from skmarkov.models.runs import Runs

_MOST_REPEATED = 20_000_000  # numbers
_MOST_WEIGHT = 2.0**53  # in all; up to here whole numbers add exactly


def read_weights(sequence_weight: Any, table: Sequences) -> tuple[Sequences, Array]:
    """Return the sequences whose weight is not 0, and their weights."""
    n_sequences = len(table.offsets) - 1
    weights = _frequencies(sequence_weight, "sequence_weight")
    if weights.shape == (table.n_rows,) != (n_sequences,):
        weights = _one_for_each_sequence(table.align(weights, "sequence_weight"))
    if weights.shape != (n_sequences,):
        raise ValueError(
            f"sequence_weight needs a number for each of the {n_sequences:,} sequences, or for each row; got shape "
            f"{weights.shape}. Several sequences are a list, or a long frame with sequence_column."
        )
    return (table, weights) if weights.all() else (_take(table, np.flatnonzero(weights)), weights[weights > 0])


def _one_for_each_sequence(per_row: Sequences) -> Array:
    weights = _frequencies(per_row.numbers()[:, 0], "sequence_weight")
    firsts = weights[per_row.offsets[:-1]]
    if np.any(weights != firsts.repeat(np.diff(per_row.offsets))):
        raise ValueError("sequence_weight has a number for each row, so it must be the same all along a sequence.")
    return firsts


def _frequencies(values: Any, name: str) -> Array:
    """Return finite numbers that are not negative and not all 0; as integers if they are whole."""
    try:
        numbers = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold only numbers: {error}.") from error
    if not np.all((numbers >= 0) & (numbers < np.inf)):
        raise ValueError(f"{name} must hold finite numbers that are not negative. Put 0 for what never occurred.")
    if not 0 < numbers.sum() < _MOST_WEIGHT:
        raise ValueError(f"The sum of {name} must be above zero and below 2 ** 53; got {numbers.sum():g}.")
    return numbers if np.any(numbers % 1) else numbers.astype(np.int64)


def _take(table: Sequences, sequences: Array) -> Sequences:
    starts = table.offsets[sequences]
    stops = table.offsets[sequences + 1]
    rows = Runs.rows(starts, stops)
    columns = [column.take(rows) for column in table.columns]
    taken = Sequences(Cells([_without_unused(column) for column in columns], table.names), _listed(stops - starts))
    taken.covariates, taken.known = (part and _take(part, sequences) for part in (table.covariates, table.known))
    taken.times, taken.elapsed = (None if part is None else part[rows] for part in (table.times, table.elapsed))
    return taken


def _without_unused(column: Any) -> Any:
    if not isinstance(column, Labels):
        return column
    used = np.unique(column.index[column.index >= 0])
    index = np.where(column.index < 0, -1, np.searchsorted(used, column.index))
    return Labels(column.title, column.labels[used], index, column.declared)


def _listed(lengths: Array) -> Layout:
    return Layout(np.append(0, np.cumsum(lengths)), "list")


def can_repeat(table: Sequences, weights: Array) -> bool:
    """Tell whether the weights are whole, and small enough to write every sequence out that often."""
    return weights.dtype.kind == "i" and _n_repeated(table, weights) <= _MOST_REPEATED


def _n_repeated(table: Sequences, weights: Array) -> int:
    return int(weights @ np.diff(table.offsets).astype(float)) * table.n_columns


def repeated(table: Sequences, weights: Array, rng: np.random.Generator | None = None) -> Sequences:
    """Write each sequence out as often as it occurred; with `rng`, in a random order."""
    remedy = "Only TemperedVBMarkov with model='categorical' and a number for alpha takes any weights."
    if weights.dtype.kind != "i":
        raise ValueError(f"The weights or counts must be whole numbers; round them. {remedy}")
    check_numbers(_n_repeated(table, weights), f"Each sequence is repeated by its weight. {remedy}", _MOST_REPEATED)
    sequences = np.arange(len(weights)).repeat(weights)
    return _take(table, sequences if rng is None else rng.permutation(sequences))


def read_counts(C: Any, declared: Any) -> tuple[Sequences, Array, list[Any]]:
    """Return a sequence of two rows for each move that `C` counts, their weights, and the states of `C`."""
    matrix, states = square(C, "C", fill=0)
    cells = sparse.coo_array(matrix if sparse.issparse(matrix) else np.atleast_2d(_frequencies(matrix, "C")))
    if cells.ndim != 2 or cells.shape[0] != cells.shape[1]:
        raise ValueError(
            f"C must be square, with the moves from state i to state j in C[i, j]; got shape {cells.shape}. For longer "
            "memory, pass the words to fit as sequences, and their counts as sequence_weight."
        )
    counts = _frequencies(cells.data, "C")
    if cells.shape[0] > 2 and _ends_in_totals(cells.tocsr()):
        raise ValueError(
            "The last row and column of C are the sums of the others, like a crosstab's margins. Drop them."
        )
    if states is None:
        states = list(range(cells.shape[0]) if declared is None else declared)
    if len(states) != cells.shape[0]:
        raise ValueError(f"C has {cells.shape[0]} rows, but the model declares {len(states)} states.")
    labels, codes = np.unique(states, return_inverse=True)
    moves = codes[np.c_[cells.row, cells.col][counts > 0]]
    column = as_column("C", labels, declared=True).take(moves.ravel())
    return Sequences(Cells([column]), _listed(np.full(len(moves), 2))), counts[counts > 0], states


def _ends_in_totals(counts: sparse.csr_array) -> bool:
    return all(np.allclose(side[:-1].sum(0), side[-1:].sum(0)) for side in (counts, counts.T.tocsr()))
