"""From the user's matrix, in any container and of any order, to `Moves`; and from results back to its labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from skmarkov._checks import check_numbers
from skmarkov._sequences.labelled import by_label, is_labelled, key, labels_of, square
from skmarkov._typing import Array
from skmarkov.chains._moves import Moves
from skmarkov.chains._validation import check_laws, check_rates

_ROWS = "Each row of a transition matrix"
Labels = Sequence[Any] | None


@dataclass(frozen=True)
class Matrix:
    """A chain whose `moves` join the rows of the user's matrix, `given`.

    Above order 1 a row is a context. `words` (n_rows, order) holds the states of each, oldest first. The weights
    of a generator are its rates, with 1 in place of its diagonal.
    """

    given: Any
    moves: Moves
    words: Array
    n_states: int
    rows: Labels = None
    states: Labels = None
    is_generator: bool = False

    @property
    def last(self) -> Array:
        """The state (n_rows,) with which each row ends."""
        return self.words[:, -1]

    def require_steps(self, purpose: str) -> None:
        """Refuse a generator."""
        if self.is_generator:
            raise ValueError(f"{purpose} needs a transition matrix, not a generator. Pass scipy.linalg.expm(span * Q).")

    def successors(self) -> Array:
        """Return the probability (n, n) that row i is followed by row j, given that j's last state comes next."""
        return _successors(self.words)

    def rows_in(self, other: "Matrix") -> Array:
        """Return the row (n_rows,) of a chain of no higher order that each row here ends with."""
        words = self.words[:, -other.words.shape[1] :]
        if self.states is not None and other.states is not None:
            words = _positions(self.states, other.states, other.n_states)[words]
        rows = {tuple(word): row for row, word in enumerate(other.words.tolist())}
        try:
            return np.array([rows[tuple(word)] for word in words.tolist()])
        except KeyError:
            raise ValueError("Each context of one chain must end with a context of the other.") from None

    def set_of(self, states: Any) -> Array:
        """Return the mask (..., n_rows) of a set that is given by its states or as a mask."""
        if is_labelled(states) and np.asarray(states).dtype == bool:
            states = by_label(states, [self.rows], "A mask of states", fill=0) != 0
        if isinstance(states, set | frozenset) or (isinstance(states, tuple) and not self._is_state(states)):
            states = list(states)
        if isinstance(states, tuple) or not np.iterable(states) or isinstance(states, str):
            states = [states]
        elif (mask := np.asarray(states)).dtype == bool:
            if mask.shape[-1] not in (len(self.last), self.n_states):
                raise ValueError(f"A mask of states must have shape (..., {len(self.last)}); got {mask.shape}.")
            return mask if mask.shape[-1] == len(self.last) else mask[..., self.last]
        return np.isin(self.last, _positions(states, self.states, self.n_states))

    def law_of(self, start: Any) -> Array:
        """Return the law (..., n_rows) of a start that is given as one row or as a law."""
        n_rows = len(self.last)
        is_word = isinstance(start, tuple) and key(start) in map(key, self.rows or ())
        if is_word or isinstance(start, str) or not (np.iterable(start) or is_labelled(start)):
            return (np.arange(n_rows) == _positions([start], self.rows, n_rows)).astype(np.float64)
        law = np.asarray(by_label(start, [self.rows or range(n_rows)], "start", fill=0), dtype=np.float64)
        if law.shape[-1:] != (n_rows,):
            raise ValueError(f"start must be one state or a law of shape (..., {n_rows}); got shape {law.shape}.")
        return check_laws(law, np.array([0, n_rows]), "A start law")

    def by_row(self, values: Array, name: str) -> Any:
        """Label values (..., n_rows)."""
        return self._labelled(values, self.rows, name) if values.ndim == 1 else values

    def by_state(self, values: Array, name: str) -> Any:
        """Add up values (..., n_rows) over the rows that end with each state, and label them."""
        values = self.summed(values)
        return self._labelled(values, self.states, name) if values.ndim == 1 else values

    def summed(self, values: Array) -> Array:
        """Add up values (..., n_rows) over the rows that end with each state."""
        if np.array_equal(self.last, np.arange(self.n_states)):
            return values
        return np.stack([values[..., self.last == state].sum(axis=-1) for state in range(self.n_states)], axis=-1)

    def table(self, values: Array, columns: Labels, rows: Labels = None) -> Any:
        """Label values (..., n_rows, n_columns), by default with this matrix's rows."""
        rows = rows or self.rows
        if rows is None or columns is None or values.ndim != 2:
            return values
        if isinstance(self.given, Mapping):
            return {row: dict(zip(columns, line, strict=True)) for row, line in zip(rows, values.tolist(), strict=True)}
        frame = nw.from_native(self.given)
        if nw.maybe_get_index(frame) is not None:
            return nw.get_native_namespace(frame).DataFrame(
                values, index=self._index(rows), columns=self._index(columns)
            )
        return _plain_frame(frame, rows, dict(zip(map(key, columns), values.T, strict=True)))

    def _labelled(self, values: Array, labels: Labels, name: str) -> Any:
        if labels is None:
            return values
        if isinstance(self.given, Mapping):
            return dict(zip(labels, values.tolist(), strict=True))
        frame = nw.from_native(self.given)
        if nw.maybe_get_index(frame) is not None:
            return nw.get_native_namespace(frame).Series(values, index=self._index(labels), name=name)
        return _plain_frame(frame, labels, {name: values})

    def _index(self, labels: Sequence[Any]) -> Any:
        return nw.get_native_namespace(self.given).Index(list(labels))

    def _is_state(self, label: Any) -> bool:
        return key(label) in map(key, self.states or ())


