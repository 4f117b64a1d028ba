"""The categorical chain: any labels, any order, with a row of probabilities for each context."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.chains import time_share
from skmarkov.forecast import Splitter
from skmarkov.models import gap_sums
from skmarkov.models.backoff import Backoff
from skmarkov.models.base import Belief, ChainModel, Outlook, best_categorical, check_one_column
from skmarkov.models.bridges import Bridges, open_from
from skmarkov.models.completion import gap_doubts, informative_counts, is_worth_searching, summable
from skmarkov.models.conjugate import DirichletRows
from skmarkov.models.contexts import TOO_MANY, Contexts, read_words
from skmarkov.models.graph import MAX_PROBABILITIES, check_entries
from skmarkov.models.label_forecasts import Forecaster
from skmarkov.models.learned import BIT
from skmarkov.models.rows_risk import rows_risk
from skmarkov.models.runs import NO_ROWS, Cuts, Runs, blocks
from skmarkov.models.transition import Transition, gives_each_row, named_states, with_default, with_given
from skmarkov.models.words import Counts, Tally, find, keys_of
from skmarkov.parameters import ParameterSpace

MAX_STATIONARY_CONTEXTS = 256
_MOST_COMPARED = 2**18  # entries of a posterior that is also compared with the flat prior
_MOST_EDGES = 2**22
_EDGES_PER_STEP = 2000  # that can be built in the time of one step without the graph


class CategoricalChain(ChainModel):
    """A chain on labels, in which the last `order` labels select a row of ``transition``.

    Its default prior is learned from the data, and missing rows are summed over. See the :doc:`user guide </observed>`.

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
        `fixed`, a prior for each row, a stationary start or a sum over gaps needs all of them.
    """

    parameter_names = ("transition",)
    likelihood_kind = "mass"
    has_states = True
    takes_weights = True
    bridges_: Bridges | None = None  # the stretches that are summed over

    def __init__(self, states: Any = None, forbidden: Any = None) -> None:
        self.states = states
        self.forbidden = forbidden

    def _setup(self, table: Sequences) -> None:
        check_one_column(table, "A categorical chain")
        self.first_states_ = table.labels(0) if self.states is None else read_states(self.states)
        if self.states is None and (named := named_states(self.settings_, self.first_states_)):
            self.first_states_ = _merge(self.first_states_, np.array(named))

    @property
    def states_(self) -> Array:
        return self.first_states_ if self.statistics_ is None else self.statistics_.labels

    def runs(self, table: Sequences, cuts: Cuts, training: bool = False) -> Runs:
        labels = self.states_
        if self.states is not None and (unseen := table.unseen(0, labels)):
            raise ValueError(f"X holds {unseen[:5]}, which are not among the declared states {labels[:20].tolist()}.")
        if training and table.unseen(0, labels):
            labels = _merge(labels, table.labels(0))
        if len(labels) ** (self.settings_.order + 1) >= 2**62:
            raise ValueError(
                f"Order {self.settings_.order} on {len(labels):,} labels is past the limit: "
                f"n_labels ** (order + 1) must be below 2 ** 62. {TOO_MANY}"
            )
        codes = table.codes(0, labels)
        has_gaps = training and codes.min() < 0
        # A label unseen in training cuts a run as a gap does, since no context holds it.
        gaps = np.flatnonzero((codes < 0) | (codes == len(labels))) if has_gaps or not training else NO_ROWS
        return cuts.apply(codes, gaps, labels)

    def _given_rows(self, labels: Array, seen: Array | None = None) -> Contexts:
        """Return the rows under the user's settings alone: all of them, or those of the contexts `seen`."""
        order = self.settings_.order
        n_labels = len(labels)
        if seen is None and order > 1:
            check_entries(n_labels**order, n_labels, TOO_MANY)
        keys = np.arange(n_labels**order) if seen is None else seen
        banned = read_words(self.forbidden, labels, order)
        return with_given(
            Contexts(labels, order, keys, banned, Backoff.alike(np.ones(n_labels), order)), self.settings_
        )

    def _banned(self, labels: Array) -> dict[int, Array]:
        """Return the keys of the impossible words, by length."""
        order = self.settings_.order
        banned = read_words(self.forbidden, labels, order)
        if self.settings_.given("transition")[1] is not None:
            banned[order + 1] = np.flatnonzero(self._given_rows(labels).fixed == 0)
        return banned

    def impossible(self, runs: Runs) -> Array:
        rows = [NO_ROWS]
        for length, keys in self._banned(runs.labels).items():
            for block in blocks(runs.steps(length - 1), length):
                rows.append(block[find(keys, keys_of(runs.windows(block, length), len(runs.labels))) >= 0])
        return np.unique(np.concatenate(rows))

    def summarise(self, runs: Runs, depth: int, with_starts: bool) -> Counts:
        order = self.settings_.order
        n_labels = len(runs.labels)
        starts = Tally(NO_ROWS, NO_ROWS, order)
        if with_starts and order:
            weights = None if runs.weights is None else runs.weights[runs.has_opening(order)]
            starts = Tally.of(keys_of(runs.openings(order), n_labels), order, weights)
        return Counts(runs.labels, Tally.along(runs, n_labels, order + 1, depth), starts, Bridges.along(runs, order))

    def certifiable(self, statistics: Counts) -> Counts:
        return statistics if statistics.bridges is None else replace(statistics, bridges=None)

    def unfinished(self, table: Sequences, cuts: Cuts) -> Array:
        return open_from(self.runs(table, cuts, training=True), self.settings_.order)

    def _space(self, statistics: Counts) -> ParameterSpace:
        settings = self.settings_
        n_labels = len(statistics.labels)
        if settings.stationary and n_labels**settings.order > MAX_STATIONARY_CONTEXTS:
            raise ValueError(
                f"initial='stationary' takes at most {MAX_STATIONARY_CONTEXTS} contexts, but there are "
                f"{n_labels**settings.order:,}. Use initial='given', which differs only in the first steps."
            )
        sums_gaps = statistics.bridges is not None and n_labels ** (settings.order + 1) <= gap_sums.MAX_TABLE
        is_complete = settings.order < 2 or settings.stationary or sums_gaps or gives_each_row(settings)
        rows = self._given_rows(
            statistics.labels, None if is_complete else np.unique(statistics.steps.keys // n_labels)
        )
        self.bridges_ = summable(statistics.bridges, rows) if sums_gaps else None
        self.rows_, price = self._with_prior(rows, statistics)
        self.coords_ = self.rows_.coords
        return ParameterSpace({"transition": Transition(self.rows_, statistics, price)})

    def _with_prior(self, rows: Contexts, statistics: Counts) -> tuple[Contexts, float]:
        """Return the rows under what the data say of their prior, and its price."""
        return with_default(rows, self.settings_, statistics, self.bridges_)[:2]

    @property
    def contexts_(self) -> Array:
        return self.states_[self.rows_.words(self.rows_.keys, self.settings_.order)]

    def doubts(self) -> list[str]:
        return gap_doubts(self.statistics_, self.bridges_, self.rows_)

    def log_likelihood(self, draws: Draws, statistics: Counts) -> Array:
        transition = draws["transition"]
        cells, counts = self.rows_.locate(statistics)
        with np.errstate(divide="ignore"):
            total = np.log(transition.reshape(len(transition), -1)[:, cells]) @ counts
            if len(statistics.starts.keys):
                total += np.log(self._stationary(transition)[:, statistics.starts.keys]) @ statistics.starts.counts
        if statistics.bridges is not None and (bridges := self.bridges_) is not None:
            tables = np.ascontiguousarray(transition)
            total += gap_sums.log_likelihoods(*bridges.spans, self.settings_.order, tables) @ bridges.counts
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
        words = keys_of(windows % n_labels, n_labels)
        rows = find(self.rows_.keys, words // n_labels)
        is_new = rows < 0
        logs = np.empty((len(rows), len(draws["transition"])))
        # The row of a new context is still distributed as the prior, under which we take the mean of the logarithm.
        logs[is_new] = self.rows_.cells(self.rows_.prior, words[is_new]).mean_log()[:, None]
        with np.errstate(divide="ignore"):
            logs[~is_new] = np.log(draws["transition"][:, rows[~is_new], words[~is_new] % n_labels]).T
        logs[(windows[:, -1] == n_labels) | self.rows_.escapes(words, self.settings_.order)] = self._log_escape()
        return logs

    def _dirichlet(self, alpha: float) -> DirichletRows:
        """Return the posterior without the starts, and with the steps that are expected in the gaps."""
        statistics = self.statistics_
        if self.bridges_ is not None:
            steps = informative_counts(statistics.steps, self.bridges_, self.rows_, alpha)
            statistics = replace(statistics, steps=steps, bridges=None)
        return DirichletRows(self.rows_, statistics, alpha)

    def conjugate(self, alpha: float) -> DirichletRows | None:
        return self.approximation(alpha) if self.bridges_ is None else None

    def approximation(self, alpha: float) -> DirichletRows | None:
        if self.bridges_ is not None and is_worth_searching(self.statistics_.steps, self.bridges_, self.rows_):
            return None
        return None if len(self.statistics_.starts.keys) else self._dirichlet(alpha)

    def estimate(self, statistics: Counts) -> Draws | None:
        if len(statistics.starts.keys) or statistics.bridges is not None:
            return None
        counts = self.rows_.spread(statistics)
        known = self.rows_.declared(self.rows_.keys, self.settings_.order)
        counts[~(counts * np.isnan(known)).any(1)] = 1  # any law is as likely in a row never left
        return {"transition": self.rows_.normalised(counts, known)[None]}

    def guesses(self, alpha: float, size: int, rng: np.random.Generator) -> Array:
        draws = self._dirichlet(alpha).sample(size, rng)
        known = np.nan_to_num(self.space_["transition"].fixed)
        return self.space_.unconstrain({"transition": draws["transition"] - known})

    def supremum(self, statistics: Counts) -> float:
        steps = statistics.steps
        total = best_categorical(statistics.starts.counts, statistics.starts.counts.sum())
        counts = steps.counts
        rows = steps.keys // len(statistics.labels)
        if self.space_ is not None and (fixed := self.rows_.fixed) is not None:
            is_free = np.isnan(fixed.flat[steps.keys])
            total += counts @ np.log(np.where(is_free, 1 - np.nansum(fixed, axis=1)[rows], fixed.flat[steps.keys]))
            counts, rows = counts[is_free], rows[is_free]
        index = np.unique(rows, return_inverse=True)[1]
        return float(total + best_categorical(counts, np.bincount(index, counts)[index]))

    def learned_price(self) -> float:
        return max(self.space_.price - BIT, 0.0)

    def plain_divergence(self, belief: Belief) -> float:
        rows = self.rows_
        n_contexts = len(rows.labels) ** rows.order
        is_small = n_contexts * len(rows.labels) <= _MOST_COMPARED
        may_lack_rows = bool(rows.banned) and len(rows) < n_contexts  # an unseen context may allow no label
        if belief.law is None or len(rows.absorbing) or not is_small or may_lack_rows:
            return np.inf
        return belief.law.divergence_from_flat()

    def forecast_risk(self) -> Callable[..., float] | None:
        return rows_risk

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

    def _shares(self, belief: Belief) -> Array:
        """Return how likely each context is, when nothing is known of the past."""
        if self.settings_.stationary and self.settings_.order:
            size = int(np.clip(MAX_PROBABILITIES // len(self.rows_.keys) ** 3, 16, 512))
            return self._stationary(belief.spread(size)["transition"]).mean(0)
        cells, counts = self.rows_.locate(self.statistics_)
        return self.rows_.occurs(self.rows_.keys) + np.bincount(cells // len(self.states_), counts, len(self.rows_))

    def _predicting(self, belief: Belief) -> Contexts:
        """Return the rows, with a prior that gives the law after any other context."""
        return self.rows_

    def _forecaster(self, belief: Belief) -> Forecaster:
        rows = self._predicting(belief)
        if belief.law is None or rows.is_constrained:
            means = rows.prior.with_rows(rows.keys, self.transition_matrix(belief))
        else:
            means = belief.law.weights
        shares = cache(lambda: self._shares(belief))
        return Forecaster(rows, means, shares, self._log_escape(), self.settings_.stationary)

    def _short_scores(self, belief: Belief, windows: Array) -> Array:
        return self._forecaster(belief).scores(windows)

    def score_steps(self, belief: Belief, runs: Runs) -> Array:
        return self._forecaster(belief).score_steps(runs)

    def splitter(self, belief: Belief) -> Splitter:
        return self._forecaster(belief).splits

    def transition_matrix(self, belief: Belief) -> Array:
        """Return the posterior mean of the rows of `contexts_`."""
        return belief["transition"].mean()

    def predict_proba(self, belief: Belief, runs: Runs) -> Array:
        """Return the law (n_rows, n_states) of the step after each row."""
        result = np.empty((len(runs.values), len(self.states_)))
        return self._forecaster(belief).predict(runs, result, lambda laws: laws)

    def predict(self, belief: Belief, runs: Runs) -> Array:
        result = np.empty(len(runs.values), np.intp)
        return self.states_[self._forecaster(belief).predict(runs, result, lambda laws: laws.argmax(1))]

    def _is_vast(self, belief: Belief, n_steps: int = 0) -> bool:
        """Tell whether the chain is better followed along simulated paths than as a graph."""
        n_edges = sum(map(len, self._predicting(belief).memories)) * len(self.states_)
        return belief.law is not None and n_edges > min(_MOST_EDGES + _EDGES_PER_STEP * n_steps, MAX_PROBABILITIES)

    def futures(self, belief: Belief, history: Array, horizon: int, rng: np.random.Generator) -> Outlook:
        if self._is_vast(belief):
            return self._forecaster(belief).sampled_futures(belief.law.weights, history, horizon, rng)
        automaton = self._predicting(belief).automaton()
        transition = belief.spread(automaton.graph.n_draws(horizon))["transition"]
        start = automaton.start(history, None if len(history) == self.settings_.order else self._shares(belief))
        mean = automaton.probabilities(self.transition_matrix(belief)[None])
        return automaton.graph.forecast(automaton.probabilities(transition), mean, start, horizon)

    def sample_path(self, belief: Belief, n_steps: int, rng: np.random.Generator, *inputs: Array) -> Array:
        if self._is_vast(belief, n_steps):
            return self._forecaster(belief).sampled_path(belief.law.weights, n_steps, rng)
        return super().sample_path(belief, n_steps, rng)

    def simulate(self, belief: Belief, draw: Draws, n_steps: int, rng: np.random.Generator) -> Array:
        automaton = self._predicting(belief).automaton()
        transition = draw["transition"]
        is_stationary = self.settings_.stationary and self.settings_.order
        start = automaton.start(NO_ROWS, self._stationary(transition)[0] if is_stationary else self._shares(belief))
        node = rng.choice(len(start), p=start)
        return automaton.graph.simulate(automaton.probabilities(transition)[0], node, n_steps, rng)


def read_states(states: Any) -> Array:
    """Check the states that the user declared."""
    labels = [] if isinstance(states, str) or not np.iterable(states) else list(states)
    is_text = {isinstance(label, str) for label in labels}
    if len(is_text) != 1 or np.ndim(labels) != 1 or len(set(labels)) < len(labels) or any(x != x for x in labels):
        raise ValueError(f"states must be a list of distinct labels, all text or all numbers; got {states!r}.")
    return np.array(labels)


def _merge(old: Array, new: Array) -> Array:
    if (old.dtype.kind in "US") != (new.dtype.kind in "US"):
        raise ValueError(f"X holds labels such as {new[0]!r}, but the earlier labels were such as {old[0]!r}.")
    return np.union1d(old, new)
