"""The guard of an autoregression, and of any model that is known only by its log density."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.bounds.guard.anchored import AnchoredGuard
from skmarkov.bounds.guard.anchors import Anchor, autoregression_anchor
from skmarkov.bounds.guard.base import Batch
from skmarkov.bounds.guard.evidence import Evidence, Fault, mixed
from skmarkov.bounds.guard.residuals import Residuals
from skmarkov.bounds.guard.rivals import N_STEPS, Rivals
from skmarkov.bounds.guard.schedule import Share, Spans
from skmarkov.bounds.guard.scores import Scores, gaussian_scores, general_scores
from skmarkov.models import Kernel
from skmarkov.models.inputs import inputs_of
from skmarkov.models.runs import Runs

_STRAIN = 3.0  # nats
_EXACT = 2.0**40  # a larger float has so few digits after the point that it may be whole by chance
_GLANCE = 4096
_N_PROBES = 8  # draws of a kernel that must all be fractions, for it to count as a density
WHOLE = Fault("whole", "that the values are whole numbers, which no density gives", np.inf)


@dataclass(frozen=True, eq=False)
class ScoreGuard(AnchoredGuard):
    """Bets that the member's normal scores are not independent and standard.

    Attributes
    ----------
    residuals : Residuals
    is_whole : ndarray of bool, of shape (n_columns,)
        Whether all values so far were whole numbers.
    is_density : bool, optional
        None if the model does not tell, or no column is whole.
    """

    residuals: Residuals
    is_whole: Any = True
    is_density: bool | None = None

    _SHARE: ClassVar[Share] = Share(head=1 << 17, every=16)

    def extended(self, batch: Batch) -> Self:
        after = super().extended(batch)
        is_whole = self.is_whole & whole_columns(batch.table, batch.runs)
        is_density = _is_density(batch.model, after.draw, batch.runs) if is_whole.any() else None
        return replace(after, is_whole=is_whole, is_density=is_density)

    def evidence(self, supremum: float) -> Evidence:
        if self.is_density and np.any(self.is_whole) and self.progress.n_offered:
            return Evidence(np.inf, (WHOLE,))
        return super().evidence(supremum)

    def assumptions(self) -> tuple[str, ...]:
        is_open = self.is_density is None and np.any(self.is_whole)
        return ("its log density gives the probabilities of whole numbers",) if is_open else ()

    def _cleared(self) -> Self:
        return replace(self, residuals=Residuals.empty(len(self.residuals.groups)))

    def _bet(self, model: Any, runs: Runs) -> Self:
        order = model.settings_.order
        spans, progress = self.progress.advance(runs, *runs.spans(order), self._SHARE)
        if self.base == -np.inf or not spans.n_rows:
            return replace(self, progress=progress)
        run = np.searchsorted(runs.starts, spans.starts, side="right") - 1
        leads = np.where(spans.starts == runs.fresh[run], spans.starts - runs.starts[run] - order, 0)  # carried rows
        after, scores = self._scores(model, runs, spans._replace(starts=spans.starts - leads), spans.starts)
        residuals = self.residuals.extended(scores, spans, leads)
        columns = [Evidence.of(residuals.faults(j)) for j in range(len(residuals.groups))]
        columns = [
            _with_rounding(each, runs.values.reshape(len(runs.values), -1)[:, j]) for j, each in enumerate(columns)
        ]
        return replace(after, residuals=residuals, won=self._by_column(model, columns), progress=progress)

    def _by_column(self, model: Any, columns: list[Evidence]) -> Evidence:
        """Make one e-value of the columns'."""
        if len(columns) == 1:
            return columns[0]
        names = model.coords_.get("column", range(len(columns)))
        faults = (
            fault._replace(what=f"{fault.what} in column {name!r}")
            for name, column in zip(names, columns, strict=True)
            for fault in column.faults
        )
        return Evidence(self._joined(np.array([column.log_e for column in columns])), Evidence.of(faults).faults)

    def _joined(self, logs: Array) -> float:
        return float(mixed(logs))

    @abstractmethod
    def _scores(self, model: Any, runs: Runs, spans: Spans, firsts: Array) -> tuple[Self, Scores]:
        """Score the rows in `spans` under `draw`. In each span, the new rows begin at `firsts`."""


