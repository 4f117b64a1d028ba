"""The loss bound of each estimator: its draws, their one-step losses, and what they cost."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skmarkov._core.observations import Observations
from skmarkov._hidden import settings
from skmarkov._typing import Array
from skmarkov.bounds import Certificate, loss_certificate
from skmarkov.losses import ByColumns, Loss, Regression
from skmarkov.models.runs import Runs

_LOSS_DRAWS = 64
_LABELS_KNOWN = "the labels found in the training data were known beforehand"
_HELD_OUT = "these rows follow the training data, or are independent of them"
_MISSING = "the missing values are like those seen; otherwise it is about the observed values alone"
_COUNTS = "the weights count independent sequences from one law"
_NO_COSTS: dict[str, Any] = {"divergence": 0.0, "price": 0.0, "assumptions": (_HELD_OUT,)}
_SAME_LOSS = 1e-9  # two data sets whose mean losses agree this closely are taken for one


class Column(NamedTuple):
    """How a column is judged: the `kind` of its likelihood, if the loss is one, and its `labels`, if it has any."""

    kind: str | None
    labels: Array | None

    def flat_loss(self, values: Array) -> float:
        """Return the total loss of a uniform law on the labels or the range of `values`; NaN if none is comparable."""
        if self.kind not in ("mass", "density") or not len(values):
            return np.nan
        size = np.ptp(values) + (self.kind == "mass") if self.labels is None else len(self.labels)
        return len(values) * np.log(size) if size else np.nan


def observed_loss_bound(estimator: Any, runs: Runs, held_out: bool) -> Certificate:
    """Bound the one-step loss of a fitted `TemperedVBMarkov` along `runs`."""
    model, posterior, record = estimator.model_, estimator.posterior_, estimator.record_
    size = posterior.affordable(_LOSS_DRAWS) if model.space_.size else 1
    draws, log_ratios = posterior.sample_with_ratios(size, estimator._rng())
    losses = (-block for block in model.step_densities(draws, runs, model.judged_rows(runs)))
    weights = np.full(size, 1 / size)
    if held_out:
        certificate = loss_certificate(losses, weights, confidence=estimator.confidence, **_NO_COSTS)
        if 0 < certificate.n_steps == record.certified.n_steps:
            certificate = _unless_fitted(certificate, -record.likelihood(draws).mean() / certificate.n_steps)
    else:
        certificate = loss_certificate(
            losses, weights, float(log_ratios.mean()), record.price, estimator.confidence, assumptions=model.unpaid()
        )
    values = runs.values if runs.labels is None else np.where(runs.values < 0, np.nan, runs.values)[:, None]
    labels = model.states_ if model.has_states else None
    return _qualified(certificate, values, [Column(_kind(estimator, model), labels)] * values.shape[1])


def hidden_loss_bound(estimator: Any, data: Observations, held_out: bool) -> Certificate:
    """Bound the one-step loss of a fitted `GibbsPosteriorSFT` along `data`."""
    predictor = estimator._predictor()
    costs = _NO_COSTS if held_out else _hidden_costs(estimator, predictor.model)
    certificate = loss_certificate(
        predictor.certified_losses(data),
        predictor.weights,
        confidence=estimator.confidence,
        unit_range=estimator.loss_.is_unit_range,
        **costs,
    )
    if held_out and certificate.n_steps == estimator.certificate_.n_steps:
        certificate = _unless_fitted(certificate, estimator.certificate_.terms.get("observed loss", np.nan))
    loss = estimator.loss_
    parts = loss.by_column() if isinstance(loss, ByColumns) else {}
    columns = [Column(_kind(estimator, parts.get(i, loss)), labels) for i, labels in enumerate(estimator._labels_)]
    return _qualified(certificate, data.rows[:, 0, : len(columns)], columns)


def with_repeats(certificate: Certificate, data: Observations) -> Certificate:
    """Qualify the bound of sequences that were repeated by their weights. Independent measurements never repeat."""
    certificate = replace(certificate, assumptions=(*certificate.assumptions, _COUNTS))
    if not np.any(data.rows[:, 0] % 1 > 0):
        return certificate
    note = "Independent sequences of fractions do not repeat exactly. Use loss_bound(X) on unweighted data."
    return replace(certificate, bound=np.inf, notes=(note,))


def _kind(estimator: Any, law: Any) -> str | None:
    """Return the kind of a model's or a loss's likelihood. A state entered at an exact time mixes both kinds."""
    return law.likelihood_kind if estimator.exact is None else None


def _hidden_costs(estimator: Any, model: Any) -> dict[str, Any]:
    """Return what the fit took from the data, as arguments of `loss_certificate`."""
    closed = estimator.loss_.closed_columns()
    found = [len(labels) for i, labels in enumerate(estimator._labels_) if labels is not None and i not in closed]
    is_paid = not found or settings.treats_labels_alike(model)
    assumes_labels = not is_paid or estimator._found_symbols_ or _has_labelled_inputs(estimator.loss_)
    return {
        "divergence": estimator._divergence_,
        "price": estimator.posterior_.prior.price + _choice_price(estimator),
        "found_labels": found if is_paid else (),
        "assumptions": (_LABELS_KNOWN,) * assumes_labels + estimator._structure_.unpaid(),
    }


def _choice_price(estimator: Any) -> float:
    """Return the nats for `loss="auto"`, which reads each numeric column as codes or as measurements."""
    if not (isinstance(estimator.loss, str) and estimator.loss == "auto"):
        return 0.0
    return float(np.log(2) * sum(labels is None or labels.dtype.kind in "iuf" for labels in estimator._labels_))


def _has_labelled_inputs(loss: Loss) -> bool:
    parts = loss.losses_.values() if isinstance(loss, ByColumns) else [loss]
    designs = [part.design_ for part in parts if isinstance(part, Regression)]
    return any(levels is not None for design in designs for levels in design.levels)


def _unless_fitted(certificate: Certificate, training_loss: float) -> Certificate:
    """Void a held-out certificate whose steps have just the loss of the training data."""
    if not abs(certificate.terms.get("observed loss", np.nan) - training_loss) < _SAME_LOSS:
        return certificate
    note = "These rows have just the loss of the training data, so they are not held out. Use held_out=False."
    return replace(certificate, bound=np.inf, notes=(note,))


def _qualified(certificate: Certificate, values: Array, columns: list[Column]) -> Certificate:
    """Name missing `values` (n_rows, n_columns) as an assumption, and say if a flat law loses less than the bound."""
    is_missing = np.isnan(values)
    if is_missing.any():
        certificate = replace(certificate, assumptions=(*certificate.assumptions, _MISSING))
    if certificate.bound == np.inf:
        return certificate
    total = sum(column.flat_loss(values[~is_missing[:, i], i]) for i, column in enumerate(columns))
    flat_loss = total / np.count_nonzero(~is_missing.all(1))
    if not flat_loss < certificate.bound:
        return certificate
    note = f"This is weaker than a flat law over the range of the data, which loses {flat_loss:.4g} nats a step."
    return replace(certificate, notes=(note, *certificate.notes))
