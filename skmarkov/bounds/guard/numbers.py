"""The guard of an autoregression, and of any model that is known only by its log density."""

from abc import abstractmethod
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from skmarkov._typing import Array, Draws
from skmarkov.bounds.guard.anchors import Anchor, autoregression_anchor, general_anchor
from skmarkov.bounds.guard.base import Batch, Guard
from skmarkov.bounds.guard.evidence import Evidence, Fault
from skmarkov.bounds.guard.residuals import Residuals
from skmarkov.bounds.guard.rivals import N_STEPS, Rivals
from skmarkov.bounds.guard.schedule import Progress, Share, Spans
from skmarkov.bounds.guard.scores import Scores, gaussian_scores, general_scores
from skmarkov.models import Kernel
from skmarkov.models.base import ChainModel
from skmarkov.models.inputs import inputs_of
from skmarkov.models.runs import Runs

_GROWTH = 1.25  # the steps grow by this factor before the parameters are fitted anew
_MARGIN = 5.0  # nats that a fresh start must gain, since it forgets the signs that were too faint to count
_STRAIN = 3.0  # nats
_EXACT = 2.0**40  # a larger float has so few digits after the point that it may be whole by chance
_N_PROBES = 8  # draws of a kernel that must all be fractions, for it to count as a density
_WHOLE = Fault("whole", "that the values are whole numbers, which no density gives", np.inf)


@dataclass(frozen=True, eq=False)
class ScoreGuard(Guard):
    """Forecasts by one member of the model, and bets that its normal scores are not independent and standard.

    Attributes
    ----------
    residuals : Residuals
    draw : dict of str to ndarray, optional
        The member that will forecast the next rows.
    n_fitted : int
        The steps to which it was fitted.
    base : float
        The log-likelihood of all steps under the members that forecast them, less the price of the first.
    won : Evidence
        What the bets have added to it.
    is_whole : ndarray of bool, of shape (n_columns,)
        Whether all values so far were whole numbers.
    is_density : bool, optional
        None if the model does not tell, or no column is whole.
    is_strained : bool
        Whether the member, which ignores any fixed values, fits clearly better than they allow.
    progress : Progress
    """

    residuals: Residuals
    draw: Draws | None = None
    n_fitted: int = 0
    base: float = -np.inf
    won: Evidence = field(default_factory=lambda: Evidence(-np.inf))
    is_whole: Any = True
    is_density: bool | None = None
    is_strained: bool = False
    progress: Progress = field(default_factory=Progress)

    def extended(self, batch: Batch) -> Self:
        model = self._adapted(batch.model)
        n_steps = model.statistics_.n_steps
        anchor = self._anchor(model) if n_steps > _GROWTH * self.n_fitted else None
        after = self._based(model, batch, anchor)._scored(model, batch.runs)
        if anchor is not None:
            after = replace(
                after, draw=anchor.draw, n_fitted=n_steps, is_strained=self._is_strained(model, anchor.draw)
            )
        is_whole = self.is_whole & _whole_columns(batch)
        is_density = _is_density(model, after.draw, batch.runs) if is_whole.any() else None
        return replace(after, is_whole=is_whole, is_density=is_density)

    def _based(self, model: ChainModel, batch: Batch, anchor: Anchor | None) -> Self:
        """Score the rows by the member from before, or start afresh from one that has seen them, if that pays."""
        base = -np.inf if self.draw is None else self.base + model.log_likelihood(self.draw, batch.statistics)[0]
        afresh = -np.inf if anchor is None else anchor.score - np.log(batch.call * (batch.call + 1))
        if anchor is None or afresh < base + max(self.won.log_e, 0) + _MARGIN:
            return replace(self, base=float(base))
        return replace(
            self, residuals=Residuals.empty(len(self.residuals.groups)), draw=anchor.draw, base=float(afresh)
        )

    def _scored(self, model: ChainModel, runs: Runs) -> Self:
        order = model.settings_.order
        spans, progress = self.progress.advance(runs, *runs.spans(order), self._share())
        if self.draw is None or not spans.n_rows:
            return replace(self, progress=progress)
        run = np.searchsorted(runs.starts, spans.starts, side="right") - 1
        leads = np.where(spans.starts == runs.fresh[run], spans.starts - runs.starts[run] - order, 0)  # carried rows
        after, scores = self._scores(model, self.draw, runs, spans, leads)
        residuals = self.residuals.extended(scores, spans, leads)
        return replace(after, residuals=residuals, won=self._weigh(model, residuals), progress=progress)

    def _weigh(self, model: ChainModel, residuals: Residuals) -> Evidence:
        columns = [Evidence.of(residuals.faults(j)) for j in range(len(residuals.groups))]
        return _by_column(model, columns, self._joined(np.array([column.log_e for column in columns])))

    def evidence(self, supremum: float) -> Evidence:
        if self.is_density and np.any(self.is_whole) and self.progress.n_offered:
            return Evidence(np.inf, (_WHOLE,))
        if self.base == -np.inf or supremum == np.inf:
            return Evidence(-np.inf)
        plain = Fault("fixed", "that other values of the parameters forecast better", 0.0)
        bets = self.won.faults if self.base < supremum else ()
        won = Evidence(float(np.logaddexp(self.won.log_e, 0)), Evidence.of([plain, *bets]).faults)
        return won.plus(self.base - supremum - np.log(2))

    @property
    def has_doubts(self) -> bool:
        return self.won.log_e > 0 or self.is_strained

    def assumptions(self) -> tuple[str, ...]:
        is_open = self.is_density is None and np.any(self.is_whole)
        return ("its log density gives the probabilities of whole numbers",) if is_open else ()

    def _is_strained(self, model: ChainModel, draw: Draws) -> bool:
        return False

    @abstractmethod
    def _adapted(self, model: ChainModel) -> ChainModel: ...

    @abstractmethod
    def _anchor(self, model: ChainModel) -> Anchor | None: ...

    @abstractmethod
    def _share(self) -> Share: ...

    @abstractmethod
    def _scores(
        self, model: ChainModel, draw: Draws, runs: Runs, spans: Spans, leads: Array
    ) -> tuple[Self, Scores]: ...

    @abstractmethod
    def _joined(self, logs: Array) -> float:
        """Make one log e-value of the columns'."""


