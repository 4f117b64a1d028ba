"""Parameters without their priors' floors, in coordinates that suit a search for the maximum of a likelihood."""

from collections.abc import Mapping
from copy import copy

import numpy as np

from skmarkov._typing import Array, Draws
from skmarkov.losses.family import Precision
from skmarkov.parameters import Covariance, Finite, Parameter, Positive, Simplex

COLLAPSED = 1e-2  # of the prior's floor: a scale below it is on its way to 0
_SINGULAR = 1e-5  # of a column's scale: the others determine it to within rounding
_LOG_RATIO = np.log(1e4)  # no probability starts further from the greatest in its row, as at 0 it has no slope


def freed(parameter: Parameter, start: Array) -> Parameter:
    """Return a parameter in a chart that reaches every maximum near the value `start`."""
    if isinstance(parameter, Simplex):
        return _RootRatios(parameter, start)
    if isinstance(parameter, Covariance) and parameter.size:
        return _Whitened(parameter, start)
    if isinstance(parameter, Finite):
        return parameter.with_fixed(start)
    if isinstance(parameter, Positive):
        parameter = copy(parameter)
        parameter.floor = COLLAPSED**2 * parameter.floor
    return parameter


def is_vanishing(space: Mapping[str, Parameter], params: Draws, share: float) -> bool:
    """Tell whether a free scale of one draw lies below this `share` of its prior's floor."""
    return any(_is_below_floor(space[name], values[0], share) for name, values in params.items())


def _is_below_floor(parameter: Parameter, values: Array, share: float) -> bool:
    if isinstance(parameter, Covariance):
        matrices = values[np.isnan(parameter.fixed[..., 0, 0])]
        scales = np.einsum("...ii->...i", np.linalg.cholesky(matrices))
        rounding = _SINGULAR * np.sqrt(np.einsum("...ii->...i", matrices))
        return bool(np.any(scales < share * parameter.floor + rounding))
    if isinstance(parameter, Positive):
        spreads = 1 / values if isinstance(parameter, Precision) else values
        return bool(np.any((spreads < share * parameter.floor) & np.isnan(parameter.fixed)))
    return False


class _RootRatios(Simplex):
    """Rows of probabilities charted by the square roots of their ratios, so that 0 is an ordinary point."""

    def __init__(self, parameter: Simplex, start: Array) -> None:
        super().__init__(np.ones(parameter.shape, bool), dims=parameter.dims)
        self._pin(parameter.fixed)
        self.chart_by(start.reshape(self.free.shape))

    def _logits(self, points: Array) -> Array:
        return super()._logits(np.log((1 + points) ** 2 + 1e-300))

    def _coordinates(self, logs: Array) -> Array:
        return np.exp(np.clip(super()._coordinates(logs), -_LOG_RATIO, _LOG_RATIO) / 2) - 1


class _Whitened(Covariance):
    """Covariance matrices charted relative to their start, so that close correlations bend no valley."""

    def __init__(self, parameter: Covariance, start: Array) -> None:
        super().__init__(parameter.shape, np.ones(parameter.shape[-1]), dims=parameter.dims)
        self.fixed = parameter.fixed
        self.root = np.linalg.cholesky(start)

    def _matrices(self, u: Array, rows: Array) -> Array:
        roots = self.root.reshape(-1, *self.shape[-2:])[self._free]
        return super()._matrices(np.zeros_like(u), roots @ (np.exp(u)[..., None] * rows))

    def unconstrain(self, values: Array) -> Array:
        inverse = np.linalg.inv(self.root)
        return super().unconstrain(inverse @ values @ inverse.mT)
