"""The categorical chain: any labels, any order, with a row of probabilities for each context."""

from typing import Any

import numpy as np
from scipy.special import digamma

from skmarkov._sequences import Table
from skmarkov._typing import Array, Draws
from skmarkov.chains import time_share
from skmarkov.forecast import Split, Splitter
from skmarkov.models.base import Belief, ChainModel, Futures, best_categorical, check_one_column
from skmarkov.models.conjugate import DirichletRows
from skmarkov.models.contexts import Contexts, read_words
from skmarkov.models.graph import MAX_ENTRIES, check_entries
from skmarkov.models.runs import NO_ROWS, Cuts, Runs, blocks
from skmarkov.models.words import Counts, Tally, distinct, find, keys_of, words_of
from skmarkov.parameters import ParameterSpace, Simplex

MAX_STATIONARY_CONTEXTS = 256
_TOO_MANY = "Lower the order, merge rare labels, or use model='autoregressive' if the values are measurements."


class CategoricalChain(ChainModel):
    """A chain on labels, in which the last `order` labels select a row of ``transition``.

    Parameters
    ----------
    states : sequence of labels, optional
        All the labels, in the order wanted; any other is an error. By default they are those seen in training,
        sorted, and a new label is scored by a small escape probability.
    forbidden : list of tuples of labels, optional
        Words that never occur, such as ``[("a", "a")]``. None may be longer than ``order + 1``.

    Attributes
    ----------
    states_ : ndarray of shape (n_states,)
    contexts_ : ndarray of shape (n_contexts, order)
        The labels, oldest first, that select each row. Above order 1 they are the contexts seen in training, unless
        `fixed`, a prior for each row or a stationary start needs all of them.
    """

    parameter_names = ("transition",)
    likelihood_kind = "mass"
    has_states = True

    def __init__(self, states: Any = None, forbidden: Any = None) -> None:
        self.states = states
        self.forbidden = forbidden

    def _setup(self, table: Table) -> None:
        check_one_column(table, "A categorical chain")
        self.first_states_ = table.labels(0) if self.states is None else _read_states(self.states)

    @property
    def states_(self) -> Array:
        return self.first_states_ if self.statistics_ is None else self.statistics_.labels

    def runs(self, table: Table, cuts: Cuts, training: bool = False) -> Runs:
        labels = self.states_
        if self.states is not None and (unseen := table.unseen(0, labels)):
            raise ValueError(f"X holds {unseen[:5]}, which are not among the declared states {labels[:20].tolist()}.")
        if training and table.unseen(0, labels):
            labels = _merge(labels, table.labels(0))
        if len(labels) ** (self.settings_.order + 1) >= 2**62:
            raise ValueError(
                f"Order {self.settings_.order} on {len(labels):,} labels is past the limit: "
                f"n_labels ** (order + 1) must be below 2 ** 62. {_TOO_MANY}"
            )
        codes = table.codes(0, labels)
        has_gaps = training and codes.min() < 0
        # A label unseen in training cuts a run as a gap does, since no context holds it.
        gaps = np.flatnonzero((codes < 0) | (codes == len(labels))) if has_gaps or not training else NO_ROWS
        return cuts.apply(codes, gaps, labels)

    def _banned(self, labels: Array) -> dict[int, Array]:
        """Return the keys of the impossible words, by length."""
        order, fixed = self.settings_.order, self.settings_.given("transition")[1]
        banned = read_words(self.forbidden, labels, order)
        if fixed is not None:
            check_entries(len(labels) ** order, len(labels), _TOO_MANY)
            matrix = Simplex(np.ones((len(labels) ** order, len(labels)), bool))
            known = ParameterSpace({"transition": matrix}, None, self.settings_.fixed)["transition"].fixed
            banned[order + 1] = np.union1d(banned.get(order + 1, NO_ROWS), np.flatnonzero(known == 0))
        return banned

    def impossible(self, runs: Runs) -> Array:
        rows = [NO_ROWS]
        for length, keys in self._banned(runs.labels).items():
            for block in blocks(runs.steps(length - 1), length):
                rows.append(block[find(keys, keys_of(runs.windows(block, length), len(runs.labels))) >= 0])
        return np.unique(np.concatenate(rows))

    def summarise(self, runs: Runs, depth: int, with_starts: bool) -> Counts:
        order, n_labels = self.settings_.order, len(runs.labels)
        starts = runs.openings(order) if with_starts and order else np.empty((0, order), np.int64)
        return Counts(runs.labels, Tally.along(runs, n_labels, order + 1, depth), Tally.of(starts, n_labels))

    def _space(self, statistics: Counts) -> ParameterSpace:
        settings, n_labels = self.settings_, len(statistics.labels)
        prior, fixed = settings.given("transition")
        is_complete = settings.order < 2 or settings.stationary or fixed is not None or np.ndim(prior) > 1
        if settings.stationary and n_labels**settings.order > MAX_STATIONARY_CONTEXTS:
            raise ValueError(
                f"initial='stationary' takes at most {MAX_STATIONARY_CONTEXTS} contexts, but there are "
                f"{n_labels**settings.order:,}. Use initial='given', which differs only in the first steps."
            )
        seen = np.unique(statistics.steps.keys // n_labels)
        check_entries(n_labels**settings.order if is_complete else len(seen), n_labels, _TOO_MANY)
        keys = np.arange(n_labels**settings.order) if is_complete else seen
        other = {"transition": Simplex(np.ones(n_labels, bool))}  # the row of any other context
        spare: Any = ParameterSpace(other, None if is_complete else settings.prior)["transition"]
        banned = read_words(self.forbidden, statistics.labels, settings.order)
        self.rows_ = Contexts(statistics.labels, settings.order, keys, banned, spare.concentration)
        self.coords_ = {"context": self.rows_, "next": statistics.labels.tolist()}
        transition = Simplex(self.rows_.allowed(keys, settings.order), dims=("context", "next"))
        space: Any = ParameterSpace({"transition": transition}, settings.prior, settings.fixed)
        # Ratios to the commonest outcome are the least correlated, and keep a mean-field fit free of the labels' names.
        counts = np.bincount(*self.rows_.locate(statistics), transition.fixed.size).reshape(transition.shape)
        space["transition"].chart_by(counts + counts.sum(0) / (counts.sum() + 1))
        return space

    @property
    def contexts_(self) -> Array:
        return self.states_[words_of(self.rows_.keys, len(self.states_), self.settings_.order)]

    def log_likelihood(self, draws: Draws, statistics: Counts) -> Array:
        transition, (cells, counts) = draws["transition"], self.rows_.locate(statistics)
        with np.errstate(divide="ignore"):
            total = np.log(transition.reshape(len(transition), -1)[:, cells]) @ counts
            if len(statistics.starts.keys):
                total += np.log(self._stationary(transition)[:, statistics.starts.keys]) @ statistics.starts.counts
        return total

    def _stationary(self, transition: Array) -> Array:
        """Return the stationary laws (m, n_contexts); for several closed classes, the limit from a uniform start."""
        n_contexts, n_labels = transition.shape[1:]
        targets = np.arange(n_contexts * n_labels).reshape(n_contexts, n_labels) % n_contexts
        laws = np.empty((len(transition), n_contexts))
        for block in blocks(np.arange(len(transition)), n_contexts**2):
            matrices = np.zeros((len(block), n_contexts, n_contexts))
            matrices[:, np.arange(n_contexts)[:, None], targets] = transition[block]
            laws[block] = time_share(matrices, np.full(n_contexts, 1 / n_contexts))
        return laws

    def _log_escape(self) -> float:
        """Return the log probability of a new label: that of a known one which the training data never showed."""
        return -np.log(self.statistics_.n_steps + len(self.states_) + 1)

    def judged_rows(self, runs: Runs) -> Array:
        after = np.setdiff1d(runs.stops[runs.stops - runs.starts >= self.settings_.order], runs.offsets)
        rows = np.arange(len(runs.values)) if self.settings_.order == 0 else after
        return np.sort(np.r_[super().judged_rows(runs), rows[runs.values[rows] == len(self.states_)]], kind="stable")

    def log_densities(self, draws: Draws, windows: Array) -> Array:
        n_labels = len(self.states_)
        contexts, last = keys_of(windows[:, :-1], n_labels), windows[:, -1] % n_labels
        rows = find(self.rows_.keys, contexts)
        logs, is_new = np.empty((len(rows), len(draws["transition"]))), rows < 0
        spare = self.rows_.spare * self.rows_.allowed(contexts[is_new], self.settings_.order)
        own = spare[np.arange(len(spare)), last[is_new]]
        # The row of a new context is still distributed as the prior, under which we take the mean of the logarithm.
        logs[is_new] = np.where(own > 0, digamma(own) - digamma(spare.sum(1)), -np.inf)[:, None]
        with np.errstate(divide="ignore"):
            logs[~is_new] = np.log(draws["transition"][:, rows[~is_new], last[~is_new]]).T
        logs[windows[:, -1] == n_labels] = self._log_escape()
        return logs

    def _dirichlet(self, alpha: float) -> DirichletRows:
        transition = self.space_["transition"]
        return DirichletRows(transition.concentration, transition.fixed, self.rows_, self.statistics_, alpha)

    def conjugate(self, alpha: float) -> DirichletRows | None:
        return None if len(self.statistics_.starts.keys) else self._dirichlet(alpha)

    def estimate(self, statistics: Counts) -> Draws | None:
        if len(statistics.starts.keys):
            return None
        fixed = self.space_["transition"].fixed
        is_free = np.isnan(fixed)
        counts = is_free * np.bincount(*self.rows_.locate(statistics), fixed.size).reshape(fixed.shape)
        counts = np.where(counts.any(1, keepdims=True), counts, is_free)  # any law is as likely in a row never left
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        return {"transition": np.where(is_free, shares * (1 - np.nansum(fixed, axis=1, keepdims=True)), fixed)[None]}

    def guesses(self, alpha: float, size: int, rng: np.random.Generator) -> Array:
        draws = self._dirichlet(alpha).sample(size, rng)
        known = np.nan_to_num(self.space_["transition"].fixed)
        return self.space_.unconstrain({"transition": draws["transition"] - known})

    def supremum(self, statistics: Counts) -> float:
        steps, starts, n_labels = statistics.steps, statistics.starts, len(statistics.labels)
        total, counts, rows = best_categorical(starts.counts, starts.counts.sum()), steps.counts, steps.keys // n_labels
        if self.space_ is not None and self.settings_.given("transition")[1] is not None:
            fixed = self.space_["transition"].fixed
            is_free = np.isnan(fixed.flat[steps.keys])
            total += counts @ np.log(np.where(is_free, 1 - np.nansum(fixed, axis=1)[rows], fixed.flat[steps.keys]))
            counts, rows = counts[is_free], rows[is_free]
        index = np.unique(rows, return_inverse=True)[1]
        return float(total + best_categorical(counts, np.bincount(index, counts)[index]))

    def describe(self) -> str:
        return f"a categorical chain of order at most {self.settings_.order}"

    def unpaid(self) -> tuple[str, ...]:
        return (f"it has no states but the {len(self.states_):,} seen",) if self.states is None else ()

    def unseen_risk(self, statistics: Counts) -> float:
        """Take the share of steps to a label reached only once for the mass of the unseen, as Good and Turing do."""
        steps, n_steps = statistics.steps, statistics.n_steps
        n_once = np.count_nonzero(np.bincount(steps.keys % len(statistics.labels), steps.counts) == 1)
        if self.states is not None or not n_once:
            return 0.0
        return -2 * n_steps * np.log1p(-(n_once + 1) / n_steps) if n_once < n_steps else np.inf

    def _weights(self, belief: Belief) -> Array:
        """Return how likely each context is, when nothing is known of the past."""
        if self.settings_.stationary and self.settings_.order:
            size = int(np.clip(MAX_ENTRIES // len(self.rows_.keys) ** 3, 16, 512))
            return self._stationary(belief.spread(size)["transition"]).mean(0)
        cells, counts = self.rows_.locate(self.statistics_)
        return self.rows_.occurs(self.rows_.keys) + np.bincount(
            cells // len(self.states_), counts, len(self.rows_.keys)
        )

    def _laws(self, belief: Belief, mean: Array, contexts: Array) -> tuple[Array, Array]:
        """Return the distinct predictive laws (u, n_states) after contexts (n, depth), and each context's index."""
        n_labels, depth = len(self.states_), contexts.shape[1]
        keys, index = distinct(keys_of(contexts, n_labels), n_labels**depth)
        laws = self.rows_.spare_rows(keys, depth)
        if depth == self.settings_.order:
            rows = find(self.rows_.keys, keys)
            laws[rows >= 0] = mean[rows[rows >= 0]]
            return laws, index
        # A short context mixes the rows of the contexts that end with it; the prior's row keeps every label possible.
        matches, weights = find(keys, self.rows_.keys % n_labels**depth), self._weights(belief)
        mixed = np.zeros_like(laws)
        np.add.at(mixed, matches[matches >= 0], (weights[:, None] * mean)[matches >= 0])
        laws = mixed + laws * (~mixed.any(1, keepdims=True) | (depth == 0 and not self.settings_.stationary))
        return laws / laws.sum(1, keepdims=True), index

    def _short_scores(self, belief: Belief, windows: Array) -> Array:
        laws, index = self._laws(belief, self.transition_matrix(belief), windows[:, :-1])
        with np.errstate(divide="ignore"):
            return np.log(laws)[index, windows[:, -1]]

    def score_steps(self, belief: Belief, runs: Runs) -> Array:
        scores = np.where(runs.values < 0, np.nan, self._log_escape())
        for depth, rows in runs.by_depth(self.settings_.order):
            if len(rows):  # the likelihood of a step is linear in the parameters, so their mean predicts exactly
                scores[rows] = self._short_scores(belief, runs.windows(rows, depth + 1))
        return scores

    def splitter(self, belief: Belief) -> Splitter:
        mean = self.transition_matrix(belief)

        def split(windows: Array) -> list[Split]:
            laws, index = self._laws(belief, mean, windows[:, :-1])
            return [Split.of_labels(laws.T, self._log_escape()).take((windows[:, -1], index))]

        return split

    def transition_matrix(self, belief: Belief) -> Array:
        """Return the posterior mean of the rows of `contexts_`."""
        return belief["transition"].mean()

    def _predict(self, belief: Belief, runs: Runs, result: Array, reduce: Any) -> Array:
        mean = self.transition_matrix(belief)
        for depth, rows in runs.by_history(self.settings_.order):
            if len(rows):
                laws, index = self._laws(belief, mean, runs.windows(rows, depth))
                result[rows] = reduce(laws)[index]
        return result

    def predict_proba(self, belief: Belief, runs: Runs) -> Array:
        """Return the law (n_rows, n_states) of the step after each row."""
        return self._predict(belief, runs, np.empty((len(runs.values), len(self.states_))), lambda laws: laws)

    def predict(self, belief: Belief, runs: Runs) -> Array:
        codes = self._predict(belief, runs, np.empty(len(runs.values), np.intp), lambda laws: laws.argmax(1))
        return self.states_[codes]

    def futures(self, belief: Belief, history: Array, horizon: int, rng: np.random.Generator) -> Futures:
        automaton = self.rows_.automaton()
        transition = belief.spread(automaton.graph.n_draws(horizon))["transition"]
        start = automaton.start(history, None if len(history) == self.settings_.order else self._weights(belief))
        mean = automaton.probabilities(self.transition_matrix(belief)[None])
        return automaton.graph.forecast(automaton.probabilities(transition), mean, start, horizon)

    def simulate(self, belief: Belief, draw: Draws, n_steps: int, rng: np.random.Generator) -> Array:
        automaton, transition = self.rows_.automaton(), draw["transition"]
        is_stationary = self.settings_.stationary and self.settings_.order
        start = automaton.start(NO_ROWS, self._stationary(transition)[0] if is_stationary else self._weights(belief))
        node = rng.choice(len(start), p=start)
        return automaton.graph.simulate(automaton.probabilities(transition)[0], node, n_steps, rng)


def _read_states(states: Any) -> Array:
    labels = [] if isinstance(states, str) or not np.iterable(states) else list(states)
    is_text = {isinstance(label, str) for label in labels}
    if len(is_text) != 1 or np.ndim(labels) != 1 or len(set(labels)) < len(labels) or any(x != x for x in labels):
        raise ValueError(f"states must be a list of distinct labels, all text or all numbers; got {states!r}.")
    return np.array(labels)


def _merge(old: Array, new: Array) -> Array:
    if (old.dtype.kind in "US") != (new.dtype.kind in "US"):
        raise ValueError(f"X holds labels such as {new[0]!r}, but the earlier labels were such as {old[0]!r}.")
    return np.union1d(old, new)
