"""The certificates on the Rényi divergence from the true chain: by PAC-Bayes, and by a confidence set."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skmarkov._typing import Array
from skmarkov.bounds.certificate import Certificate
from skmarkov.inference.posteriors import Averages, TemperedPosterior
from skmarkov.models.base import ScalarRisk
from skmarkov.models.record import Record

_STANDARD_ERRORS = 3  # allowed for an average that was estimated
_QUADRATURE = 1.001  # the truth can be the worst member of a confidence set, so its risk must not be rounded down
_NEGLIGIBLE = 25.0


class Total(NamedTuple):
    """A bound in nats over all the steps, with its terms and what else there is to say of it."""

    nats: float
    terms: dict[str, float]
    notes: tuple[str, ...] = ()


def renyi_certificate(
    record: Record, posterior: TemperedPosterior, averages: Averages, order: float, confidence: float, kind: str
) -> Certificate:
    """Bound the posterior mean of the Rényi divergence from the true chain, for each step.

    The method follows from the settings alone. Where they leave it open whether the confidence set will be of use,
    each method gets half of the chance of failure.

    Parameters
    ----------
    record : Record
    posterior : TemperedPosterior
    averages : Averages
        Of the posterior, on the steps that the record certifies.
    order : float
        The order of the divergence, in (0, 1).
    confidence : float
    kind : {"path", "forecast"}

    Returns
    -------
    Certificate
    """
    n_steps, risk = record.certified.n_steps, None if record.references else record.model.scalar_risk()
    quantity = f"the posterior mean of the Rényi divergence of order {order:.4g} from the true chain"
    assumptions = record.assumptions() + (risk.assumptions if risk else ())
    if record.has_gaps:
        assumptions += ("whether a value is missing depends only on the observed past",)
    if not n_steps:
        why = ("No row has a whole context before it.",)
        return Certificate(math.inf, confidence, quantity, assumptions, 0, notes=why, forecast_error=1.0)
    is_split = risk is not None and risk.rival > -np.inf
    surprise = math.log((1 + is_split) / (1 - confidence))
    total = pac_bayes(record, averages, order, surprise)
    if risk is not None:
        by_set, is_contradicted = confidence_set(record, posterior, risk, order, surprise)
        if is_contradicted:  # the PAC-Bayes bound does not need the truth to lie in the interval
            total = max(total, by_set, key=lambda bound: bound.nats)
        elif not is_split or by_set.nats < total.nats:
            total = by_set
    bound = total.nats / n_steps
    error = min(math.sqrt(bound / (2 * order)), 1.0)
    notes = (f"So its one-step forecasts are off by at most {error:.3g} in total variation, on average.",) * (error < 1)
    return Certificate(bound, confidence, quantity, assumptions, n_steps, total.terms, notes + total.notes, error)


def pac_bayes(record: Record, averages: Averages, order: float, surprise: float) -> Total:
    """Return the PAC-Bayes bound, with the true log-likelihood replaced by its supremum. `surprise` is log(1/ε)."""
    supremum = record.supremum()
    if supremum == np.inf:
        note = "The likelihood is unbounded: the model can fit these steps exactly, or some columns repeat others."
        return Total(math.inf, {}, (note,))
    if (unseen := record.model.unseen_risk(record.certified)) == np.inf:
        note = (
            "No label was reached twice, so there may be any number of others. List them in CategoricalChain(states)."
        )
        return Total(math.inf, {}, (note,))
    terms = {
        "misfit": order * (supremum - averages.log_likelihood),
        "KL": averages.divergence,
        "price": record.price,
        "confidence": surprise,
    }
    if unseen:
        terms["unseen labels"] = unseen
    if error := averages.error(order):
        terms["integration"] = _STANDARD_ERRORS * error
    if not sum(terms.values()) > 0:
        return Total(math.inf, terms, ("The fitted model explains the data far better than the assumed one can.",))
    is_exact = all(model.has_exact_supremum for model in record.references or (record.model,))
    notes = (
        () if is_exact else ("The greatest likelihood came from an optimiser; if it fell short, so does the bound.",)
    )
    return Total(sum(terms.values()) / (1 - order), terms, notes)


def confidence_set(
    record: Record, posterior: TemperedPosterior, risk: ScalarRisk, order: float, surprise: float
) -> tuple[Total, bool]:
    """Return the greatest risk over a confidence set for the one unknown, and whether the data contradict its range."""
    space = record.model.space_
    known, shape = {name: parameter.fixed for name, parameter in space.items()}, space[risk.name].shape

    def values(logits: Array) -> Array:
        return risk.low + (risk.high - risk.low) * expit(logits)

    def log_likelihood(logits: Array) -> Array:
        draws = {name: np.broadcast_to(fixed, (len(logits), *fixed.shape)) for name, fixed in known.items()}
        return record.likelihood({**draws, risk.name: values(logits).reshape(-1, *shape)})

    logits, heights = _zoom(log_likelihood)
    floors = np.exp(np.minimum(heights[1:], heights[:-1]) - heights.max())
    level = heights.max() + np.log(floors @ np.diff(expit(logits))) - record.price - surprise
    if risk.rival >= level:
        return Total(math.inf, {}), False
    ends = _ends(log_likelihood, logits, heights, level)
    # The divergence can rise steeply in the last sliver before an end of the range, which the grid leaves out.
    low, high = values(np.where(ends == logits[[0, -1]], [-np.inf, np.inf], ends))
    draws, weights = posterior.quadrature()
    fitted = np.clip(draws[risk.name].reshape(-1, 1), *values(np.array([-30, 30])))
    with np.errstate(divide="ignore"):
        nats = _QUADRATURE * float((weights @ risk.totals(fitted, np.linspace(low, high, 17), order)).max())
    terms = {f"least {risk.name}": low, f"greatest {risk.name}": high, "price": record.price, "confidence": surprise}
    is_at_end = heights.max() - max(heights[0], heights[-1]) < 1
    is_contradicted = is_at_end and record.supremum() - heights.max() > surprise
    return Total(nats, terms, (f"It is the worst case over a confidence set for {risk.name}.",)), is_contradicted


def _zoom(log_likelihood: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Return a grid of logits that resolves the peak of the likelihood and reaches past it, with the heights there."""
    low, high = -30.0, 30.0
    for _ in range(12):
        logits = np.linspace(low, high, 385)
        heights = log_likelihood(logits)
        kept = np.flatnonzero(heights >= heights.max() - _NEGLIGIBLE)
        if len(kept) > len(logits) // 3:
            break
        low, high = logits[np.clip([kept[0] - 1, kept[-1] + 1], 0, len(logits) - 1)]
    return np.r_[-30, logits, 30], np.r_[log_likelihood(np.array([-30.0])), heights, log_likelihood(np.array([30.0]))]


def _ends(log_likelihood: Callable[[Array], Array], logits: Array, heights: Array, level: float) -> Array:
    """Return the logits just outside the first and last places at which the log-likelihood reaches `level`."""
    inside = np.flatnonzero(heights >= level)[[0, -1]]
    inner, outer = logits[inside], logits[np.clip(inside + np.array([-1, 1]), 0, len(logits) - 1)]
    while np.any(abs(inner - outer) > 1e-3 * (inner[1] - inner[0]) + 1e-12):
        grid = np.linspace(outer, inner, 33)
        first = np.maximum((log_likelihood(grid.ravel()).reshape(grid.shape)[:-1] < level).cumprod(0).sum(0), 1)
        inner, outer = grid[first, [0, 1]], grid[first - 1, [0, 1]]
    return outer
