"""The default prior of a categorical chain, learned from its counts, and what a bound must pay for that.

A row's concentrations are a weighted sum of a few laws. The weights are those under which each step is best predicted
from the other steps. The prior is a function of integers, whose code length is its price.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import betaln

from skmarkov._typing import Array
from skmarkov.models.backoff import Backoff
from skmarkov.models.contexts import Contexts
from skmarkov.models.leave_one_out import LeftOut
from skmarkov.models.runs import NO_ROWS
from skmarkov.models.words import Tally
from skmarkov.parameters import integer_price

# The laws: equal chances; the shorter context's, once and again for each kind of successor; staying; two jumps.
_UNIFORM, _SHORTER, _VARIETY, _STAY, _NEARBY = range(5)
_SAFE_STAY = 4.0  # imaginary steps, which the few visits of an unusual state can still outweigh
_CLEAR_LEAD = 2.5  # nats over the flat prior, which chance seldom gives the best of several laws
_GRID = 4  # weights in a doubling
_FEWEST_UNSEEN = 8  # moves, below which it hardly matters where an unseen one would go
_MOST_PATHS = 2**26  # of two jumps
_SMALL_TABLE = 2**16  # entries; a larger table of where they lead must be in proportion to the jumps seen:
_ENTRIES_PER_JUMP = 32
BIT = float(np.log(2))


class Learned(NamedTuple):
    """Concentrations, the nats that it takes to describe them, and their log probability of the steps left out.

    `uncapped_score` is that before the weights were held down for the sake of the intervals.
    """

    prior: Backoff
    price: float
    score: float
    uncapped_score: float = -np.inf


def learn_prior(steps: Tally, rows: Contexts, least: float = 0.0) -> Learned:
    """Return the prior that best predicts `steps`, or the flat one of `rows` unless another is clearly better.

    No concentration is below `least`.
    """
    n_labels = len(rows.labels)
    flat = Learned(rows.prior, 0.0, 0.0)
    steps = steps.rounded()
    widths: Array | int = n_labels
    if rows.is_constrained or len(rows.absorbing):
        cells = rows.cells(flat.prior, steps.keys)
        steps = Tally(steps.keys[cells.own > 0], steps.counts[cells.own > 0], steps.length)
        widths = cells.total[cells.own > 0]
    if not len(steps.keys):
        return flat
    # A shorter context counts either its steps or, as Kneser and Ney do, the kinds of longer word that it ends.
    has_rare_words = steps.length > 1 and steps.counts.min() == 1 and len(steps.keys) < n_labels**steps.length
    levels = [_Level(steps, n_labels, by_kinds) for by_kinds in (False, True)[: 1 + has_rare_words]]
    best = max(levels, key=lambda level: level.left_out.score(level.weights))
    flat = flat._replace(score=best.left_out.flat_score(widths))
    return flat if best.left_out.score(best.capped()) < flat.score + _CLEAR_LEAD else best.learned(least)


class _Level:
    """The prior of the rows that hold `words`, fitted after those of the shorter contexts.

    Attributes
    ----------
    weights : ndarray of shape (5,)
    left_out : LeftOut
    """

    def __init__(self, words: Tally, n_labels: int, by_kinds: bool) -> None:
        self.words = words
        self.n_labels = n_labels
        self.by_kinds = by_kinds
        self.order = words.length - 1
        self.contexts, self.rows = np.unique(words.keys // n_labels, return_inverse=True)
        self.variety = np.bincount(self.rows)
        self.shorter = _Level(words.suffixes(n_labels, by_kinds), n_labels, by_kinds) if self.order else None
        self.nearby = _two_jumps(words, n_labels) if self.order == 1 else None
        others = np.bincount(self.rows, words.counts)[self.rows] - 1
        self.left_out = LeftOut(words.counts.astype(float), others, *self._laws())
        self.weights = _on_grid(self.left_out.best_weights(_SHORTER if self.order > 1 else _UNIFORM))

    def _laws(self) -> tuple[Array, Array]:
        """Return what a unit of each weight adds to each word and to its row (n_words, 5), less one of its steps."""
        own, totals = np.zeros((2, len(self.rows), _NEARBY + 1))
        is_single = self.words.counts == 1
        if self.order <= 1:
            own[:, _UNIFORM] = 1 / self.n_labels
            totals[:, _UNIFORM] = 1
        if (shorter := self.shorter) is not None:
            suffixes = np.searchsorted(shorter.words.keys, self.words.keys % self.n_labels**self.order)
            chances = shorter.left_out.chances(shorter.weights)[suffixes]
            if self.by_kinds:  # a word keeps its kind until its last step is left out
                chances = np.where(is_single, chances, shorter.left_out.chances(shorter.weights, 1)[suffixes])
            totals[:, _SHORTER] = 1
            totals[:, _VARIETY] = self.variety[self.rows] - is_single
            own[:, _SHORTER:_STAY] = totals[:, _SHORTER:_STAY] * chances[:, None]
        if self.order == 1:
            own[:, _STAY] = self.words.keys % (self.n_labels + 1) == 0
            totals[:, _STAY] = 1
        if self.nearby is not None:
            own[:, _NEARBY] = self.nearby.at(self.words.keys)
            totals[:, _NEARBY] = np.isin(self.contexts, self.nearby.keys // self.n_labels)[self.rows]
        return own, totals

    def _backoff(self, weights: Array) -> Backoff:
        n_labels = self.n_labels
        contexts = self.contexts if weights[_VARIETY] else NO_ROWS
        lean = weights[_SHORTER] + weights[_VARIETY] * np.append(self.variety[: len(contexts)], 0)
        flat = np.full(len(lean), weights[_UNIFORM] / n_labels)
        shorter = self.shorter.law() if self.shorter is not None and lean.any() else None
        backoff = Backoff(n_labels, Tally(NO_ROWS, np.empty(0), self.order + 1), contexts, flat, lean, shorter)
        if weights[_STAY]:
            backoff = backoff.plus(Tally(np.arange(n_labels) * (n_labels + 1), np.full(n_labels, weights[_STAY]), 2))
        if weights[_NEARBY] and self.nearby is not None:
            backoff = backoff.plus(self.nearby.times(weights[_NEARBY]))
        return backoff

    def law(self) -> Backoff:
        """Return the prior plus the counts: what longer contexts lean on."""
        return self._backoff(self.weights).plus(self.words)

    def capped(self) -> Array:
        """Scale the weights down: where all rows look alike they grow until no interval covers."""
        most = float(self.n_labels)
        if self.shorter is not None and self.order > 1:  # borrow at most half of what the shorter context knows
            most = max(most, np.mean(self.shorter.strengths()) / 2)
        return self.weights / max((np.mean(self._imaginary_steps()) - self.weights[_STAY]) / most, 1)

    def _most_for_staying(self) -> float:
        """Return how many imaginary steps the states' chances of staying are alike enough to bear."""
        is_stay = self.words.keys % (self.n_labels + 1) == 0
        outcomes = Tally.of(2 * self.rows + is_stay, 2, self.words.counts)
        totals = np.bincount(outcomes.keys // 2, outcomes.counts)
        own = np.eye(2)[outcomes.keys % 2]
        left_out = LeftOut(outcomes.counts, totals[outcomes.keys // 2] - 1, own, np.ones_like(own))
        return min(left_out.best_weights(0).sum(), totals.mean()) / 2

    def _imaginary_steps(self) -> Array:
        return self.weights.sum() + self.weights[_VARIETY] * (self.variety - 1)

    def strengths(self) -> Array:
        """Return how many steps, real and imaginary, each row holds."""
        return np.bincount(self.rows, self.words.counts) + self._imaginary_steps()

    def learned(self, least: float) -> Learned:
        """Return the concentrations, none below `least`, and the code length of their weights and tables."""
        weights = self.capped()
        if weights[_STAY] > _SAFE_STAY:  # where to go may be alike in all rows, though how long to stay is not
            total = weights.sum() + weights[_VARIETY] * (self.variety.mean() - 1)
            weights *= np.clip(self._most_for_staying() / total, _SAFE_STAY / weights[_STAY], 1)
        weights[_UNIFORM] = max(weights[_UNIFORM], least * self.n_labels)
        weights = _on_grid(weights)
        price = _weights_price(weights)
        if weights[_VARIETY]:
            price += table_price(Tally(self.contexts, self.variety, self.order), self.n_labels)
        if self.shorter is not None and weights[_SHORTER:_STAY].any():
            price += BIT + self.shorter.chain_price() + table_price(self.shorter.words, self.n_labels)
        if weights[_NEARBY]:
            price += table_price(_links(self.words, self.n_labels), self.n_labels)
        return Learned(self._backoff(weights), price, self.left_out.score(weights), self.left_out.score(self.weights))

    def chain_price(self) -> float:
        """Return the code length of the weights of this level and of all shorter ones."""
        return _weights_price(self.weights) + (0.0 if self.shorter is None else self.shorter.chain_price())


def _links(words: Tally, n_labels: int) -> Tally:
    """Count the jumps between each two states, in either direction, under the word that starts with the lesser."""
    sources, targets = np.divmod(words.keys, n_labels)
    keys = np.minimum(sources, targets) * n_labels + np.maximum(sources, targets)
    return Tally.of(keys[sources != targets], 2, words.counts[sources != targets])


def _two_jumps(words: Tally, n_labels: int) -> Tally | None:
    """Return the law of where two `_links` lead from each state, if it says anything."""
    n_jumps = int(np.count_nonzero(words.keys % (n_labels + 1)))
    if not 0 < n_jumps <= n_labels * (n_labels - 1) - _FEWEST_UNSEEN:
        return None
    links = _links(words, n_labels)
    ends = np.array(np.divmod(links.keys, n_labels))
    n_paths = float(np.sum(np.bincount(ends.ravel()).astype(float) ** 2))
    if n_paths > _MOST_PATHS or min(n_paths, n_labels**2) > max(_SMALL_TABLE, _ENTRIES_PER_JUMP * n_jumps):
        return None
    sources = ends.ravel()
    targets = ends[::-1].ravel()
    counts = np.tile(links.counts, 2)
    first = sparse.csr_array((counts, (sources, targets)), (n_labels, n_labels))
    second = sparse.csr_array(
        (first.data / first.sum(1).repeat(np.diff(first.indptr)), first.indices, first.indptr), first.shape
    )
    paths = (first @ second).sorted_indices().tocoo()
    is_away = paths.row != paths.col
    sources = paths.row[is_away].astype(np.int64)
    chances = paths.data[is_away] / np.bincount(sources, paths.data[is_away])[sources]
    return Tally(sources * n_labels + paths.col[is_away], chances, 2)


def _grid_points(weights: Array) -> Array:
    return np.rint(_GRID * np.log2(weights[weights > 0]))


def _on_grid(weights: Array) -> Array:
    rounded = np.zeros_like(weights)
    rounded[weights > 0] = 2 ** (_grid_points(weights) / _GRID)
    return rounded


def _weights_price(weights: Array) -> float:
    return len(weights) * BIT + integer_price(_grid_points(weights))


def subset_price(n_chosen: float, n_possible: float) -> float:
    """Return the code length of a subset: its size, all being as likely, and then its members."""
    return float(-betaln(n_chosen + 1, n_possible - n_chosen + 1))


def table_price(table: Tally, n_labels: int) -> float:
    """Return the code length of whole counts: which words occur, a label at a time; their total; and its division."""
    price = 0.0
    n_stems = 1
    for rest in reversed(range(table.length)):
        n_longer = 1 + int(np.count_nonzero(np.diff(table.keys // n_labels**rest)))
        price += subset_price(n_longer, n_stems * n_labels)
        n_stems = n_longer
    total = table.counts.sum()
    return price + integer_price(total) + subset_price(n_stems - 1, total - 1) - float(np.log(total))
