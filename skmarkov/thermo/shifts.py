"""Shifts of finite type and their graphs of words."""

import math
from collections.abc import Iterable
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from skmarkov._checks import check_numbers
from skmarkov._typing import Array
from skmarkov.thermo import _automata, _graphs, _perron

MAX_STATES = 2**20
MAX_WORDS = 2**22
MAX_LENGTH = 2**12
MAX_WORD_ENTRIES = 2**27  # in one table of words: 1 GiB


class WordGraph(NamedTuple):
    """The allowed words of one length as states, and those one symbol longer as edges.

    Both are in lexicographic order, so the edges are sorted by source.

    Attributes
    ----------
    words : ndarray of shape (n_states, length)
        The symbol codes of each state.
    source, target : ndarray of shape (n_edges,)
        The state that begins, and the state that ends, each edge's word.
    symbol : ndarray of shape (n_edges,)
        The code that each edge appends.
    """

    words: Array
    source: Array
    target: Array
    symbol: Array

    def matrix(self, values: ArrayLike) -> Array:
        """The square matrices (..., n_states, n_states) that hold `values` (..., n_edges) on the edges, else 0."""
        shape = (*np.shape(values)[:-1], len(self.words), len(self.words))
        check_numbers(math.prod(shape), "Use a lower order or depth, or fewer draws.")
        square = np.zeros(shape)
        square[..., self.source, self.target] = values
        return square


