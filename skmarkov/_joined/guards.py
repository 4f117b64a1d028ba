"""The guards of the models whose likelihood the recursion computes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skmarkov._core.model import summing
from skmarkov._joined.surprises import Outcomes, Surprises
from skmarkov._typing import Array
from skmarkov.bounds.guard.anchored import AnchoredGuard
from skmarkov.bounds.guard.anchors import Anchor, general_anchor
from skmarkov.bounds.guard.numbers import GeneralGuard, marked_rows
from skmarkov.bounds.guard.schedule import Share, Spans
from skmarkov.bounds.guard.scores import Scores
from skmarkov.losses import Loss
from skmarkov.models.runs import Runs, blocks

_READ = Share(head=1 << 17, every=16)


def _anchor_at_mode(model: Any) -> Anchor | None:
    return general_anchor(model, model.mode() if model.space_.atoms() is None else None)


@dataclass(frozen=True, eq=False)
class MoveGuard(AnchoredGuard):
    """Bets that some moves of a chain on labels come more often, in some groups of rows, than the member forecasts.

    Attributes
    ----------
    surprises : Surprises
    is_ambiguous : bool
        Whether a row cannot show if an exact state was entered anew.
    """

    surprises: Surprises
    is_ambiguous: bool = False

    @property
    def obstacle(self) -> str | None:
        reason = (
            "An exact state can be left and entered again between two rows, which then look like a stay. No proof "
            "covers that."
        )
        return reason if self.is_ambiguous else None

    def _anchor(self, model: Any) -> Anchor | None:
        return _anchor_at_mode(model)

    def _cleared(self) -> Self:
        return replace(self, surprises=Surprises.empty(self.surprises.n_classes))

    def _bet(self, model: Any, runs: Any) -> Self:
        is_step = ~model.given(runs)
        clock = model.structure_.clock
        if clock is None or not clock.exact.any():  # otherwise a row with no state still tells that none was entered
            is_step &= ~runs.data.is_missing
        starts, stops = np.flatnonzero(np.diff(is_step, prepend=False, append=False)).reshape(-1, 2).T
        spans, progress = self.progress.advance(runs, starts, stops, _READ)
        if self.base == -np.inf or not spans.n_rows:
            return replace(self, progress=progress)
        rows = Runs.rows(spans.starts, spans.stops)
        outcomes = Outcomes.of(runs, rows, self._weights(model, runs, rows), None if clock is None else clock.exact)
        surprises = self.surprises.extended(outcomes, runs, model.settings_, self.progress)
        return replace(self, surprises=surprises, won=surprises.evidence(model.settings_.design), progress=progress)

    def _weights(self, model: Any, runs: Any, rows: Array) -> Array:
        """Return the member's probability of each state (n, K) in some rows; for an exact entry, a density."""
        core = model.core
        by_symbol = summing(core.symbol, core.n_symbols)
        is_read = np.bincount(rows, minlength=len(runs.values)) > 0
        recursion = core.recursion(model.whole(self.draw), runs.data)
        laws = (np.exp(block.log_predicted[:-1, :, 0][is_read[block.rows]]) for block in recursion.forward())
        return np.vstack([by_symbol(each) for each in laws])


@dataclass(frozen=True, eq=False)
class EmissionGuard(GeneralGuard):
    """The guard of a loss. Its scores come from the loss's distribution function or, if it has none, from orbits."""

    def _anchor(self, model: Any) -> Anchor | None:
        return _anchor_at_mode(model)

    def _scores(self, model: Any, runs: Any, spans: Spans, firsts: Array) -> tuple[Self, Scores]:
        if type(model.loss_).splitter is Loss.splitter:
            return super()._scores(model, runs, spans, firsts)
        rows, is_new = marked_rows(spans, firsts)
        scores = Scores.blank(len(rows), runs.values.shape[1])
        split = model.loss_.splitter(model.whole(self.draw))
        for block in blocks(np.arange(len(rows)), 64):
            where = slice(block[0], block[-1] + 1)
            for column, (*logs, is_mass) in enumerate(split(runs.data.rows[rows[where]])):
                below, above, at = (np.exp(np.reshape(each, len(block))) for each in np.broadcast_arrays(*logs))
                scores.fill(where, column, is_new[where], below, above, np.where(is_mass, at, 0))
        return self, scores

    def _log_densities(self, model: Any, windows: Array) -> Array:
        return -model.core.losses(model.whole(self.draw), windows[:, ::-1])(slice(0, len(windows)))
