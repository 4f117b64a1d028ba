"""The bound on the expected one-step loss, which holds however the data arose."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from skmarkov._compiled import compiled
from skmarkov._typing import Array
from skmarkov.bounds.certificate import Certificate
from skmarkov.parameters import integer_price

_N_RATES = 120


def loss_certificate(
    losses: Iterable[Array],
    weights: Array,
    divergence: float,
    price: float,
    confidence: float,
    *,
    unit_range: bool = False,
    found_labels: Sequence[int] = (),
    assumptions: tuple[str, ...] = (),
) -> Certificate:
    """Bound the mean expected one-step loss of some posterior draws, by Fan's inequality.

    Parameters
    ----------
    losses : iterable of ndarray of shape (n_steps, n_draws)
        The one-step losses in time order, block by block. A row of NaN is left out.
    weights : ndarray of shape (n_draws,)
        The weights of the draws, with sum 1.
    divergence : float
        The weighted mean, over these draws, of the log ratio of the posterior to the prior.
    price : float
        Nats for what the prior took from the data.
    confidence : float
    unit_range : bool, default=False
        Whether the loss is known to lie in [0, 1], so that no cap has to be chosen and paid for.
    found_labels : sequence of int, default=()
        For each column whose labels were found in the data, their number. The prior must treat them all alike.
    assumptions : tuple of str, default=()
        What else was taken from the data, unpaid.

    Returns
    -------
    Certificate
    """
    tally, n_steps = np.zeros((5, len(weights))), 0
    for block in losses:
        n_steps = _accumulate(np.ascontiguousarray(block), tally, n_steps)
    first, total, scatter, lowest, highest = tally
    quantity = "the expected one-step loss along the observed path"
    if not n_steps or not np.isfinite(scatter + total).all():
        reason = "A step has infinite loss." if n_steps else "No step could be scored."
        return Certificate(math.inf, confidence, quantity, assumptions, n_steps, notes=(reason,))

    divergence = max(divergence, 0.0)  # an estimate can fall below 0; raising it only loosens the bound
    price += integer_price(found_labels)
    observed = float(weights @ total / n_steps)
    n_firsts = sum(found_labels)
    for cap, width, cap_price in [(1.0, 1.0, 0.0)] if unit_range else _covers(lowest.min(), highest.max()):
        variation = weights @ (scatter + (first - cap + width / 2) ** 2) / width**2 + n_firsts
        cost = divergence + price + cap_price - math.log1p(-confidence)
        slack = width * (n_firsts + _deviation(float(variation), cost)) / n_steps
        if unit_range or observed + slack < cap:
            break
    else:  # the cap bounds a capped loss whatever the data, and so says nothing
        reason = f"{n_steps:,} steps are too few: it takes more steps than the {cost:.0f} nats that it must pay."
        terms = {"observed loss": observed, "KL": divergence, "price": price}
        return Certificate(math.inf, confidence, quantity, assumptions, n_steps, terms, (reason,))
    terms = {"observed loss": observed, "slack": slack, "KL": divergence, "price": price, "cap": cap}
    notes = []
    if not unit_range:
        terms["choice of cap"] = cap_price
        notes.append(f"A loss above {cap:.4g} counts as {cap:.4g}.")
    if len(weights) > 1:
        notes.append(f"It averages over the {len(weights):,} posterior draws that it was computed from.")
    return Certificate(min(observed + slack, cap), confidence, quantity, assumptions, n_steps, terms, tuple(notes))


def _deviation(variation: float, cost: float) -> float:
    """Return Fan's bound on a sum of deviations with these squares, at the best rate of a list that is paid for."""
    halvings = np.arange(1, _N_RATES + 1)
    rates = 2 ** (-halvings / 2)
    curvatures = -np.log1p(-rates) - rates
    return float(np.min((curvatures * variation + cost + np.log(halvings * (halvings + 1))) / rates))


def _covers(lowest: float, highest: float) -> Iterator[tuple[float, float, float]]:
    """Yield the cap, width and price of intervals on our grid that hold the losses, narrowest and lowest first."""
    rounding = 1e-12 * max(abs(highest), 1.0)  # losses that differ by less are constant, and suggest no width
    narrowest = math.ceil(2 * math.log2(highest - lowest if highest - lowest > rounding else max(rounding, 1.0)))
    for k in range(narrowest, narrowest + 8):
        width = 2 ** (k / 2)
        for quarters in range(math.ceil(4 * highest / width), math.floor(4 * lowest / width) + 5):
            yield quarters * width / 4, width, integer_price([k, quarters])


@compiled
def _accumulate(losses: Array, tally: Array, n_steps: int) -> int:
    """Update each draw's first loss, total, squared deviations from the running mean, least and greatest loss."""
    for t in range(len(losses)):
        if np.isnan(losses[t, 0]):
            continue
        for m in range(losses.shape[1] if n_steps == 0 else 0):
            tally[0, m] = tally[3, m] = tally[4, m] = losses[t, m]
        share = 1 / max(n_steps, 1)
        for m in range(losses.shape[1]):
            loss = losses[t, m]
            tally[2, m] += (loss - tally[1, m] * share) ** 2 if n_steps else 0.0
            tally[1, m] += loss
            tally[3, m] = min(tally[3, m], loss)
            tally[4, m] = max(tally[4, m], loss)
        n_steps += 1
    return n_steps
