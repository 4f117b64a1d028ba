"""What a fit remembers of its data: statistics for the posterior, and for the certificate."""

import math
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skmarkov._checks import check_seams
from skmarkov._sequences import Table
from skmarkov._typing import Array
from skmarkov.bounds.certificate import Certificate
from skmarkov.models.base import Belief, ChainModel, Likelihood
from skmarkov.models.runs import Cuts, Runs


@dataclass(frozen=True, eq=False)
class Record:
    """A model with its training statistics, and the models that the certificate assumes.

    Attributes
    ----------
    model : ChainModel
    references : tuple of ChainModel
        The certificate assumes that one of these holds the truth; if there are none, that `model` does.
    choice_price : float
        Nats for having chosen `model` by the data.
    with_starts : bool
        Whether the certificate covers the starts that a stationary model scores.
    certified : object
        The model's statistics on the steps that the certificate covers.
    n_seams : int
        How many impossible moves were taken for breaks between sequences.
    has_gaps : bool
    is_fractional : bool
        Whether some sequence had a weight that is no whole number.
    has_several : bool
        Whether there is more than one sequence.
    n_calls : int
        How many batches of rows were added.
    """

    model: ChainModel
    references: tuple[ChainModel, ...] = ()
    choice_price: float = 0.0
    with_starts: bool = True
    certified: Any = None
    n_seams: int = 0
    has_gaps: bool = False
    is_fractional: bool = False
    has_several: bool = False
    n_calls: int = 0

    @property
    def depth(self) -> int:
        """The longest context that any of the models needs."""
        return max(model.settings_.order for model in (self.model, *self.references))

    @property
    def price(self) -> float:
        """Nats that a bound must pay for all that was taken from the data."""
        return self.model.price() + self.choice_price

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood of the steps that the certificate covers."""
        return Likelihood(self.model, self.certified)

    def supremum(self) -> float:
        """Return a number that the true log-likelihood of those steps cannot exceed."""
        if not self.references:
            return self.model.supremum(self.certified)
        return max(model.supremum(model.statistics_) for model in self.references)

    def assumptions(self) -> tuple[str, ...]:
        """Return what the certificate rests on, as clauses."""
        settings, truth = self.model.settings_, " or ".join(each.describe() for each in self.references or [self.model])
        if settings.fixed and not self.references:
            truth += f", with {' and '.join(settings.fixed)} as fixed"
        starts = ["each sequence starts from the invariant law"] * (self.with_starts and settings.stationary)
        seams = [f"the {self.n_seams} impossible move(s) were breaks between sequences"] * (self.n_seams > 0)
        several = ["the sequences are independent of each other"] * self.has_several
        return f"the data come from {truth}", *starts, *self.model.unpaid(), *several, *seams

    def checked(self, certificate: Certificate, posterior: Belief, risk_order: float) -> Certificate:
        """Return the certificate, with an infinite bound if its assumptions are known to fail."""
        if self.is_fractional:
            why = "No proof covers weights that are not whole numbers."
            return replace(certificate, bound=math.inf, terms={}, notes=(why,), forecast_error=1.0)
        return certificate

    def extended(self, table: Table, cuts: Cuts) -> "Record":
        """Return the record of these rows too; this one is left as it is."""
        model, settings = copy(self.model), self.model.settings_
        runs = model.runs(table, cuts, training=True)
        if len(breaks := model.impossible(runs)):
            runs, cuts = _break(model, table, cuts, runs, breaks), replace(cuts, breaks=breaks)
        model.adapt(_add(model.statistics_, model.summarise(runs, settings.order, settings.stationary)))
        with_starts = self.with_starts and settings.stationary
        certified = model.certifiable(model.statistics_)
        if (self.depth, with_starts) != (settings.order, settings.stationary):
            certified = _add(self.certified, model.certifiable(model.summarise(runs, self.depth, with_starts)))
        references = tuple(map(copy, self.references))
        for other in references:
            steps = other.summarise(other.runs(table, cuts, training=True), self.depth, with_starts)
            other.statistics_ = _add(other.statistics_, steps)
        return replace(
            self,
            model=model,
            references=references,
            certified=certified,
            n_seams=self.n_seams + len(_uncounted(cuts, breaks)),
            has_gaps=self.has_gaps or _has_gaps(runs, cuts),
            is_fractional=self.is_fractional or (cuts.weights is not None and bool(np.any(cuts.weights % 1))),
            has_several=self.has_several or _adds_another(cuts, self.n_calls),
            n_calls=self.n_calls + 1,
        )


def _has_gaps(runs: Runs, cuts: Cuts) -> bool:
    starts, stops = runs.spans(0)
    return bool((stops - starts).sum() < (cuts.offsets[1:] - cuts.fresh).sum())


def _adds_another(cuts: Cuts, n_calls: int) -> bool:
    """Tell whether these rows make the sequences more than one."""
    is_repeated = cuts.weights is not None and cuts.weights.max() > 1
    begins_anew = n_calls > 0 and not np.any(cuts.carried)
    return bool(len(cuts.fresh) > 1 or is_repeated or begins_anew)


def _add(earlier: Any, later: Any) -> Any:
    return later if earlier is None else earlier + later


def _uncounted(cuts: Cuts, rows: Array) -> Array:
    return rows[rows >= cuts.fresh[np.searchsorted(cuts.offsets, rows, side="right") - 1]]


def _break(model: ChainModel, table: Table, cuts: Cuts, runs: Runs, breaks: Any) -> Runs:
    """Start a new sequence at each impossible move, as at the seam that cross-validation leaves, if they are rare."""
    new, n_steps = _uncounted(cuts, breaks), len(runs.steps(1))
    if len(new):
        sequence = int(np.searchsorted(cuts.offsets, new[0], side="right") - 1)
        labels = table.labels(0)
        before, after = labels[table.codes(0, labels)[new[0] - 1 : new[0] + 1]].tolist()
        found = (
            f"{len(new):,} of {n_steps:,} moves are impossible under {model!r} and its fixed values. The first is from "
            f"{before!r} to {after!r}, at row {new[0] - cuts.fresh[sequence]} of sequence {sequence}."
        )
        check_seams(len(new), n_steps, found, "Choose a model that allows them", stacklevel=6)
    return model.runs(table, replace(cuts, breaks=breaks), training=True)
