"""What a categorical chain predicts. The chance of a step is linear in the rows, so their mean predicts exactly."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from skmarkov._typing import Array
from skmarkov.forecast import Split
from skmarkov.models import gap_sums
from skmarkov.models.backoff import Backoff
from skmarkov.models.base import Outlook
from skmarkov.models.bridges import gap_spans
from skmarkov.models.conjugate import sample_rows
from skmarkov.models.contexts import Contexts
from skmarkov.models.graph import MAX_PROBABILITIES, check_entries
from skmarkov.models.runs import Runs, blocks
from skmarkov.models.words import distinct, find, keys_of

_BLOCK = 2**21  # probabilities held at once
_GAP_WORK = 2**32  # products, past which the costliest gaps are not summed over
_MOST_PATHS = 1024


@dataclass(frozen=True, eq=False)
class Forecaster:
    """The posterior mean of a categorical chain.

    Attributes
    ----------
    rows : Contexts
    means : Backoff
        Weights in proportion to the means of the free entries.
    shares : callable
        Returns how likely each of `rows` is when nothing is known of the past.
    log_escape : float
        The score of a step that training gave no means to foresee.
    is_stationary : bool
    """

    rows: Contexts
    means: Backoff
    shares: Callable[[], Array]
    log_escape: float
    is_stationary: bool

    def laws(self, keys: Array, depth: int) -> Array:
        """Return the law (n, n_labels) after each of the sorted, distinct contexts of `depth` labels."""
        rows = self.rows
        if depth == rows.order:
            return rows.laws(self.means, keys, depth)
        # A short context mixes the rows of the contexts that end with it; the prior's row keeps every label possible.
        matches = find(keys, rows.keys % len(rows.labels) ** depth)
        contexts = rows.keys[matches >= 0]
        factors = self.shares()[matches >= 0] / self.means.totals(contexts, rows.order)
        mixed = np.zeros((len(keys), len(rows.labels)))
        self.means.add_rows(mixed, matches[matches >= 0], factors, contexts, rows.order)
        needs_prior = ~mixed.any(1) | (depth == 0 and not self.is_stationary)
        mixed[needs_prior] += rows.laws(rows.prior, keys[needs_prior], depth)
        return rows.normalised(mixed, rows.known(keys, depth))

    def by_blocks(self, contexts: Array) -> Iterator[tuple[Array | slice, Array, Array]]:
        """Yield some of the `contexts` (n, depth) at a time: their positions, distinct laws, and each one's law."""
        n_labels = len(self.rows.labels)
        depth = contexts.shape[1]
        keys, index = distinct(keys_of(contexts, n_labels), n_labels**depth)
        size = max(_BLOCK // n_labels, 1)
        if len(keys) <= size:
            yield slice(None), self.laws(keys, depth), index
            return
        ranked = np.argsort(index)
        firsts = np.arange(0, len(keys), size)
        for first, positions in zip(firsts, np.split(ranked, np.searchsorted(index[ranked], firsts[1:])), strict=True):
            yield positions, self.laws(keys[first : first + size], depth), index[positions] - first

    def scores(self, windows: Array) -> Array:
        """Return the log probability (n,) of the last label of each window."""
        n_labels = len(self.rows.labels)
        depth = windows.shape[1] - 1
        words, index = distinct(keys_of(windows, n_labels), n_labels ** (depth + 1))
        if depth == self.rows.order:
            chances = self.rows.cells(self.means, words).mean()
        else:
            chances = np.empty(len(words))
            last = words % n_labels
            for positions, laws, own in self.by_blocks(self.rows.words(words // n_labels, depth)):
                chances[positions] = laws[own, last[positions]]
        with np.errstate(divide="ignore"):
            return np.where(self.rows.escapes(words, depth), self.log_escape, np.log(chances))[index]

    def score_steps(self, runs: Runs) -> Array:
        """Return the log probability (n_rows,) of each row; NaN where it is missing."""
        scores = np.where(runs.values < 0, np.nan, self.log_escape)
        for depth, rows in runs.by_depth(self.rows.order):
            if len(rows):
                scores[rows] = self.scores(runs.windows(rows, depth + 1))
        for rows, ages, chances, _ in self._across_gaps(runs, with_laws=False):
            is_step = (ages >= self.rows.order) & (runs.values[rows] >= 0)
            is_first_zero = (chances == 0) & (np.roll(chances, 1) > 0)
            scores[rows[is_step & (chances > 0)]] = np.log(chances[is_step & (chances > 0)])
            scores[rows[is_first_zero]] = self.log_escape if len(self.rows.absorbing) else -np.inf
        return scores

    def splits(self, windows: Array) -> list[Split]:
        """Split the law after each whole context about the label that followed it."""
        tails = np.empty((3, len(windows)))
        for positions, laws, index in self.by_blocks(windows[:, :-1]):
            tails[:, positions] = Split.of_labels(laws.T, self.log_escape).take((windows[positions, -1], index))[:3]
        below, above, at = tails
        return [Split(below, above, at, True)]

    def predict(self, runs: Runs, result: Array, reduce: Callable[[Array], Array]) -> Array:
        """Fill `result` with a function of the law of the step after each row."""
        for depth, rows in runs.by_history(self.rows.order):
            for positions, laws, index in self.by_blocks(runs.windows(rows, depth)) if len(rows) else ():
                result[rows[positions]] = reduce(laws)[index]
        for rows, ages, chances, laws in self._across_gaps(runs, with_laws=True):
            is_known = (ages >= self.rows.order - 1) & (chances > 0)
            result[rows[is_known]] = reduce(laws[is_known])
        return result

    def _across_gaps(self, runs: Runs, with_laws: bool) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yield the rows of some stretches that span gaps, their places in them, their chances and the laws after."""
        order = self.rows.order
        n_labels = len(self.rows.labels)
        if not order or n_labels ** (order + 1) > gap_sums.MAX_TABLE or runs.values.min() >= 0 or not len(runs.starts):
            return
        starts, stops, _ = gap_spans(runs, order, runs.offsets[1:] if with_laws else None)
        work = gap_sums.work_of(runs.values, starts, stops, order, n_labels)
        table = self.laws(np.arange(n_labels**order), order)
        for block in blocks(np.flatnonzero(gap_sums.affordable(work, _GAP_WORK)), n_labels):
            rows = Runs.rows(starts[block], stops[block])
            chances = np.zeros(len(rows))
            laws = np.zeros((len(rows) * with_laws, n_labels))
            gap_sums.filter_rows(runs.values, starts[block], stops[block], order, table, chances, laws)
            yield rows, rows - np.repeat(starts[block], (stops - starts)[block]), chances, laws

    def _starts(self, history: Array, size: int, rng: np.random.Generator) -> Array:
        """Return whole contexts (size,) that end with `history`."""
        rows = self.rows
        n_labels = len(rows.labels)
        key = keys_of(history[None], n_labels)
        if len(history) == rows.order:
            return key.repeat(size)
        shares = self.shares()
        matching = shares * (rows.keys % n_labels ** len(history) == key)
        shares = matching if matching.any() else shares
        contexts = rng.choice(rows.keys, size, p=shares / shares.sum())
        return contexts - contexts % n_labels ** len(history) + key

    def sampled_futures(self, weights: Backoff, history: Array, horizon: int, rng: np.random.Generator) -> Outlook:
        """Forecast along simulated paths, for a chain too large to propagate. `weights` are the concentrations."""
        rows = self.rows
        n_labels = len(rows.labels)
        check_entries(4 * horizon, n_labels, "Shorten the horizon.")
        contexts = self._starts(history, min(MAX_PROBABILITIES // (horizon * n_labels), _MOST_PATHS), rng)
        draws = np.empty((len(contexts), horizon, n_labels))
        mean = np.empty((horizon, n_labels))
        for step in range(horizon):
            concentration, known = rows.table(weights, contexts, rows.order)
            mean[step] = rows.normalised(concentration, known).mean(0)
            draws[:, step] = sample_rows(concentration, known, 1, rng)[0]
            contexts = (contexts * n_labels + _pick(draws[:, step], rng)) % n_labels**rows.order
        return Outlook(draws, mean, rows.labels)

    def sampled_path(self, weights: Backoff, n_steps: int, rng: np.random.Generator) -> Array:
        """Simulate labels (n_steps, 1) under one posterior draw without making it, by a Pólya urn for each row."""
        rows = self.rows
        n_labels = len(rows.labels)
        context = self._starts(np.empty(0, np.int64), 1, rng)
        codes = np.empty(n_steps, np.intp)
        urns: dict[int, list[int]] = {}
        for step in range(n_steps):
            urn = urns.setdefault(int(context[0]), [])
            concentration, known = rows.table(weights, context, rows.order)
            np.add.at(concentration[0], urn, 1)
            codes[step] = _pick(rows.normalised(concentration, known), rng)[0]
            urn.append(codes[step])
            context = (context * n_labels + codes[step]) % n_labels**rows.order
        return rows.labels[codes, None]


def _pick(laws: Array, rng: np.random.Generator) -> Array:
    """Draw a label from each of the laws (n, n_labels)."""
    cumulative = laws.cumsum(1)
    return (cumulative > rng.random((len(laws), 1)) * cumulative[:, -1:]).argmax(1)
