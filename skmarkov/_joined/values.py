"""An observed chain that is an emission with one state."""

import numpy as np

from skmarkov._core.dynamics import Dynamics, MarkovMeasures
from skmarkov._joined.model import JoinedChain
from skmarkov._joined.rows import Rows
from skmarkov._sequences import Sequences
from skmarkov._typing import Array
from skmarkov.losses import Loss, Setting
from skmarkov.losses.registry import as_loss
from skmarkov.models.base import Belief
from skmarkov.models.runs import Runs
from skmarkov.parameters import ParameterSpace
from skmarkov.thermo import Shift

_SHIFT = Shift(1)


class EmissionChain(JoinedChain):
    """Numbers whose law, given the earlier rows that it reads, is a loss with a single symbol.

    Parameters
    ----------
    loss : Loss
        The negative log of a density or of a mass function.
    """

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def _setup(self, table: Sequences) -> None:
        self.loss_ = as_loss(self.loss)
        labels = self.loss_.encoding(table, list(range(table.n_columns)))
        if self.loss_.likelihood_kind == "none" or any(known is not None for known in labels):
            raise ValueError(f"As a model, a loss must be a law of numbers, such as Poisson(); got {self.loss!r}.")
        if self.settings_.stationary:
            raise ValueError("A loss has no stationary law to start from. Keep initial='given'.")
        self.likelihood_kind = self.loss_.likelihood_kind
        self.settings_ = self.settings_._replace(order=self.loss_.n_lags)
        dynamics = self._dynamics()
        names = table.names or [f"x{i}" for i in range(table.n_columns)]
        own = self.loss_.prepare(Setting(table.numbers(), labels, names, _SHIFT.symbols, dynamics.windows))
        if any(dim.endswith("component") for parameter in own.values() for dim in parameter.dims):
            raise ValueError("The components of a mixture are hidden. Use GibbsPosteriorSFT(loss, n_components=1).")
        self.coords_ = self.loss_.coords_ | {"symbol": _SHIFT.symbols}
        self.space_ = ParameterSpace(own, self.settings_.prior, self.settings_.fixed, self.coords_)
        self.whole_space_ = ParameterSpace({**self.space_, **dynamics.parameters()}, fixed={"transition": 1})

    def _dynamics(self) -> Dynamics:
        return MarkovMeasures(_SHIFT, 1, False, self.loss_.n_window)

    def _encode(self, table: Sequences, training: bool) -> Array:
        return table.numbers()

    def _space(self, statistics: Rows) -> ParameterSpace:
        return self.space_

    def describe(self) -> str:
        return f"the law {self.loss!r}"

    def predict(self, belief: Belief, runs: Runs) -> Array:
        draws = self.averaged(belief).draws
        windows = np.zeros((1, len(draws["transition"])), np.intp)
        pasts = runs.data.rows[:, :-1][:, ::-1]  # type: ignore[attr-defined]
        distinct = pasts if self.loss_.n_lags else pasts[:1]
        means = np.array([self.loss_.simulate(draws, windows, past, None)[0].mean(0) for past in distinct])
        means = np.broadcast_to(means, runs.values.shape).copy()
        return means[:, 0] if means.shape[1] == 1 else means
