"""The birth-death queue: a count that rises and falls by one, in continuous time."""

import numpy as np

from skmarkov._core.dynamics.continuous import ContinuousTime, default_rates
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Parameter, ParameterSpace


class Queue(ContinuousTime):
    """States in rising order, with one rate ``birth`` for every move up and one rate ``death`` for every move down."""

    def parameters(self) -> dict[str, Parameter]:
        start = {name: own for name, own in super().parameters().items() if name == "initial"}
        unit = self.clock.unit[0]
        return {"birth": default_rates(0.5, unit, ()), "death": default_rates(0.5, unit, ()), **start}

    def narrowed(self, space: ParameterSpace) -> dict[str, Parameter]:
        return {}

    def _rates(self, draws: Draws, covariates: Array | None = None) -> Array:
        size = self.shift.n_symbols
        rates = np.multiply.outer(draws["birth"], np.eye(size, k=1)) + np.multiply.outer(
            draws["death"], np.eye(size, k=-1)
        )
        return super()._rates({"intensity": rates})

    def estimate(self, flow: Array, first: Array, parameters: ParameterSpace) -> Draws:
        steps = self._cells[1] - self._cells[0]
        exposure = (flow.sum(0) + 1) * 2 * self.clock.unit[0]
        return {
            "birth": (np.maximum(steps, 0) @ flow + 0.5) / exposure,
            "death": (np.maximum(-steps, 0) @ flow + 0.5) / exposure,
        }