@dataclass(frozen=True, eq=False)
class GaussianGuard(ScoreGuard):
    """The guard of an autoregression, whose scores are its whitened residuals.

    Attributes
    ----------
    rivals : Rivals, optional
        They get half of the e-value. A model with very many regressors has none.
    by_rivals : Evidence
    """

    rivals: Rivals | None = None
    by_rivals: Evidence = field(default_factory=lambda: Evidence(-np.inf))

    def extended(self, batch: Batch) -> Self:
        after = super().extended(batch)
        if self.rivals is None or self.rivals.n_steps == N_STEPS:
            return after
        rivals = self.rivals.extended(batch.runs, batch.model.settings_.order)
        columns = rivals.columns()
        by_rivals = _by_column(batch.model, columns, self._joined(np.array([column.log_e for column in columns])))
        return replace(after, rivals=rivals, by_rivals=by_rivals)

    def evidence(self, supremum: float) -> Evidence:
        parts = super().evidence(supremum), self.by_rivals if supremum < np.inf else Evidence(-np.inf)
        best = max(parts, key=lambda part: part.log_e)
        return Evidence(float(np.logaddexp(parts[0].log_e, parts[1].log_e)), best.faults).plus(-np.log(2))

    def _adapted(self, model: ChainModel) -> ChainModel:
        return model

    def _anchor(self, model: ChainModel) -> Anchor | None:
        return autoregression_anchor(model)

    def _is_strained(self, model: ChainModel, draw: Draws) -> bool:
        if not model.settings_.fixed:
            return False
        statistics = model.certifiable(model.statistics_)
        return bool(model.log_likelihood(draw, statistics)[0] > model.supremum(statistics) + _STRAIN)

    def _share(self) -> Share:
        return Share(head=1 << 20, every=16)

    def _scores(self, model: ChainModel, draw: Draws, runs: Runs, spans: Spans, leads: Array) -> tuple[Self, Scores]:
        return self, gaussian_scores(model, draw, runs, spans.starts - leads, spans.stops, spans.starts)

    def _joined(self, logs: Array) -> float:
        """Multiply, since the columns' scores are independent. Each stakes only a part, so a sound one costs little."""
        return float(
            np.logaddexp(logs - np.log(len(logs)), np.log1p(-1 / len(logs))).sum() if len(logs) > 1 else logs[0]
        )


@dataclass(frozen=True, eq=False)
class GeneralGuard(ScoreGuard):
    """The guard of a kernel or of a user's model. It keeps the `recent` pairs of values, from which it makes orbits."""

    recent: Any = None

    def _adapted(self, model: ChainModel) -> ChainModel:
        return copy(model).adapt(model.statistics_) if model.space_ is None else model

    def _anchor(self, model: ChainModel) -> Anchor | None:
        return general_anchor(model)

    def _share(self) -> Share:
        return Share(head=1 << 17, every=16)

    def _scores(self, model: ChainModel, draw: Draws, runs: Runs, spans: Spans, leads: Array) -> tuple[Self, Scores]:
        rows = Runs.rows(spans.starts - leads, spans.stops)
        is_new = rows >= spans.starts.repeat(spans.stops - spans.starts + leads)
        recent = np.empty((0, 2, len(self.residuals.groups))) if self.recent is None else self.recent
        scores, recent = general_scores(model, draw, runs, rows, is_new, recent)
        return replace(self, recent=recent), scores

    def _joined(self, logs: Array) -> float:
        return float(np.logaddexp.reduce(logs) - np.log(len(logs)))


def _by_column(model: ChainModel, columns: list[Evidence], log_e: float) -> Evidence:
    """Gather the faults of the columns, whose joint log e-value is `log_e`."""
    names = model.coords_.get("column", range(len(columns)))
    faults = (
        fault._replace(what=f"{fault.what} in column {name!r}") if len(columns) > 1 else fault
        for name, column in zip(names, columns, strict=True)
        for fault in column.faults
    )
    return Evidence(log_e, Evidence.of(faults).faults)


def _whole_columns(batch: Batch) -> Array:
    is_whole = np.array([kind != "real" for kind in batch.table.kinds])
    return is_whole & (is_whole.any() and not np.any(abs(batch.runs.values) > _EXACT))


def _is_density(model: ChainModel, draw: Draws | None, runs: Runs) -> bool | None:
    """Tell whether the model gives densities. A kernel does not say, but its draws show it."""
    if model.likelihood_kind or model.has_states:
        return model.likelihood_kind == "density"
    if not isinstance(model, Kernel) or model.sample is None or draw is None:
        return None
    inputs = inputs_of(runs)[runs.starts[:1].repeat(_N_PROBES)]
    path = model.simulate(None, draw, len(inputs), np.random.default_rng(0), inputs)  # type: ignore[arg-type]
    return bool(len(path) and np.all(path % 1))
