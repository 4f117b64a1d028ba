"""The guards of a categorical chain and of a birth-death chain."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from skmarkov._sequences import read
from skmarkov._typing import Array
from skmarkov.bounds.guard.base import Batch, Guard
from skmarkov.bounds.guard.cells import Cells
from skmarkov.bounds.guard.evidence import Evidence, Fault, against_law
from skmarkov.bounds.guard.forecaster import classes_of
from skmarkov.bounds.guard.groups import N_ASIDES, Groups, Symbols
from skmarkov.bounds.guard.lower import Bets
from skmarkov.bounds.guard.schedule import Progress, Share, Spans
from skmarkov.models.base import Belief
from skmarkov.models.graph import MAX_PROBABILITIES
from skmarkov.models.runs import Cuts

_COUNTED = Share(head=1 << 20, every=16)
_WEIGHTS = {"memory": 0.25, "drift": 0.3, "regimes": 0.15, "stay": 0.1, "period": 0.1, "aside": 0.05, "fixed": 0.05}
_FAINT = -3.5  # a log e-value that about one right model in twenty passes
_DIRECTIONS = np.array([-1, 1])


@dataclass(frozen=True, eq=False)
class LabelGuard(Guard):
    """Tests that the law after each context of a categorical chain is always the same.

    Attributes
    ----------
    cells : Cells
    groups : Groups
    progress : Progress
    found : Evidence
    bets : Bets, optional
        They begin with the first call that finds any evidence, since they cost far more than counting.
    """

    cells: Cells
    groups: Groups = field(default_factory=Groups.empty)
    progress: Progress = field(default_factory=Progress)
    found: Evidence = field(default_factory=Evidence)
    bets: Bets | None = None

    def extended(self, batch: Batch) -> Self:
        starts, stops = batch.runs.spans(batch.model.settings_.order)
        spans, progress = self.progress.advance(batch.runs, starts, stops, _COUNTED)
        after = self._counted(batch, batch.runs.values, batch.runs.labels, spans)
        return replace(after, progress=progress)

    def evidence(self, supremum: float) -> Evidence:
        return self.found

    @property
    def has_doubts(self) -> bool:
        return self.found.log_e > _FAINT

    def _counted(self, batch: Batch, codes: Array, labels: Array, spans: Spans, asides: Symbols | None = None) -> Self:
        cells, ranks, steps = self.cells.extended(codes, labels, spans)
        symbols = Symbols(codes, ranks)
        groups, stages = self.groups.extended(cells, steps, symbols, asides or symbols, spans)
        after = replace(self, cells=cells, groups=groups)
        after = replace(after, found=after._weigh(batch.model))
        if not len(steps) or (after.bets is None and after.found.log_e <= 0):
            return after
        bets = (self.bets or Bets.chosen(batch.call, groups, cells)).settled([*stages, groups.counts], cells)
        classes = Symbols(codes, np.append(classes_of(labels, ranks[:-1]), 0))
        return replace(after, bets=replace(bets, forecaster=bets.forecaster.extended(cells, steps, classes, spans)))

    def _weigh(self, model: Any) -> Evidence:
        faults = [*self.groups.faults(self.cells), *self._against_known(model)]
        weighted = (fault._replace(log_e=fault.log_e + math.log(_WEIGHTS[fault.kind])) for fault in faults)
        return Evidence.of(map(self._worded, weighted))

    def _worded(self, fault: Fault) -> Fault:
        return Fault("dependence", "that the sequences move together", fault.log_e) if fault.kind == "aside" else fault

    def _against_known(self, model: Any) -> list[Fault]:
        if model.settings_.given("transition")[1] is None:
            return []
        fixed = model.rows_.fixed
        counts = model.rows_.spread(model.statistics_)
        is_free = np.isnan(fixed)
        counts = np.column_stack([counts * ~is_free, counts.sum(1, where=is_free)])
        law = np.column_stack([np.nan_to_num(fixed), np.maximum(1 - np.nansum(fixed, axis=1), 0) * is_free.any(1)])
        return [Fault("fixed", "that the fixed probabilities are off", against_law(counts, law))]

    def lower_nats(self, fitted: Any, belief: Belief, surprise: float) -> float | None:
        if self.bets is None or (forecasts := self._forecasts(fitted, belief)) is None:
            return None
        return self.bets.nats(self.cells, *forecasts, surprise)

    def _forecasts(self, fitted: Any, belief: Belief) -> tuple[Array, Array] | None:
        """Return the labels that the fit forecasts, and its mean laws (n_contexts, n_labels) in the cells' contexts."""
        contexts = self.cells.words[self.cells.rests, :-1]
        if not fitted.has_states or len(contexts) * len(fitted.states_) > MAX_PROBABILITIES:
            return None
        windows = self.cells.labels[contexts if self.cells.order else [[0]]]
        table = read(windows[..., None])
        laws = fitted.predict_proba(belief, fitted.runs(table, Cuts(table.offsets)))
        return fitted.states_, laws[table.offsets[1:] - 1]


@dataclass(frozen=True, eq=False)
class WalkGuard(LabelGuard):
    """Tests that the free moves of a birth-death chain are tosses of one coin, as a chain of order 0 on directions.

    An end that is not declared may lie at the extreme state so far, so the moves from there are left out.
    """

    lowest: float = np.inf
    highest: float = -np.inf

    def extended(self, batch: Batch) -> Self:
        model: Any = batch.model
        states = batch.runs.values[:, 0]
        lowest = np.fmin(np.fmin.accumulate(states), self.lowest)
        highest = np.fmax(np.fmax.accumulate(states), self.highest)
        is_free = states != (lowest if model.is_auto_[0] else model.declared_[0])
        is_free &= states != (highest if model.is_auto_[1] else model.declared_[1])
        is_read = np.zeros(len(states), bool)
        rows = batch.runs.steps(1)
        is_read[rows] = is_free[rows - 1]
        starts, stops = np.flatnonzero(np.diff(is_read, prepend=False, append=False)).reshape(-1, 2).T.copy()
        spans, progress = self.progress.advance(batch.runs, starts, stops, _COUNTED)
        directions = (np.diff(states, prepend=states[0]) > 0).astype(np.int64)
        heights = Symbols(np.nan_to_num(states % N_ASIDES).astype(np.int64), np.arange(N_ASIDES))
        after = self._counted(batch, directions, _DIRECTIONS, spans._replace(lags=np.ones_like(spans.lags)), heights)
        return replace(after, progress=progress, lowest=float(lowest[-1]), highest=float(highest[-1]))

    def _worded(self, fault: Fault) -> Fault:
        return Fault("state", "that a move depends on the state", fault.log_e) if fault.kind == "aside" else fault

    def _against_known(self, model: Any) -> list[Fault]:
        moves = self.groups.totals()
        ups = moves[self.cells.labels[self.cells.words[:, 0]] > 0].sum()
        downs = moves.sum() - ups
        birth = np.nan if model.space_ is None else float(model.space_["birth"].fixed)
        what = "that the fixed birth probability is off"
        if np.isnan(birth) and model.recurrent and ups > downs:  # of all recurrent chains, the fair coin fits best
            birth = 0.5
            what = "that moves up are the likelier"
        if np.isnan(birth):
            return []
        return [Fault("fixed", what, against_law(np.array([[downs, ups]]), np.array([[1 - birth, birth]])))]

    def _forecasts(self, fitted: Any, belief: Belief) -> tuple[Array, Array] | None:
        if "birth" not in fitted.space_:
            return None
        birth = float(belief["birth"].mean())
        return _DIRECTIONS, np.array([[1 - birth, birth]])
