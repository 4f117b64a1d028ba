"""The certificates on the Rényi divergence from the true chain: by PAC-Bayes, and by a confidence set."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skmarkov._typing import Array
from skmarkov.bounds.certificate import Certificate
from skmarkov.bounds.record import Record
from skmarkov.inference.posteriors import Averages, SampledPosterior, TemperedPosterior
from skmarkov.models.base import ScalarRisk
from skmarkov.models.suprema import STANDARD_ERRORS, upper_mean

_NEGLIGIBLE = 25.0
_N_PIECES = 64
_FIRST_CALL_SHARE = 0.9  # of the chance of failure, for a posterior that is drawn anew at each call
_DOUBTED = "The data hint at a fault in the model, so this is the direct bound, which bears small faults."
_QUANTITIES = {
    "path": "the posterior mean of the Rényi divergence of order {:.4g} from the true chain",
    "forecast": "the posterior mean of the Rényi divergence of order {:.4g} from the true one-step forecasts",
}


class Total(NamedTuple):
    """A bound in nats over all the steps, with its terms and what else there is to say of it."""

    nats: float
    terms: dict[str, float]
    notes: tuple[str, ...] = ()


class Claim(NamedTuple):
    """The `kind` of risk to bound, the `order` of its divergence, and the `surprise` log(1/ε) of a failure."""

    kind: str
    order: float
    surprise: float

    def halved(self) -> "Claim":
        """Return the claim for one of two methods, of which the better is to be quoted."""
        return self._replace(surprise=self.surprise + math.log(2))


def renyi_certificate(
    record: Record, posterior: TemperedPosterior, averages: Averages, order: float, confidence: float, kind: str
) -> Certificate:
    """Bound the posterior mean of the Rényi divergence from the true chain, for each step.

    The method follows from the settings alone. Where they leave it open whether a confidence set will be of use,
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
        Whether the bound must cover the laws of whole paths as well as the one-step forecasts.

    Returns
    -------
    Certificate
    """
    n_steps = record.certified.n_steps
    risk = None if record.references else record.model.scalar_risk()
    quantity = _QUANTITIES[kind].format(order)
    assumptions = record.assumptions() + (risk.assumptions if risk else ())
    if record.has_gaps:
        assumptions += ("whether a value is missing depends only on the observed past",)
    if not n_steps:
        why = ("No row has a whole context before it.",)
        return Certificate(math.inf, confidence, quantity, assumptions, 0, notes=why, forecast_error=1.0)
    claim = Claim(kind, order, -math.log1p(-confidence))
    if risk is not None:
        total = _with_one_unknown(record, posterior, averages, risk, claim)
    elif kind == "forecast" and not record.references and (own := record.model.forecast_risk()):
        total = _with_centred_set(record, posterior, averages, own, claim)
    elif kind == "forecast" and not record.references and record.model.has_states:
        total = pac_bayes(record, posterior, averages, claim.halved())  # other data may have given it a centred set
    else:
        total = pac_bayes(record, posterior, averages, claim)
    bound = total.nats / n_steps
    error = min(math.sqrt(bound / (2 * order)), 1.0)
    notes = (f"So its one-step forecasts are off by at most {error:.3g} in total variation, on average.",) * (error < 1)
    return Certificate(bound, confidence, quantity, assumptions, n_steps, total.terms, notes + total.notes, error)


def _with_one_unknown(
    record: Record, posterior: TemperedPosterior, averages: Averages, risk: ScalarRisk, claim: Claim
) -> Total:
    is_split = risk.rival > -np.inf
    claim = claim.halved() if is_split else claim
    direct = pac_bayes(record, posterior, averages, claim)
    by_set, is_contradicted = confidence_set(record, posterior, risk, claim)
    if is_contradicted:  # the PAC-Bayes bound does not need the truth to lie in the interval
        return max(direct, by_set, key=lambda total: total.nats)
    if record.is_doubted and (is_split or direct.nats > by_set.nats):
        return direct._replace(notes=(*direct.notes, _DOUBTED))
    return by_set if not is_split or by_set.nats < direct.nats else direct


def _with_centred_set(
    record: Record, posterior: TemperedPosterior, averages: Averages, own: Callable[..., float], claim: Claim
) -> Total:
    """Return the lesser of the PAC-Bayes bound and the model's `own` bound on the one-step risk."""
    claim, order = claim.halved(), claim.order
    direct = pac_bayes(record, posterior, averages, claim)
    if direct.nats == np.inf:
        return direct
    if record.is_doubted:
        return direct._replace(notes=(*direct.notes, _DOUBTED))
    # No risk is negative, so the event behind the PAC-Bayes bound also puts a floor under the true log-likelihood.
    floor = record.supremum() - (1 - order) / order * direct.nats
    worst = own(posterior, record.certified, order, claim.surprise + record.order_price, floor)
    terms = {"worst case": worst}
    if unseen := direct.terms.get("unseen labels"):
        terms["unseen labels"] = unseen / (1 - order)
    if not sum(terms.values()) < direct.nats:
        return direct
    return Total(sum(terms.values()), terms, ("It is the worst case over a confidence set for the true chain.",))


def pac_bayes(record: Record, posterior: TemperedPosterior, averages: Averages, claim: Claim) -> Total:
    """Return the PAC-Bayes bound, with the true log-likelihood replaced by its supremum."""
    order = claim.order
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
        "confidence": claim.surprise,
    }
    if isinstance(posterior, SampledPosterior) and posterior.ess < np.inf:
        terms["new draws"] = _call_price(record.n_calls)
    if unseen:
        terms["unseen labels"] = unseen
    if error := averages.error(order):
        terms["integration"] = STANDARD_ERRORS * error
    if not sum(terms.values()) > 0:
        return Total(math.inf, terms, ("The fitted model explains the data far better than the assumed one can.",))
    is_exact = all(model.has_exact_supremum for model in record.references or (record.model,))
    notes = (
        () if is_exact else ("The greatest likelihood came from an optimiser; if it fell short, so does the bound.",)
    )
    return Total(sum(terms.values()) / (1 - order), terms, notes)


def _call_price(n_calls: int) -> float:
    """Return minus the log of this call's share of the chance of failure. The shares of all calls sum to 1."""
    share = _FIRST_CALL_SHARE if n_calls == 1 else (1 - _FIRST_CALL_SHARE) / (n_calls * (n_calls - 1))
    return -math.log(share)


def confidence_set(record: Record, posterior: TemperedPosterior, risk: ScalarRisk, claim: Claim) -> tuple[Total, bool]:
    """Return the greatest risk over a confidence set for the one unknown, and whether the data contradict its range."""
    space, surprise = record.model.space_, claim.surprise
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
        paths, forecasts = risk.totals(fitted, np.linspace(low, high, _N_PIECES + 1), claim.order)
    nats = float(upper_mean(np.c_[paths, forecasts] if claim.kind == "path" else forecasts, weights).max())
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