def read(transition: Any) -> Matrix:
    """Check the user's transition matrices."""
    if sparse.issparse(transition):
        return _read_sparse(transition)
    values, states = transition, None
    if not isinstance(transition, np.ndarray) and is_labelled(transition):  # the first test saves samplers the second
        rows, *columns = labels_of(transition, "transition")
        if rows and len(columns) == 1 and (contexts := _as_words(rows, columns[0])):
            values = by_label(transition, [rows, columns[0]], "transition", fill=0)
            return _read_contexts(transition, values, contexts, columns[0], rows)
        values, states = square(transition, "transition", fill=0)
    values = np.asarray(values, dtype=np.float64)
    n_rows, n_states = _check_shape(values.shape)
    if n_rows == 1:  # order 0
        values = values.repeat(n_states, axis=-2)
        n_rows = n_states
    if n_rows == n_states and np.any(values.diagonal(axis1=-2, axis2=-1) < 0):
        return _read_generator(transition, Moves.from_dense(values, abs(values) + np.eye(n_states)), states)
    values = _check_rows(values, states)
    if n_rows == n_states:
        moves = Moves.from_dense(values)
    else:
        ends = np.arange(n_rows * n_states) % n_rows
        moves = Moves(np.arange(n_rows + 1) * n_states, ends, values.reshape(*values.shape[:-2], len(ends)))
    return Matrix(transition, moves, _all_words(n_rows, n_states), n_states, states, states)


def square_matrix(transition: Any, contexts: Any = None, states: Any = None) -> Any:
    """Return the chain from context to context of a chain of higher order.

    Parameters
    ----------
    transition : array-like or frame of shape (..., n_contexts, n_states)
        The law of the next state after each context.
    contexts : array-like of shape (n_contexts, order), optional
        The states of each context, oldest first, such as a fit's ``contexts_``. By default a frame's labels, or else
        all words in lexicographic order. A move to a context that is not listed is shared equally among those that
        have the longest ending in common with it.
    states : array-like of shape (n_states,), optional
        The label of each column, such as a fit's ``states_``. By default the sorted labels in `contexts`.

    Returns
    -------
    ndarray or frame of shape (..., n_contexts, n_contexts)

    Examples
    --------
    >>> square_matrix([[0.5, 0.5], [1, 0], [0.2, 0.8]], contexts=[(0, 0), (0, 1), (1, 0)])
    array([[0.5, 0.5, 0. ],
           [0. , 0. , 1. ],
           [0.2, 0.8, 0. ]])
    """
    if contexts is None or not np.size(contexts) or is_labelled(transition):
        matrix = read(transition)
    else:
        words = np.asarray(contexts).reshape(len(contexts), -1)
        labels = list(np.unique(words) if states is None else states)
        matrix = _read_contexts(transition, np.asarray(transition, dtype=np.float64), words.tolist(), labels)
    matrix.require_steps("square_matrix")
    if sparse.issparse(transition):
        return matrix.moves.sparse(matrix.moves.weights)
    return matrix.table(matrix.moves.dense().copy(), matrix.rows)


