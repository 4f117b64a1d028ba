"""What a fit remembers of its data: statistics for the posterior, and for the certificate."""

import math
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skmarkov._checks import check_seams
from skmarkov._sequences import Sequences
from skmarkov._typing import Array
from skmarkov.bounds.certificate import Certificate
from skmarkov.bounds.guard import Batch, Evidence, Fault, Guard, open_guard, verdict
from skmarkov.bounds.guard.numbers import WHOLE, whole_columns
from skmarkov.models.base import Belief, ChainModel, Likelihood
from skmarkov.models.runs import Cuts, Runs

_COPIES = Fault("copies", "that a weight repeats measurements exactly, which no density does", np.inf)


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
    guard : Guard, optional
        The test of the assumed model, unless some rows came as counts or with weights.
    order_price : float
        The part of `choice_price` that is for the order, and so for which model was tested.
    has_whole_column : bool
        For a model with densities, whether every call had a column of whole numbers.
    has_exact_copies : bool
        Whether a weight repeated a sequence of measurements.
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
    guard: Guard | None = None
    order_price: float = 0.0
    has_whole_column: bool = False
    has_exact_copies: bool = False

    def __post_init__(self) -> None:
        if self.references and not all(isinstance(each, ChainModel) for each in (self.model, *self.references)):
            raise ValueError(
                "A loss, and a chain on labels with covariates, times or clusters, can neither have a `reference` nor "
                "be one: the two would score different rows. Leave it unset, or use `loss_bound`."
            )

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

    @property
    def is_doubted(self) -> bool:
        """Whether the data hint at a fault in the model. One too faint to refute it can still break a sharp bound."""
        return self.guard is not None and self.guard.has_doubts

    def supremum(self) -> float:
        """Return a number that the true log-likelihood of those steps cannot exceed."""
        return self._supremum

    @cached_property
    def _supremum(self) -> float:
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
        """Return the certificate with the outcome of testing its model; if that is refuted, the bound is infinite."""
        if self.is_fractional:
            return verdict.withdrawn(certificate, "No proof covers weights that are not whole numbers.")
        if reason := self.guard and self.guard.obstacle:
            return verdict.withdrawn(certificate, reason, verdict.STILL_HOLDS)
        surprise = self.order_price - math.log1p(-certificate.confidence)
        if outright := self._outright_faults():
            return verdict.refuted(certificate, Evidence.of(outright), None, surprise)
        if self.guard is None:
            return verdict.untested(certificate)
        certificate = replace(certificate, assumptions=certificate.assumptions + self.guard.assumptions())
        evidence = self.guard.evidence(self.supremum())
        if evidence.log_e < surprise:
            return verdict.standing(certificate, self.guard.progress.n_read)
        lower_bound = self.guard.lower_nats(self.model, posterior, surprise)
        if lower_bound is not None:  # D_a grows with a, and D_a (1 - a) / a falls
            lower_bound *= min(risk_order / (1 - risk_order), 1) / certificate.n_steps
        return verdict.refuted(certificate, evidence, lower_bound, surprise)

    def _outright_faults(self) -> list[Fault]:
        """Return what has probability 0 under a density, and can be seen without the order of the rows."""
        is_whole = self.has_whole_column and self.model.likelihood_kind == "density" and self.certified.n_steps
        return [WHOLE] * bool(is_whole) + [_COPIES] * self.has_exact_copies

    def extended(self, table: Sequences, cuts: Cuts, has_copies: bool = False) -> "Record":
        """Return a new record with these rows too. `has_copies` if a weight was above 1."""
        model = copy(self.model)
        settings = model.settings_
        runs = model.runs(table, cuts, training=True)
        if len(breaks := model.impossible(runs)):
            runs = _break(model, table, cuts, runs, breaks)
            cuts = replace(cuts, breaks=breaks)
        statistics = model.summarise(runs, settings.order, settings.stationary)
        model.adapt(_add(model.statistics_, statistics))
        with_starts = self.with_starts and settings.stationary
        certified = model.certifiable(model.statistics_)
        if (self.depth, with_starts) != (settings.order, settings.stationary):
            certified = _add(self.certified, model.certifiable(model.summarise(runs, self.depth, with_starts)))
        call = self.n_calls + 1
        references = [self._referred(other, table, cuts, with_starts) for other in self.references]
        return replace(
            self,
            model=model,
            references=tuple(batch.model for batch in references),
            certified=certified,
            n_seams=self.n_seams + len(_uncounted(cuts, breaks)),
            has_gaps=self.has_gaps or _has_gaps(runs, cuts),
            is_fractional=self.is_fractional or (cuts.weights is not None and bool(np.any(cuts.weights % 1))),
            has_several=self.has_several or _adds_another(cuts, self.n_calls),
            has_whole_column=_stays_whole(self, model, table, runs),
            has_exact_copies=self.has_exact_copies or (has_copies and _has_density(model, table)),
            n_calls=call,
            guard=self._guarded(references or [Batch(model, table, runs, model.certifiable(statistics), call)]),
        )

    def _referred(self, reference: ChainModel, table: Sequences, cuts: Cuts, with_starts: bool) -> Batch:
        """Add these rows to a copy of a reference."""
        reference = copy(reference)
        runs = reference.runs(table, cuts, training=True)
        statistics = reference.certifiable(reference.summarise(runs, self.depth, with_starts))
        reference.statistics_ = _add(reference.statistics_, statistics)
        return Batch(reference, table, runs, statistics, self.n_calls + 1)

    def _guarded(self, batches: list[Batch]) -> Guard | None:
        """Extend the test of the assumed model. It needs every row, in order, from the first call on."""
        (batch,) = batches
        if batch.runs.weights is not None or (self.guard is None and self.model.statistics_ is not None):
            return None
        return (self.guard or open_guard(batch)).extended(batch)


def _stays_whole(record: Record, model: ChainModel, table: Sequences, runs: Runs) -> bool:
    was_whole = record.has_whole_column or record.model.statistics_ is None
    return was_whole and model.likelihood_kind == "density" and bool(whole_columns(table, runs).any())


def _has_density(model: ChainModel, table: Sequences) -> bool:
    """Tell whether the likelihood has a density, of values or of exact times. A kernel's has one for fractions."""
    if model.likelihood_kind is None:
        return "real" in table.kinds
    return model.likelihood_kind != "mass" or getattr(model, "exact", None) is not None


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


def _break(model: ChainModel, table: Sequences, cuts: Cuts, runs: Runs, breaks: Any) -> Runs:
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
