"""What every kind of transition offers to the recursion."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from skmarkov._core.capacity import check_words
from skmarkov._core.observations import Observations
from skmarkov._draws import matrix_power
from skmarkov._recursions import Course, Trellis
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Parameter, ParameterSpace
from skmarkov.parameters.dirichlet import default_simplex
from skmarkov.thermo import Shift, stationary_laws


class Dynamics(ABC):
    """Measures whose next symbol depends on a context of `order` symbols.

    The recursion's states are words long enough to hold both a context and the `window` that the loss reads, or
    `length` if that is more. A subclass may put other states in `trellis`, such as a word and a type of sequence;
    `states` then holds the word of each, and `edge` the edge of `graph` that each of its edges spells.

    A subclass defines `_chains` and `parameters`, and `course` if its moves depend on the row.
    """

    varies = False  # whether the moves depend on the row
    is_markov = True  # whether the last `order` symbols tell all about the state

    def __init__(self, shift: Shift, order: int, learns_start: bool, window: int, length: int = 1) -> None:
        self.shift = shift
        self.order = order
        self.learns_start = learns_start
        check_words(shift, max(order, window, length))
        self.graph = shift.graph(order)
        self.edge_words = np.c_[self.graph.words[self.graph.source], self.graph.symbol]
        lifted = shift.graph(max(order, window, length))
        self.states = lifted.words
        self.cluster = np.zeros(len(self.states), np.intp)  # the type of sequence that each state belongs to
        self.windows = shift.words(window)
        by_target = np.argsort(lifted.target, kind="stable")
        source, target = lifted.source[by_target], lifted.target[by_target]
        self.trellis = Trellis.of(source, target, shift.index(self.states[:, -window:]))
        # For each of the trellis's edges, the edge of `graph` whose probability it takes
        self.edge = shift.index(np.c_[self.states[source, -order:], lifted.symbol[by_target]])

    @abstractmethod
    def _chains(self, draws: Draws) -> tuple[Array, Array | None]:
        """Return the probability (m, E) of each edge of `graph`, and the stationary law (m, S) if it is at hand."""

    def parameters(self) -> dict[str, Parameter]:
        """Return the parameters with their default priors."""
        if not self.learns_start:
            return {}
        can_start = np.bincount(self._last_context, minlength=len(self.graph.words)) > 0
        return {"initial": default_simplex(can_start, ("context",))}

    def space(self, others: dict[str, Parameter], prior: Any, fixed: Any, coords: dict[str, Any]) -> ParameterSpace:
        """Return some `others`, and then these parameters, under the user's `prior` and `fixed`."""
        own = self.parameters()
        if shared := sorted(own.keys() & others.keys()):
            raise ValueError(
                f"The loss and the hidden dynamics both have a parameter named {shared[0]!r}. Rename one; or, to share "
                "it, declare it once: the functions of both get every parameter."
            )
        space = ParameterSpace(others | own, prior, fixed, coords)
        narrowed = self.narrowed(space)
        return ParameterSpace(others | own | narrowed, prior, fixed, coords) if narrowed else space

    def narrowed(self, space: ParameterSpace) -> dict[str, Parameter]:
        """Return new defaults for the parameters of which the user's fixed values leave some entries idle."""
        return {}

    def coords(self) -> dict[str, Any]:
        """Return the labels of the parameters' axes."""
        contexts = self.shift.symbols[self.graph.words]
        names = contexts[:, 0] if self.order == 1 else [" ".join(map(str, word)) for word in contexts]
        return {"symbol": self.shift.symbols, "next symbol": self.shift.symbols, "context": names}

    @property
    def _last_context(self) -> Array:
        return self.shift.index(self.states[:, -self.order :])

    def edge_probability(self, draws: Draws) -> Array:
        """Return the probability (m, E) of each edge of `graph`."""
        return self._chains(draws)[0]

    def moves(self, draws: Draws) -> Array:
        """Return the first of `laws` alone."""
        return self.edge_probability(draws).T[self.edge]

    def laws(self, draws: Draws) -> tuple[Array, Array]:
        """Return the probabilities of the trellis's edges (E, m) and of its first state (S, m)."""
        probability, stationary = self._chains(draws)
        if self.learns_start:  # symbols before the first context are equally likely
            context = self._last_context
            return probability.T[self.edge], (draws["initial"][:, context] / np.bincount(context)[context]).T
        start = stationary_laws(self.graph, probability) if stationary is None else stationary
        if self.states.shape[1] > self.order:
            steps = np.lib.stride_tricks.sliding_window_view(self.states, self.order + 1, axis=1)
            oldest = self.shift.index(self.states[:, : self.order])
            start = start[:, oldest] * probability[:, self.shift.index(steps)].prod(2)
        return probability.T[self.edge], start.T

    def course(self, draws: Draws, data: Observations) -> Course | None:
        """Return the laws row by row, if they differ from `laws`."""
        return None

    def log_moves(self, draws: Draws, rows: Observations, edges: Array) -> Array:
        """Return the log probability (T, m) that each of some rows is left by the given edge (T,) of the trellis."""
        course: Any = self.course(draws, rows)
        with np.errstate(divide="ignore"):
            return np.log(course.edges(slice(0, len(edges)))[np.arange(len(edges)), edges])

    def at(self, draws: Draws, covariates: Array) -> Draws:
        """Return the parameters whose `laws` are those of `draws` at some covariates (P,), or (m, P) for each draw."""
        return draws

    def matrix(self, draws: Draws, elapsed: float | None = None) -> Array:
        """Return the probabilities (m, contexts, contexts) of going from each context to each, by default in a step."""
        return matrix_power(self.graph.matrix(self.edge_probability(draws)), elapsed)

    def matrix_at(self, draws: Draws, covariates: Array | None, elapsed: float | None) -> Array:
        """Return `matrix` at some covariates (P,); by default at their means."""
        return self.matrix(draws if covariates is None else self.at(draws, covariates), elapsed)

    def counts(self, flow: Array, first: Array) -> Draws:
        """Turn the use of the trellis's edges (E, m) and first states (S, m) into counts shaped like the parameters."""
        if not self.learns_start:
            return {}
        counts = np.zeros((len(self.graph.words), first.shape[1]))
        np.add.at(counts, self._last_context, first)
        return {"initial": counts.T}

    def estimate(self, flow: Array, first: Array, parameters: Any) -> Draws:
        """Return parameters that fit the expected use of the trellis's edges (E, m) and first states (S, m)."""
        return {name: parameters[name].mean_given(counts) for name, counts in self.counts(flow, first).items()}

    def relabel(self, draws: Draws, order: Array) -> Draws:
        """Return the parameters of the same measures once new symbol k is old symbol ``order[k]``."""
        return {"initial": draws["initial"][:, self.shift.index(order[self.graph.words])]} if self.learns_start else {}