class Shift:
    """A shift of finite type: all endless sequences of symbols that hold no forbidden word.

    Arrays of words hold *codes*, the positions of the labels in `symbols`; `encode` gives them.

    Parameters
    ----------
    symbols : int or iterable
        The labels, or their number K for the labels 0, ..., K - 1.
    forbidden : iterable of words, default=()
        Words of any length: tuples of labels, or strings if the labels are characters.
    one_sided : bool, default=False
        A word is allowed if it extends for ever in both directions or, if `one_sided`, to the right.

    Attributes
    ----------
    symbols : ndarray of shape (n_symbols,)
        The labels.
    forbidden : tuple of tuples
        The distinct forbidden words, in labels.
    memory : int
        How many symbols decide which may follow: the longest forbidden word's length less 1, and at least 1.

    Examples
    --------
    >>> shift = Shift("ab", forbidden=["bb"])
    >>> [shift.n_words(length) for length in range(1, 7)]
    [2, 3, 5, 8, 13, 21]
    >>> "abab" in shift, shift.is_mixing, round(shift.entropy, 6)
    (True, True, 0.481212)
    """

    def __init__(self, symbols: int | Iterable[Any], forbidden: Iterable[Any] = (), *, one_sided: bool = False):
        labels = _read_labels(symbols)
        self._codes = {label: code for code, label in enumerate(labels)}
        words = sorted({self._encode_forbidden(word) for word in _read_words(forbidden)})
        self.symbols = _label_array(labels)
        self.forbidden = tuple(tuple(labels[code] for code in word) for word in words)
        self.one_sided = one_sided
        self.memory = max(1, max(map(len, words), default=0) - 1)

        table = _automata.avoiding(words, len(labels))
        core = _automata.trim(table, one_sided=False)
        source, target = _automata.edges(core)
        if not len(source):
            raise ValueError("The shift is empty: every long enough sequence holds a forbidden word. Forbid fewer.")
        states = np.unique(source)
        self._core = np.searchsorted(states, source), np.searchsorted(states, target)
        if one_sided:
            self._reader = _automata.trim(table, one_sided=True)
        else:
            self._reader = _automata.reading_from(core, states.tolist())

    @classmethod
    def full(cls, symbols: int | Iterable[Any]) -> Self:
        """The shift of all sequences of `symbols`."""
        return cls(symbols)

    @classmethod
    def golden_mean(cls) -> Self:
        """The binary sequences with no two 1s in a row."""
        return cls(2, [(1, 1)])

    @classmethod
    def run_length_limited(cls, shortest: int, longest: int | None = None) -> Self:
        """The binary sequences whose runs of 0s between 1s have `shortest` to `longest` symbols (None: no limit)."""
        if shortest < 0 or (longest is not None and longest < shortest):
            raise ValueError(f"Run lengths need 0 <= shortest <= longest; got {shortest} and {longest}.")
        too_short = [(1, *[0] * run, 1) for run in range(shortest)]
        too_long = [] if longest is None else [(0,) * (longest + 1)]
        return cls(2, too_short + too_long)

    @classmethod
    def from_adjacency(
        cls, adjacency: ArrayLike, symbols: Iterable[Any] | None = None, *, one_sided: bool = False
    ) -> Self:
        """The shift in which symbol j may follow symbol i where ``adjacency[i, j]`` is 1.

        Parameters
        ----------
        adjacency : array-like of shape (n_symbols, n_symbols)
            Zeros and ones.
        symbols : iterable, optional
            The labels of the rows; by default 0, 1, ...
        one_sided : bool, default=False
            As for `Shift`.
        """
        adjacency = np.asarray(adjacency)
        if adjacency.ndim != 2 or len(adjacency) != adjacency.shape[1] or not np.isin(adjacency, (0, 1)).all():
            raise ValueError("adjacency must be a dense square matrix of 0s and 1s. For weights, pass `weights > 0`.")
        labels = _read_labels(len(adjacency) if symbols is None else symbols)
        if len(labels) != len(adjacency):
            raise ValueError(f"adjacency has {len(adjacency)} rows, but there are {len(labels)} symbols.")
        forbidden = [(labels[i], labels[j]) for i, j in np.argwhere(adjacency == 0).tolist()]
        return cls(labels, forbidden, one_sided=one_sided)

    @property
    def n_symbols(self) -> int:
        """The number of labels."""
        return len(self.symbols)

    @cached_property
    def is_irreducible(self) -> bool:
        """Whether every allowed word can be followed, after some gap, by every other."""
        if self.one_sided and self.n_words(self.memory) > Shift(self.symbols, self.forbidden).n_words(self.memory):
            return False
        return len(self._components) == 1

    @property
    def is_mixing(self) -> bool:
        """Whether every allowed word can be followed by every other after every long enough gap."""
        return self.is_irreducible and self.period == 1

    @cached_property
    def period(self) -> int:
        """The greatest common divisor of the periods of all periodic sequences."""
        return math.gcd(*(_graphs.period(source, target) for _, source, target in self._components))

    @cached_property
    def entropy(self) -> float:
        """The topological entropy in nats: the growth rate of `n_words`."""
        return _perron.pressure(*self._core, np.zeros(len(self._core[0])))

    def n_words(self, length: int) -> int:
        """The exact number of allowed words of `length` symbols."""
        counts = np.ones(len(self._reader), dtype=object)
        for _ in range(_check_length(length)):
            counts = _automata.extend_counts(self._reader, counts)
        return int(counts[0])

    def words(self, length: int) -> Array:
        """The allowed words in lexicographic order, as codes of shape (n_words, length). At most 2**22 of them."""
        self._check_size(length, MAX_WORDS)
        return self._spell(length)[0]

    def graph(self, length: int) -> WordGraph:
        """The `WordGraph` on words of `length` >= `memory` symbols. At most 2**20 states and 2**22 edges."""
        if _check_length(length) < self.memory:
            raise ValueError(f"The states need at least the shift's memory of {self.memory} symbols; got {length}.")
        self._check_size(length, MAX_STATES)
        self._check_size(length + 1, MAX_WORDS)
        words, state = self._spell(length)
        source, symbol = np.divmod(np.flatnonzero(self._reader[state] >= 0), self.n_symbols)
        target = self.index(np.column_stack([words[source, 1:], symbol]))
        return WordGraph(words, source, target, symbol)

    def index(self, words: ArrayLike) -> Array:
        """The row of each word in ``self.words(length)``, or -1 if it is not allowed.

        Parameters
        ----------
        words : array-like of shape (..., length)
            Symbol codes. A word with a code out of range is not allowed.

        Returns
        -------
        ndarray of shape (...,)
        """
        words = np.asarray(words)
        if words.ndim == 0 or (words.size and words.dtype.kind not in "iub"):
            raise ValueError("words must be integer codes of shape (..., length). Turn labels into codes by `encode`.")
        columns = np.moveaxis(words, -1, 0)
        counts = self._counts(len(columns), limit=np.iinfo(np.intp).max // self.n_symbols)
        # The last row is the state -1 and the last column the codes out of range: both lead to -1.
        table = np.full(np.add(self._reader.shape, 1), -1)
        table[:-1, :-1] = self._reader
        state, rank = np.zeros((2, *columns.shape[1:]), dtype=np.intp)
        for codes, tails in zip(columns, counts[-2::-1], strict=True):
            sizes = np.where(table >= 0, tails[table], 0)
            move = state * (self.n_symbols + 1) + np.minimum(codes.astype(np.uintp), self.n_symbols).astype(np.intp)
            rank += (sizes.cumsum(axis=1) - sizes).take(move)
            state = table.take(move)
        return np.where(state >= 0, rank, -1)

    def encode(self, word: Iterable[Any]) -> Array:
        """The codes of a sequence of labels; ``symbols[codes]`` is the way back."""
        return np.array(self._encode(word), dtype=np.intp)

    def __contains__(self, word: Iterable[Any]) -> bool:
        """Whether a word, in labels, is allowed."""
        state = 0
        for label in word:
            if label not in self._codes or (state := self._reader[state, self._codes[label]]) < 0:
                return False
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shift) and self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash(tuple(self.__getstate__().values()))

    def __repr__(self) -> str:
        labels = list(self._codes)
        arguments = [repr(self.n_symbols if labels == list(range(self.n_symbols)) else labels)]
        arguments += [f"forbidden={list(self.forbidden)}"] if self.forbidden else []
        arguments += ["one_sided=True"] if self.one_sided else []
        return f"Shift({', '.join(arguments)})"

    def __getstate__(self) -> dict[str, Any]:
        return {"symbols": tuple(self._codes), "forbidden": self.forbidden, "one_sided": self.one_sided}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Shift.__init__(self, **state)

    @cached_property
    def _components(self) -> list[tuple[Array, Array, Array]]:
        return list(_graphs.components(*self._core))

    def _encode(self, word: Iterable[Any]) -> _automata.Word:
        try:
            return tuple(self._codes[label] for label in word)
        except KeyError as error:
            raise ValueError(f"Unknown symbol {error} in {word!r}; the symbols are {list(self._codes)}.") from None

    def _encode_forbidden(self, word: Any) -> _automata.Word:
        if not np.iterable(word) or not (codes := self._encode(word)):
            raise ValueError(f"A forbidden word is a sequence of symbols, as in forbidden=[(1, 1)]; got {word!r}.")
        return codes

    def _counts(self, length: int, limit: int) -> list[Array]:
        """How many words of 0, 1, ..., `length` symbols each state reads. Stops as soon as they pass `limit`."""
        if _check_length(length) > MAX_LENGTH:
            raise ValueError(f"Words of {length:,} symbols are past the limit of {MAX_LENGTH:,}. Use shorter ones.")
        counts = [np.ones(len(self._reader), dtype=np.intp)]
        for size in range(length):
            counts.append(_automata.extend_counts(self._reader, counts[-1]))
            if counts[-1][0] > limit:
                raise ValueError(
                    f"The shift has too many words of length {length}: the limit is {limit:,}, which is passed at "
                    f"length {size + 1}. Use fewer symbols, a lower order or depth, or a larger tolerance."
                )
        return counts

    def _check_size(self, length: int, limit: int) -> None:
        self._counts(length, min(limit, MAX_WORD_ENTRIES // max(1, _check_length(length))))

    def _spell(self, length: int) -> tuple[Array, Array]:
        """The allowed words, and the reader's state after each."""
        state, levels = np.zeros(1, dtype=np.intp), []
        for _ in range(length):
            prefix, symbol = np.nonzero(self._reader[state] >= 0)
            state = self._reader[state[prefix], symbol]
            levels.append((prefix, symbol))
        words, row = np.empty((length, len(state)), dtype=np.intp), np.arange(len(state))
        for position, (prefix, symbol) in reversed(list(enumerate(levels))):
            words[position], row = symbol[row], prefix[row]
        return words.T, state


def _read_labels(symbols: Any) -> list[Any]:
    if not isinstance(symbols, Integral) and not np.iterable(symbols):
        raise ValueError(f"symbols must be a whole number or a sequence of labels; got {symbols!r}.")
    if isinstance(symbols, Integral):
        check_numbers(int(symbols), "Use fewer symbols.", MAX_STATES)
    given = range(int(symbols)) if isinstance(symbols, Integral) else symbols
    labels = [label.item() if isinstance(label, np.number | np.str_ | np.bool_) else label for label in given]
    if not labels or len(set(labels)) < len(labels):
        raise ValueError(f"A shift needs at least one symbol, and none twice; got {symbols!r}.")
    return labels


def _read_words(forbidden: Any) -> Iterable[Any]:
    if isinstance(forbidden, str) or not np.iterable(forbidden):
        raise ValueError(f"forbidden must be a list of words, such as [(1, 1)] or ['bb']; got {forbidden!r}.")
    return forbidden


def _label_array(labels: list[Any]) -> Array:
    """An array of the labels as they are: NumPy alone would turn mixed ones into strings and tuples into rows."""
    if len(set(map(type, labels))) == 1 and np.isscalar(labels[0]):
        return np.array(labels)
    return np.fromiter(labels, dtype=object)


def _check_length(length: int) -> int:
    if not isinstance(length, Integral) or length < 0:
        raise ValueError(f"The length of a word must be a whole number, at least 0; got {length!r}.")
    return int(length)
