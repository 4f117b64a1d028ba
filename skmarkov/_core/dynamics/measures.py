"""Chains that move in the same way at every step: all Markov measures of an order, or a family of Gibbs measures."""

import numpy as np

from skmarkov._core.dynamics.base import Dynamics
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Entrywise, Parameter
from skmarkov.parameters.dirichlet import default_simplex
from skmarkov.thermo import PotentialFamily, Shift, markov_chains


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
