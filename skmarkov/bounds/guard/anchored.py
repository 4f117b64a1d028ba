"""A guard that forecasts by one member of the model, and bets against that member."""

from abc import abstractmethod
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from skmarkov._typing import Draws
from skmarkov.bounds.guard.anchors import Anchor, general_anchor
from skmarkov.bounds.guard.base import Batch, Guard
from skmarkov.bounds.guard.evidence import Evidence, Fault
from skmarkov.bounds.guard.schedule import Progress
from skmarkov.models.runs import Runs

_GROWTH = 1.25  # the steps grow by this factor before the parameters are fitted anew
_MARGIN = 5.0  # nats that a fresh start must gain, since it forgets the signs that were too faint to count


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchoredGuard(Guard):
    """Sets the member's likelihood, times what the bets have won, against the greatest likelihood of the model.

    Attributes
    ----------
    draw : dict of str to ndarray, optional
        The member that will forecast the next rows.
    n_fitted : int
        The steps to which it was fitted.
    base : float
        The log-likelihood of all steps under the members that forecast them, less the price of the first.
    won : Evidence
    progress : Progress
    """

    draw: Draws | None = None
    n_fitted: int = 0
    base: float = -np.inf
    won: Evidence = field(default_factory=Evidence)
    progress: Progress = field(default_factory=Progress)

    def extended(self, batch: Batch) -> Self:
        model = self._adapted(batch.model)
        n_steps = model.statistics_.n_steps
        anchor = self._anchor(model) if n_steps > _GROWTH * self.n_fitted else None
        after = self._based(model, batch, anchor)._bet(model, batch.runs)
        return after if anchor is None else replace(after, draw=anchor.draw, n_fitted=n_steps)

    def _based(self, model: Any, batch: Batch, anchor: Anchor | None) -> Self:
        """Score the rows by the member from before, or start afresh from one that has seen them, if that pays."""
        base = -np.inf
        if self.draw is not None:
            with np.errstate(all="ignore"):  # the member may rule these rows out
                base = float(np.fmax(self.base + model.log_likelihood(self.draw, batch.statistics)[0], -np.inf))
        afresh = -np.inf if anchor is None else anchor.score - np.log(batch.call * (batch.call + 1))
        if anchor is None or afresh < base + max(self.won.log_e, 0) + _MARGIN:
            return replace(self, base=base)
        return replace(self._cleared(), draw=anchor.draw, base=float(afresh), won=Evidence())

    def evidence(self, supremum: float) -> Evidence:
        if self.base == -np.inf or supremum == np.inf:
            return Evidence()
        plain = Fault("fixed", "that other values of the parameters forecast better", 0.0)
        bets = self.won.faults if self.base < supremum else ()
        won = Evidence(float(np.logaddexp(self.won.log_e, 0)), Evidence.of([plain, *bets]).faults)
        return won.plus(self.base - supremum - np.log(2))

    @property
    def has_doubts(self) -> bool:
        return self.won.log_e > 0

    def _adapted(self, model: Any) -> Any:
        """Give a reference the parameters that `_anchor` needs."""
        return copy(model).adapt(model.statistics_) if model.space_ is None else model

    def _anchor(self, model: Any) -> Anchor | None:
        return general_anchor(model)

    @abstractmethod
    def _cleared(self) -> Self:
        """Return the guard without its bets so far."""

    @abstractmethod
    def _bet(self, model: Any, runs: Runs) -> Self:
        """Bet on the new rows against `draw`, if there is one, and update `won` and `progress`."""