@dataclass(frozen=True, eq=False)
class GaussianGuard(ScoreGuard):
    """The guard of an autoregression, whose scores are its whitened residuals.

    Attributes
    ----------
    rivals : Rivals, optional
        They get half of the e-value. A model with very many regressors has none.
    by_rivals : Evidence
    is_strained : bool
        Whether the member, which ignores any fixed values, fits clearly better than they allow.
    """

    rivals: Rivals | None = None
    by_rivals: Evidence = field(default_factory=Evidence)
    is_strained: bool = False

    _SHARE: ClassVar[Share] = Share(head=1 << 20, every=16)

    def extended(self, batch: Batch) -> Self:
        after = super().extended(batch)
        model = batch.model
        if model.settings_.fixed and after.draw is not None:
            statistics = model.certifiable(model.statistics_)
            excess = model.log_likelihood(after.draw, statistics)[0] - model.supremum(statistics)
            after = replace(after, is_strained=bool(excess > _STRAIN))
        if self.rivals is None or self.rivals.n_steps == N_STEPS:
            return after
        rivals = self.rivals.extended(batch.runs, model.settings_.order)
        return replace(after, rivals=rivals, by_rivals=self._by_column(model, rivals.columns()))

    def evidence(self, supremum: float) -> Evidence:
        own = super().evidence(supremum)
        rivals = self.by_rivals if supremum < np.inf else Evidence()
        faults = own.faults if own.log_e >= rivals.log_e else rivals.faults
        return Evidence(float(np.logaddexp(own.log_e, rivals.log_e)), faults).plus(-np.log(2))

    @property
    def has_doubts(self) -> bool:
        return super().has_doubts or self.is_strained

    def _adapted(self, model: Any) -> Any:
        return model

    def _anchor(self, model: Any) -> Anchor | None:
        return autoregression_anchor(model)

    def _scores(self, model: Any, runs: Runs, spans: Spans, firsts: Array) -> tuple[Self, Scores]:
        return self, gaussian_scores(model.scaling_, model.scaling_.system(self.draw), runs, spans, firsts)

    def _joined(self, logs: Array) -> float:
        """Multiply, since the columns' scores are independent. Each stakes only a part, so a sound one costs little."""
        return float(np.logaddexp(logs - np.log(len(logs)), np.log1p(-1 / len(logs))).sum())


@dataclass(frozen=True, eq=False)
class GeneralGuard(ScoreGuard):
    """The guard of a kernel or of a user's model. It keeps the `recent` pairs of values, from which it makes orbits."""

    recent: Any = None

    def _scores(self, model: Any, runs: Runs, spans: Spans, firsts: Array) -> tuple[Self, Scores]:
        recent = np.empty((0, 2, len(self.residuals.groups))) if self.recent is None else self.recent
        log_density = partial(self._log_densities, model)
        scores, recent = general_scores(log_density, model.settings_.order, runs, *marked_rows(spans, firsts), recent)
        return replace(self, recent=recent), scores

    def _log_densities(self, model: Any, windows: Array) -> Array:
        return model.log_densities(self.draw, windows)


def marked_rows(spans: Spans, firsts: Array) -> tuple[Array, Array]:
    """Return the rows of the spans, and which of them lie at or after their span's first."""
    rows = Runs.rows(spans.starts, spans.stops)
    return rows, rows >= firsts.repeat(spans.stops - spans.starts)


def _with_rounding(evidence: Evidence, values: Array) -> Evidence:
    """Fractions that often repeat were rounded, which shows in a histogram as a fault of shape."""
    first, *others = evidence.faults
    if first.kind != "shape":
        return evidence
    fractions = values[:_GLANCE][values[:_GLANCE] % 1 > 0]
    if len(np.unique(fractions)) >= len(fractions) / 2:
        return evidence
    return evidence._replace(
        faults=(first._replace(what=f"{first.what}, or only that the values are rounded"), *others)
    )


def whole_columns(table: Sequences, runs: Runs) -> Array:
    """Tell which columns hold only whole numbers."""
    is_whole = np.array([kind != "real" for kind in table.kinds])
    return is_whole & (is_whole.any() and not np.any(abs(runs.values) > _EXACT))


def _is_density(model: Any, draw: Draws | None, runs: Runs) -> bool | None:
    """Tell whether the model gives densities. A kernel does not say, but its draws show it."""
    if model.likelihood_kind or model.has_states:
        return model.likelihood_kind == "density"
    if not isinstance(model, Kernel) or model.sample is None or draw is None:
        return None
    inputs = inputs_of(runs)[runs.starts[:1].repeat(_N_PROBES)]
    path = model.simulate(None, draw, len(inputs), np.random.default_rng(0), inputs)  # type: ignore[arg-type]
    return bool(len(path) and np.all(path % 1))