def _read_sparse(transition: Any) -> Matrix:
    n_rows, n_states = _check_shape(transition.shape)
    if transition.ndim > 2 or n_rows == 1:
        return read(transition.toarray())
    matrix = sparse.csr_array(transition, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    if n_rows == n_states and np.any(matrix.diagonal() < 0):
        pattern = (abs(matrix) + sparse.eye_array(n_states)).tocsr()
        return _read_generator(transition, Moves(pattern.indptr, pattern.indices, matrix[pattern.tocoo().coords]))
    starts = matrix.indptr.astype(np.intp)
    weights = check_laws(matrix.data if matrix.nnz else np.zeros(1), starts, _ROWS)
    ends = (np.arange(n_rows).repeat(np.diff(starts)) * n_states + matrix.indices) % n_rows
    return Matrix(transition, Moves(starts, ends, weights), _all_words(n_rows, n_states), n_states)


def _read_generator(given: Any, moves: Moves, states: Labels = None) -> Matrix:
    """Read rates, whose edges include the diagonal."""
    is_diagonal = moves.sources == moves.ends
    check_rates(moves.weights, moves.starts, is_diagonal, states)
    rates = moves.weighted(np.where(is_diagonal, 1.0, moves.weights))
    return Matrix(given, rates, np.arange(moves.n_states)[:, None], moves.n_states, states, states, is_generator=True)


def _read_contexts(given: Any, values: Array, contexts: list[Any], states: Any, rows: Labels = None) -> Matrix:
    """Read a chain of higher order whose contexts are listed."""
    if values.shape[-2:] != (len(contexts), len(states)):
        raise ValueError(
            f"transition must have shape (..., {len(contexts)}, {len(states)}), a row for each context and a column "
            f"for each state; got {values.shape}."
        )
    values = _check_rows(values, rows)
    check_numbers(values.size // len(states) * len(contexts), "Use a lower order, or fewer chains.")
    codes = _positions([label for word in contexts for label in word], states, len(states)).reshape(len(contexts), -1)
    last = codes[:, -1]
    for state in np.setdiff1d(np.arange(len(states)), last):
        if values[..., state].any():
            raise ValueError(f"The chain can move to {key(states[state])}, but no context ends with it. Add a row.")
    moves = Moves.from_dense(values[..., last] * _successors(codes))
    return Matrix(given, moves, codes, len(states), rows, states if rows else None)


def _all_words(n_rows: int, n_states: int) -> Array:
    if n_rows == n_states:
        return np.arange(n_rows)[:, None]
    return np.stack(np.unravel_index(np.arange(n_rows), [n_states] * round(math.log(n_rows, n_states))), axis=1)


def _successors(codes: Array) -> Array:
    """Share each move among the contexts that end with its state, and agree with the past for longest."""
    agrees = np.ones((len(codes), len(codes)), bool)
    overlap = np.zeros(agrees.shape, np.int16)
    for back in range(1, codes.shape[1]):
        agrees &= codes[:, -back, None] == codes[:, -back - 1]
        overlap += agrees
    shares = np.zeros(agrees.shape)
    for state in np.unique(codes[:, -1]):
        candidates = codes[:, -1] == state
        is_best = overlap[:, candidates] == overlap[:, candidates].max(axis=1, keepdims=True)
        shares[:, candidates] = is_best / is_best.sum(axis=1, keepdims=True)
    return shares


def _as_words(rows: Sequence[Any], states: Labels) -> list[Any] | None:
    """Return the rows' labels as words, if they are contexts: tuples of states, or states joined by spaces."""
    known = set(map(key, states or ()))
    if not known or known & set(map(key, rows)):
        return None
    words = [row if isinstance(row, tuple) else key(row).split() for row in rows]
    is_even = len(set(map(len, words))) == 1
    return words if is_even and all(key(label) in known for word in words for label in word) else None


def _check_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    n_rows, n_states = shape[-2:] if len(shape) > 1 else (0, 0)
    order = round(math.log(n_rows, n_states)) if n_rows > 0 and n_states > 1 else 1
    if not n_states or n_rows != n_states**order:
        raise ValueError(
            "A transition matrix must have shape (..., n_states, n_states), or (..., n_states ** order, n_states); got "
            f"{shape}. If it has rows for some contexts only, use chains.square_matrix(transition, contexts, states)."
        )
    return n_rows, n_states


def _check_rows(values: Array, names: Labels) -> Array:
    n_rows, n_states = values.shape[-2:]
    weights = values.reshape(*values.shape[:-2], n_rows * n_states)
    return check_laws(weights, np.arange(n_rows + 1) * n_states, _ROWS, names).reshape(values.shape)


def _positions(given: Any, labels: Labels, count: int) -> Array:
    """Return the positions of some labels. Numbers are positions, unless a label could be taken for one."""
    if labels is not None:
        places = {key(label): place for place, label in enumerate(labels)}
        unknown = [label for label in map(key, given) if label not in places]
        if not unknown:
            return np.array([places[key(label)] for label in given], np.intp)
        if not all(map(str.isdigit, unknown)) or any(label.lstrip("-").isdigit() for label in places):
            raise ValueError(f"There is no state {unknown[0]!r}; the states are {list(places)[:20]}.")
    numbers = np.asarray(given)
    if numbers.ndim > 1 or numbers.dtype.kind not in "iuf" or not np.isin(numbers, np.arange(count)).all():
        raise ValueError(f"States are row numbers of the transition matrix, 0 to {count - 1}; got {given!r}.")
    return numbers.astype(np.intp)


def _plain_frame(like: Any, labels: Sequence[Any], columns: dict[str, Array]) -> Any:
    """Return a frame of a library that has no index, with the labels as its first column."""
    heading = "state"
    while heading in columns:
        heading += "_"
    return nw.from_dict({heading: list(labels), **columns}, backend=nw.get_native_namespace(like)).to_native()
