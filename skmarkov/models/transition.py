"""The transition matrix as a parameter: what the user gave of it, and its coordinates."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from skmarkov._sequences.labelled import is_labelled, key, labels_of
from skmarkov._typing import Array
from skmarkov.models.absorbing import find_absorbing
from skmarkov.models.backoff import Backoff
from skmarkov.models.base import ChainOptions
from skmarkov.models.bridges import Bridges
from skmarkov.models.completion import informative_counts
from skmarkov.models.contexts import TOO_MANY, Contexts
from skmarkov.models.graph import check_entries
from skmarkov.models.learned import BIT, learn_prior, subset_price
from skmarkov.models.words import Counts
from skmarkov.parameters import ParameterSpace, Simplex

_DIMS = "context", "next"
_LEAST_FOR_NORMALS = 0.5  # below this concentration, a log ratio has a tail that no normal law or proposal follows


def named_states(settings: ChainOptions, seen: Array) -> list[Any]:
    """Return the states that a labelled `prior` or `fixed` matrix names, though they are not among those `seen`."""
    axes = [labels_of(value)[-1] for value in settings.given("transition") if value is not None and is_labelled(value)]
    named = {key(label): label for axis in axes for label in axis or ()}
    known = set(map(key, seen.tolist())) if named else set()
    # A table that lacks a state seen names other things, which matching it will report.
    return [label for text, label in named.items() if text not in known] if known <= set(named) else []


def gives_each_row(settings: ChainOptions) -> bool:
    """Tell whether the user's `prior` or `fixed` needs a row for every context."""
    prior, fixed = settings.given("transition")
    if fixed is not None or prior is None:
        return fixed is not None
    return (len(labels_of(prior)) if is_labelled(prior) else np.ndim(prior)) > 1


def with_given(rows: Contexts, settings: ChainOptions) -> Contexts:
    """Check the user's prior and known entries, and put them into `rows`."""
    if not settings.prior and not settings.fixed:
        return rows
    if gives_each_row(settings):
        check_entries(len(rows), len(rows.labels), TOO_MANY)
        default = Simplex(rows.allowed(rows.keys, rows.order), dims=_DIMS)
    else:
        default = Simplex(np.ones(len(rows.labels), bool), dims=_DIMS[1:])
    given: Any = ParameterSpace({"transition": default}, settings.prior, settings.fixed, rows.coords)["transition"]
    if given.concentration.ndim == 1:
        return replace(rows, prior=Backoff.alike(given.concentration, rows.order))
    prior = rows.prior.with_rows(rows.keys, np.where(np.isnan(given.fixed), given.concentration, 1.0))
    if settings.given("transition")[1] is None:
        return replace(rows, prior=prior)
    return replace(rows, prior=prior, fixed=given.fixed)


def with_default(
    rows: Contexts, settings: ChainOptions, statistics: Counts, bridges: Bridges | None
) -> tuple[Contexts, float, float]:
    """Learn the prior and the absorbing states, unless the user gave a prior. Add the price and score of `Learned`."""
    if settings.given("transition")[0] is not None or (rows.is_constrained and not rows.n_free()):
        return rows, 0.0, -np.inf
    n_labels = len(rows.labels)
    if rows.order and not settings.stationary:  # no sequence could start outside a state that absorbs
        rows = replace(rows, absorbing=rows.may_absorb(find_absorbing(statistics)))
    steps = statistics.steps
    if bridges is not None:
        vague = replace(rows, prior=Backoff.alike(np.full(n_labels, 1 / n_labels), rows.order))
        steps = informative_counts(steps, bridges, vague, 1.0)
    is_sampled = settings.family == "exact" and (settings.stationary or bridges is not None)
    is_normal = settings.family in ("gaussian", "meanfield")
    prior, price, score, _ = learn_prior(steps, rows, _LEAST_FOR_NORMALS if is_sampled or is_normal else 0.0)
    if price or len(rows.absorbing):  # half of the list's weight goes to the flat prior with no such state
        price += BIT + subset_price(len(rows.absorbing), n_labels)
    return replace(rows, prior=prior), price + BIT, score


class Transition(Simplex):
    """The rows of a categorical chain. Its tables are built on first use, which a conjugate fit never makes.

    Parameters
    ----------
    rows : Contexts
    statistics : Counts
        By which the coordinates are chosen.
    price : float
    """

    def __init__(self, rows: Contexts, statistics: Counts, price: float) -> None:
        self.rows = rows
        self.statistics = statistics
        self.shape = len(rows), len(rows.labels)
        self.dims = _DIMS
        self.price = price

    @property
    def size(self) -> int:
        return self._size

    @cached_property
    def _size(self) -> int:
        return self.rows.n_free()

    @cached_property
    def concentration(self) -> Array:  # type: ignore[override]
        return self.rows.own_table(self.rows.prior)[0]

    @cached_property
    def fixed(self) -> Array:  # type: ignore[override]
        check_entries(len(self.rows), len(self.rows.labels), TOO_MANY)
        return self.rows.known(self.rows.keys, self.rows.order)

    @cached_property
    def free(self) -> Array:  # type: ignore[override]
        return np.isnan(self.fixed)

    @cached_property
    def reference(self) -> Array:  # type: ignore[override]
        """Ratios to the commonest outcome are the least correlated, and keep a mean-field fit free of labels' names."""
        counts = self.rows.spread(self.statistics)
        return np.where(self.free, counts + counts.sum(0) / (counts.sum() + 1), -1).argmax(1)

    @cached_property
    def charted(self) -> Array:  # type: ignore[override]
        return self.free & (np.arange(self.shape[1]) != self.reference[:, None])
