"""The birth-death chain: steps of +1 or -1 on the integers, between ends that reflect."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import logit, xlog1py, xlogy

from skmarkov._draws import log_mean_exp
from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Split, Splitter
from skmarkov.models.base import Belief, ChainModel, Outlook, Predictive, ScalarRisk, best_categorical, check_one_column
from skmarkov.models.categorical import CategoricalChain
from skmarkov.models.graph import Graph, check_entries
from skmarkov.models.runs import Cuts, Runs
from skmarkov.models.suprema import greater_end
from skmarkov.parameters import ParameterSpace, integer_price
from skmarkov.parameters.bounded import Interval

_CLEAR_EVIDENCE = np.log(1000)  # the log likelihood ratio that places an "auto" end


@dataclass(frozen=True, eq=False)
class Moves:
    """What a path of ±1 steps says of its birth probability and its ends.

    Attributes
    ----------
    ups, downs : int
    lowest, highest : float
        The extreme states seen.
    from_lowest, from_highest : int
        The moves away from them.
    origins : ndarray
        The states from which the runs set out.
    starts : ndarray
        The states that are scored under the stationary law.
    """

    ups: int
    downs: int
    lowest: float
    highest: float
    from_lowest: int
    from_highest: int
    origins: Array
    starts: Array

    @property
    def n_steps(self) -> int:
        return self.ups + self.downs

    def __add__(self, other: "Moves") -> "Moves":
        lowest, highest = min(self.lowest, other.lowest), max(self.highest, other.highest)
        return Moves(
            self.ups + other.ups,
            self.downs + other.downs,
            lowest,
            highest,
            sum(moves.from_lowest for moves in (self, other) if moves.lowest == lowest),
            sum(moves.from_highest for moves in (self, other) if moves.highest == highest),
            np.r_[self.origins, other.origins],
            np.r_[self.starts, other.starts],
        )

    def free(self, lower: float, upper: float) -> tuple[int, int]:
        """Return the moves up and down that these ends do not force."""
        return (
            self.ups - self.from_lowest * (lower == self.lowest),
            self.downs - self.from_highest * (upper == self.highest),
        )


class BirthDeath(ChainModel):
    """A chain on the integers that steps up with probability ``birth``, and otherwise down.

    Parameters
    ----------
    lower, upper : int, None or "auto", default="auto"
        The ends, from which the chain always steps back. None is no end. "auto" puts an end at the extreme state
        seen, if that makes the data 1,000 times likelier.
    recurrent : bool, default=False
        Whether ``birth`` is known to be below 1/2.

    Attributes
    ----------
    states_ : ndarray of shape (n_states,)
        The states between the ends. Where there is no end, the outermost one lies just beyond the training data,
        and stands for itself and all beyond it.
    """

    parameter_names = ("birth",)
    likelihood_kind = "mass"
    has_states = True

    def __init__(self, lower: Any = "auto", upper: Any = "auto", recurrent: bool = False) -> None:
        self.lower = lower
        self.upper = upper
        self.recurrent = recurrent

    def _setup(self, table: Sequences) -> None:
        check_one_column(table, "A birth-death chain")
        if self.settings_.order != 1:
            raise ValueError(f"A birth-death chain has order 1; for order {self.settings_.order}, use 'categorical'.")
        for end in self.lower, self.upper:
            if not (end is None or isinstance(end, Integral) or (isinstance(end, str) and end == "auto")):
                raise ValueError(f"An end of a birth-death chain must be an integer, None or 'auto'; got {end!r}.")
        if not isinstance(self.recurrent, bool | np.bool_):
            raise TypeError(f"recurrent must be True or False; got {self.recurrent!r}.")
        self.is_auto_ = isinstance(self.lower, str), isinstance(self.upper, str)
        self.declared_ = self.ends_ = (
            float(self.lower) if isinstance(self.lower, Integral) else -np.inf,
            float(self.upper) if isinstance(self.upper, Integral) else np.inf,
        )
        if self.declared_[0] >= self.declared_[1]:
            raise ValueError(f"lower={self.lower} must be below upper={self.upper}.")
        first = table.numbers()[0, 0]  # the bounds are conditional on it, so ends are priced by their distance from it
        self.anchor_ = 0.0 if self.settings_.stationary or np.isnan(first) else first

    def runs(self, table: Sequences, cuts: Cuts, training: bool = False) -> Runs:
        runs = super().runs(table, cuts)
        if table.kinds != ("integer",):
            raise ValueError("A birth-death chain takes whole numbers; use model='categorical' or 'autoregressive'.")
        outside = (runs.values < self.declared_[0]) | (runs.values > self.declared_[1])
        if training and outside.any():
            raise ValueError(f"X holds the state {runs.values[outside][0]:.0f}, beyond the ends of {self!r}.")
        return runs

    def impossible(self, runs: Runs) -> Array:
        rows = runs.steps(1)
        return rows[abs(runs.values[rows, 0] - runs.values[rows - 1, 0]) != 1]

    def summarise(self, runs: Runs, depth: int, with_starts: bool) -> Moves:
        states, rows = runs.values[:, 0], runs.steps(depth)
        before = states[rows - 1]
        moves = states[rows] - before
        if np.any(abs(moves) != 1):
            raise ValueError("A birth-death chain cannot hold the truth: X has moves other than +1 and -1.")
        ups, lowest, highest = int((moves > 0).sum()), np.nanmin(states), np.nanmax(states)
        departures = int((before == lowest).sum()), int((before == highest).sum())
        starts = runs.openings(1).ravel() if with_starts else states[:0]
        return Moves(ups, len(rows) - ups, lowest, highest, *departures, runs.origins(depth).ravel(), starts)

    def _narrowest(self, moves: Moves) -> tuple[float, float]:
        """Return the ends that make the data likeliest."""
        return (
            moves.lowest if self.is_auto_[0] else self.declared_[0],
            moves.highest if self.is_auto_[1] else self.declared_[1],
        )

    def _space(self, statistics: Moves) -> ParameterSpace:
        lower, upper = self._narrowest(statistics)
        ups, downs = statistics.free(lower, upper)
        if self.is_auto_[0] and statistics.from_lowest * np.log((ups + downs + 2) / (ups + 1)) < _CLEAR_EVIDENCE:
            lower = -np.inf
        if self.is_auto_[1] and statistics.from_highest * np.log((ups + downs + 2) / (downs + 1)) < _CLEAR_EVIDENCE:
            upper = np.inf
        self.ends_ = lower, upper
        self.lower, self.upper = (int(end) if np.isfinite(end) else None for end in self.ends_)
        if self.settings_.stationary and (self.lower is None or (self.upper is None and not self.recurrent)):
            raise ValueError(
                f"initial='stationary' needs two ends, or a lower end and recurrent=True, but the model is {self!r}. "
                "Give the ends to BirthDeath, or use initial='given'."
            )
        birth = Interval((), 0.0, 0.5 if self.recurrent else 1.0)
        return ParameterSpace({"birth": birth}, self.settings_.prior, self.settings_.fixed)

    @property
    def states_(self) -> Array:
        first = self.statistics_.lowest - 1 if self.lower is None else self.lower
        last = self.statistics_.highest + 1 if self.upper is None else self.upper
        check_entries(1, int(last - first), "Bring the ends of the birth-death chain closer, or set them to None.")
        return np.arange(first, last + 1).astype(np.int64)

    def log_likelihood(self, draws: Draws, statistics: Moves) -> Array:
        birth, (ups, downs) = draws["birth"], statistics.free(*self.ends_)
        total = xlogy(ups, birth) + xlog1py(downs, -birth)
        if not len(statistics.starts):
            return total
        states, counts = np.unique(statistics.starts, return_counts=True)
        return total + self._log_stationary(birth[:, None], states) @ counts

    def _log_stationary(self, birth: Array, states: Array) -> Array:
        """By detailed balance, the flow over the edge above state i is proportional to (birth / death) ** i."""
        lower, upper = self.ends_
        birth = np.clip(birth, 1e-300, 1 - 1e-16)
        share = np.where(states == lower, birth, np.where(states == upper, 1 - birth, 1.0)) / birth
        inside, slope = (states >= lower) & (states <= upper), logit(birth)
        return np.where(inside, (states - lower) * slope + np.log(share / 2) - self._log_flow(slope), -np.inf)

    def _log_flow(self, slope: Array) -> Array:
        """Return the log of the sum, over the edges, of (birth / death) ** i, from the log of that ratio."""
        width, size = self.ends_[1] - self.ends_[0], np.maximum(abs(slope), 1e-200)
        rise = (width - 1) * np.maximum(slope, 0) if np.isfinite(width) else 0.0
        return rise + np.log(np.expm1(-width * size) / np.expm1(-size))

    def _chance_up(self, birth: Array, states: Array) -> Array:
        return np.where(states <= self.ends_[0], 1.0, np.where(states >= self.ends_[1], 0.0, birth))

    def log_densities(self, draws: Draws, windows: Array) -> Array:
        before, after = windows[:, 0], windows[:, 1]
        up = self._chance_up(draws["birth"], before)
        is_inside = (self.ends_[0] <= after) & (after <= self.ends_[1])
        with np.errstate(divide="ignore"):
            return np.log(is_inside * ((after == before + 1) * up + (after == before - 1) * (1 - up)))

    def guesses(self, alpha: float, size: int, rng: np.random.Generator) -> Array:
        ups, downs = self.statistics_.free(*self.ends_)
        near = self.space_.unconstrain({"birth": rng.beta(1 + alpha * ups, 1 + alpha * downs, size - size // 4)})
        return np.r_[near, self.space_.draw(size // 4, rng)]

    def is_beta_exact(self) -> bool:
        return isinstance(self.space_["birth"], Interval) and not (self.recurrent or self.settings_.stationary)

    def doubts(self) -> list[str]:
        ups, downs = self.statistics_.free(*self.ends_)
        if not (self.recurrent and self.space_.size and ups - downs > 3 * np.sqrt(ups + downs)):
            return []
        return [f"The posterior sits at the boundary birth=1/2: {ups} moves go up and {downs} down. Unset `recurrent`."]

    def _best(self, moves: Moves, lower: float, upper: float) -> float:
        ups, downs = moves.free(lower, upper)
        birth = np.nan if self.space_ is None else float(self.space_["birth"].fixed)
        birth = ups / max(ups + downs, 1) if np.isnan(birth) else birth
        starts = best_categorical(np.unique(moves.starts, return_counts=True)[1], len(moves.starts))
        return float(xlogy(ups, birth) + xlog1py(downs, -birth)) + starts

    def supremum(self, statistics: Moves) -> float:
        return self._best(statistics, *self._narrowest(statistics))

    def describe(self) -> str:
        lower, upper = (
            f"any {side} end or none" if is_auto else f"{side} end {end:.0f}" if np.isfinite(end) else f"no {side} end"
            for side, is_auto, end in zip(("lower", "upper"), self.is_auto_, self.declared_, strict=True)
        )
        return f"a {'recurrent ' * self.recurrent}birth-death chain with {lower}, and {upper}"

    def price(self) -> float:
        inferred = np.array(self.ends_)[np.array(self.is_auto_)]
        return len(inferred) * np.log(2) + integer_price(inferred[np.isfinite(inferred)] - self.anchor_)

    def scalar_risk(self) -> ScalarRisk | None:
        if not self.space_.size:
            return None
        (lower, upper), moves = self.ends_, self.statistics_
        without = (-np.inf, upper), (lower, np.inf)
        # An end that was not placed may lie anywhere beyond the data, so no likelihood can rule it out.
        rivals = [
            self._best(moves, *ends) if np.isfinite(end) else np.inf
            for ends, end, is_auto in zip(without, self.ends_, self.is_auto_, strict=True)
            if is_auto
        ]
        return ScalarRisk("birth", 0.0, 0.5 if self.recurrent else 1.0, self._totals, max(rivals, default=-np.inf))

    def _totals(self, birth: Array, edges: Array, order: float) -> Array:
        """Each move that no end forces adds one divergence between two coins; see the page on certificates."""
        moves = self.statistics_
        up = birth**order * edges ** (1 - order)
        down = (1 - birth) ** order * (1 - edges) ** (1 - order)
        coin = greater_end(np.log(up + down) / (order - 1))
        paths = coin * self._most_free_moves(up / (up + down))
        if len(moves.starts):
            ours, theirs = logit(birth), np.clip(logit(edges), -1e6, 1e6)
            flows = order * self._log_flow(ours) + (1 - order) * self._log_flow(theirs)
            flows -= self._log_flow(order * ours + (1 - order) * theirs)
            paths += len(moves.starts) * greater_end(flows) / (1 - order)
        return np.stack([paths, coin * sum(moves.free(*self.ends_))])

    def _most_free_moves(self, birth: Array) -> Array:
        """Bound the expected number of moves that no end forces, between each two neighbouring values of `birth`.

        The bounds come from the drift of x and of (x - lower)(upper - x), and each is greatest at an end.
        """
        (lower, upper), moves = self.ends_, self.statistics_
        n_steps, n_starts, width = moves.n_steps, len(moves.starts), upper - lower
        above, below = moves.origins - lower, upper - moves.origins
        bounds = [np.full(birth.shape, n_steps)]
        if np.isfinite(lower):  # `reach` bounds the mean height of a stationary start, which is averaged over
            reach = np.minimum(width, (1 - birth) / np.maximum(1 - 2 * birth, 1e-100))
            bounds.append((n_steps + above.sum() + n_starts * reach) / (2 - 2 * birth))
        if np.isfinite(upper):
            bounds.append((n_steps + below.sum() + (n_starts and n_starts * width)) / (2 * birth))
        if np.isfinite(width):
            rise = (width - 1) * n_steps + above @ below + n_starts * width**2 / 4
            bounds.append(rise / (width - abs(2 * birth - 1) * (width - 2)))
        return greater_end(np.array(bounds)).min(0)

    def widened(self) -> ChainModel:
        return CategoricalChain()

    def _short_scores(self, belief: Belief, windows: Array) -> Array:
        states, index = np.unique(windows, return_inverse=True)
        return self._log_start(belief, states)[index.ravel()]

    def _log_start(self, belief: Belief, states: Array) -> Array:
        """Return the stationary law; or a uniform one on `states_`, whose open ends are spread over a long tail."""
        if self.settings_.stationary:
            return log_mean_exp(self._log_stationary(belief.spread(512)["birth"], states[:, None]))
        first, last = self.states_[[0, -1]]
        beyond = np.maximum((first + 1 - states) * (self.lower is None), (states + 1 - last) * (self.upper is None))
        tail = np.where(beyond > 0, np.log(2 / (abs(beyond) + 1) / (abs(beyond) + 2)), 0.0)
        return np.where((states >= self.ends_[0]) & (states <= self.ends_[1]), tail - np.log(last - first + 1), -np.inf)

    def _start_law(self, belief: Belief) -> Array:
        """Return the law of a first step on `states_`."""
        law = np.exp(self._log_start(belief, self.states_.astype(float)))
        ends = np.array([0, -1])[~np.isfinite(self.ends_)]
        law[ends] += max(1 - law.sum(), 0) / max(len(ends), 1)
        return law

    def _predictive(self, belief: Belief) -> Predictive:
        return self._averaged({"birth": np.atleast_1d(belief["birth"].mean())})  # the likelihood is linear in birth

    def splitter(self, belief: Belief) -> Splitter:
        def split(windows: Array) -> list[Split]:
            up = self._chance_up(belief["birth"].mean(), windows[:, 0])
            chances = np.hstack([1 - up, up])
            excess = windows[:, 0] + [-1, 1] - windows[:, 1]  # of each possible state over the one seen
            return [Split.of_masses(*(chances.sum(1, where=side) for side in (excess < 0, excess > 0, excess == 0)))]

        return split

    def _next_laws(self, belief: Belief, states: Array) -> Array:
        labels, rows = self.states_, np.arange(len(states))
        laws, up = np.zeros((len(states), len(labels))), self._chance_up(belief["birth"].mean(), states)
        for move, chance in (1, up), (-1, 1 - up):
            laws[rows, np.clip(states + move - labels[0], 0, len(labels) - 1).astype(np.intp)] += chance
        return laws

    def transition_matrix(self, belief: Belief) -> Array:
        """Return the posterior mean of the transition matrix on `states_`."""
        check_entries(len(self.states_), len(self.states_), "Read posterior_['birth'] instead.")
        return self._next_laws(belief, self.states_)

    def predict_proba(self, belief: Belief, runs: Runs) -> Array:
        """Return the law (n_rows, n_states) of the step after each row."""
        states = runs.values[:, 0]
        laws = self._next_laws(belief, np.nan_to_num(states))
        if np.isnan(states).any():
            laws[np.isnan(states)] = self._start_law(belief)
        return laws

    def predict(self, belief: Belief, runs: Runs) -> Array:
        states = runs.values[:, 0]
        likeliest = states + np.where(self._chance_up(belief["birth"].mean(), states) > 0.5, 1, -1)
        if np.isnan(states).any():
            likeliest[np.isnan(states)] = self.states_[self._start_law(belief).argmax()]
        return np.clip(likeliest, *self.ends_).astype(np.int64)

    def _graph(self, first: float, last: float) -> Graph:
        """Return the moves among the states from `first` to `last`, within the ends; down and up from each."""
        labels = np.arange(max(first, self.ends_[0]), min(last, self.ends_[1]) + 1).astype(np.int64)
        source = np.arange(len(labels)).repeat(2)
        target = np.clip(source + np.tile([-1, 1], len(labels)), 0, len(labels) - 1)
        return Graph(source, target, target, labels)

    def _edge_probabilities(self, graph: Graph, birth: Array) -> Array:
        up = self._chance_up(birth[:, None], graph.labels)
        return np.stack([1 - up, up], axis=2).reshape(len(birth), -1)

    def futures(self, belief: Belief, history: Array, horizon: int, rng: np.random.Generator) -> Outlook:
        states, law = (history[0], np.ones(1)) if len(history) else (self.states_, self._start_law(belief))
        if states[0] < self.ends_[0] or states[-1] > self.ends_[1]:
            raise ValueError(f"X ends in the state {states[0]:.0f}, beyond the ends of {self!r}.")
        graph = self._graph(min(states[0] - horizon, self.states_[0]), max(states[-1] + horizon, self.states_[-1]))
        start = np.bincount((states - graph.labels[0]).astype(np.intp), law, len(graph.labels))
        births = belief.spread(graph.n_draws(horizon))["birth"], np.atleast_1d(belief["birth"].mean())
        draws, mean = (self._edge_probabilities(graph, birth) for birth in births)
        return graph.forecast(draws, mean, start, horizon)

    def simulate(self, belief: Belief, draw: Draws, n_steps: int, rng: np.random.Generator) -> Array:
        start = self._draw_start(draw["birth"], rng)
        graph = self._graph(start - n_steps, start + n_steps)
        probability = self._edge_probabilities(graph, draw["birth"])[0]
        return np.r_[[[start]], graph.simulate(probability, start - graph.labels[0], n_steps - 1, rng)]

    def _draw_start(self, birth: Array, rng: np.random.Generator) -> int:
        if not self.settings_.stationary:
            return int(rng.choice(self.states_))
        if self.upper is None:  # either side of an edge, whose height is geometric
            return int(self.lower + rng.geometric(max(1 - birth[0] / (1 - birth[0]), 1e-15)) - rng.integers(2))
        return int(rng.choice(self.states_, p=np.exp(self._log_stationary(birth, self.states_))))
