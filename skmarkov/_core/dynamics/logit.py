"""Moves whose odds depend on covariates."""

from typing import Any

import numpy as np

from skmarkov._core.dynamics.measures import MarkovMeasures
from skmarkov._core.observations import Observations
from skmarkov._draws import n_draws, take
from skmarkov._recursions import Course
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Parameter, ParameterSpace
from skmarkov.parameters.effects import Effects, bounded_exp
from skmarkov.thermo import Shift


class LogitMeasures(MarkovMeasures):
    """A multinomial logit: ``transition`` at the means of the covariates of `design`, and ``transition_effect``.

    That is (n_contexts, n_symbols, P): what a unit of each covariate adds to the log odds of a move against staying
    or, where a context cannot stay, against its first move. A stationary start is that of each sequence's first row.
    """

    varies = True

    def __init__(self, design: Any, shift: Shift, order: int, learns_start: bool, window: int, length: int = 1) -> None:
        super().__init__(shift, order, learns_start, window, length)
        self.design = design

    def parameters(self) -> dict[str, Parameter]:
        own = super().parameters()
        return own | self._effects(own["transition"].fixed != 0)

    def narrowed(self, space: ParameterSpace) -> dict[str, Parameter]:
        return self._effects(space["transition"].fixed != 0)

    def _effects(self, is_possible: Array) -> dict[str, Parameter]:
        contexts, stays = np.arange(len(is_possible)), self.graph.words[:, -1]
        acts = is_possible.copy()
        acts[contexts, np.where(is_possible[contexts, stays], stays, is_possible.argmax(1))] = False
        return {"transition_effect": Effects(acts, self.design.spread, ("context", "next symbol", "covariate"))}

    def coords(self) -> dict[str, Any]:
        return super().coords() | {"covariate": self.design.names}

    def at(self, draws: Draws, covariates: Array) -> Draws:
        offsets = (covariates - self.design.mean).reshape(-1, 1, 1, len(self.design.mean))
        odds = draws["transition"] * bounded_exp((draws["transition_effect"] * offsets).sum(3))
        return draws | {"transition": odds / odds.sum(2, keepdims=True)}

    def course(self, draws: Draws, data: Observations) -> Course | None:
        if (covariates := data.covariates) is None:
            return None
        at_mean = np.ascontiguousarray(np.moveaxis(draws["transition"], 0, -1))
        slopes = draws["transition_effect"].transpose(3, 1, 2, 0).reshape(covariates.shape[1], -1)
        cells = (self.graph.source * self.shift.n_symbols + self.graph.symbol)[self.edge]

        def edges(rows: slice) -> Array:
            odds = bounded_exp((covariates[rows] - self.design.mean) @ slopes).reshape(-1, *at_mean.shape)
            odds *= at_mean
            odds /= odds.sum(2, keepdims=True)
            return odds.reshape(len(odds), -1, odds.shape[3]).take(cells, axis=1)

        def starts(rows: slice) -> Array:
            is_first = data.restart[rows]
            laws = np.ones((len(is_first), len(self.states), n_draws(draws)))
            laws[is_first] = self._stationary(draws, covariates[rows][is_first])
            return laws

        return Course(edges, None if self.learns_start else starts)

    def _stationary(self, draws: Draws, covariates: Array) -> Array:
        """Return the stationary laws (T, S, m) at each of some covariates (T, P)."""
        count = n_draws(draws)
        each = take(draws, np.tile(np.arange(count), len(covariates)))
        laws = self.laws(self.at(each, covariates.repeat(count, axis=0)))[1]
        return laws.reshape(len(self.states), len(covariates), count).swapaxes(0, 1)

    def relabel(self, draws: Draws, order: Array) -> Draws:
        rows = self.shift.index(order[self.graph.words])
        return super().relabel(draws, order) | {
            "transition_effect": draws["transition_effect"][:, rows[:, None], order]
        }
