"""Families of measures on a shift, as Markov chains on its words."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from skmarkov._hidden.capacity import check_words
from skmarkov._recursions import Trellis
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Entrywise, Parameter
from skmarkov.parameters.dirichlet import default_simplex
from skmarkov.thermo import PotentialFamily, Shift, markov_chains, stationary_laws


class Dynamics(ABC):
    """Measures whose next symbol depends on a context of `order` symbols.

    The recursion's states are words long enough to hold both a context and the `window` that the loss reads, or
    `length` if that is more.
    """

    def __init__(self, shift: Shift, order: int, learns_start: bool, window: int, length: int = 1) -> None:
        self.shift, self.order, self.learns_start = shift, order, learns_start
        check_words(shift, max(order, window, length))
        self.graph = shift.graph(order)
        self.edge_words = np.c_[self.graph.words[self.graph.source], self.graph.symbol]
        lifted = shift.graph(max(order, window, length))
        self.states, self.windows = lifted.words, shift.words(window)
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

    def laws(self, draws: Draws) -> tuple[Array, Array]:
        """Return the probabilities of the trellis's edges (E, m) and of its first state (S, m)."""
        probability, stationary = self._chains(draws)
        if self.learns_start:  # symbols before the first context are equally likely
            context = self._last_context
            return probability.T[self.edge], (draws["initial"][:, context] / np.bincount(context)[context]).T
        start = stationary_laws(self.graph, probability) if stationary is None else stationary
        if self.states.shape[1] > self.order:
            steps = np.lib.stride_tricks.sliding_window_view(self.states, self.order + 1, axis=1)
            start = start[:, self.shift.index(self.states[:, : self.order])] * probability[
                :, self.shift.index(steps)
            ].prod(2)
        return probability.T[self.edge], start.T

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


class MarkovMeasures(Dynamics):
    """All Markov measures of an order, with parameter ``transition`` (n_contexts, n_symbols)."""

    def parameters(self) -> dict[str, Parameter]:
        allowed = np.zeros((len(self.graph.words), self.shift.n_symbols), bool)
        allowed[self.graph.source, self.graph.symbol] = True
        stays = self.graph.words[:, -1:] == np.arange(self.shift.n_symbols)
        return {"transition": default_simplex(allowed, ("context", "next symbol"), stays), **super().parameters()}

    def _chains(self, draws: Draws) -> tuple[Array, None]:
        return draws["transition"][:, self.graph.source, self.graph.symbol], None

    def counts(self, flow: Array, first: Array) -> Draws:
        counts = np.zeros((len(self.graph.words), self.shift.n_symbols, flow.shape[1]))
        np.add.at(counts, (self.graph.source[self.edge], self.graph.symbol[self.edge]), flow)
        return {"transition": counts.transpose(2, 0, 1), **super().counts(flow, first)}

    def relabel(self, draws: Draws, order: Array) -> Draws:
        rows = self.shift.index(order[self.graph.words])
        return {"transition": draws["transition"][:, rows[:, None], order], **super().relabel(draws, order)}


class GibbsMeasures(Dynamics):
    """The Gibbs measures of a family of potentials."""

    def __init__(self, family: PotentialFamily, shift: Shift, learns_start: bool, window: int, length: int = 1) -> None:
        super().__init__(shift, max(shift.memory, family.depth - 1), learns_start, window, length)
        self.family = family

    def parameters(self) -> dict[str, Parameter]:
        own = {name: Entrywise.of(prior) for name, prior in self.family.priors(self.shift).items()}
        return own | super().parameters()

    def _chains(self, draws: Draws) -> tuple[Array, Array]:
        chains = markov_chains(self.graph, self.family(draws, self.edge_words[:, : self.family.depth]), refine=False)
        return chains.probability, chains.stationary

    def relabel(self, draws: Draws, order: Array) -> Draws:
        return self.family.relabel(draws, order) | super().relabel(draws, order)
