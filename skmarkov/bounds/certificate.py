"""A bound together with what it means."""

import math
import textwrap
from dataclasses import dataclass, field
from html import escape


@dataclass(frozen=True, repr=False)
class Certificate:
    """An upper bound on a risk, which prints as a sentence. ``float(certificate)`` is the bound.

    Attributes
    ----------
    bound : float
        In nats a step; infinite where its assumptions fail.
    confidence : float
        The probability, over data sets, that the bound is true.
    quantity : str
        What is bounded.
    assumptions : tuple of str
        What must be so for the bound to hold, each a clause that follows "It assumes that".
    n_steps : int
        The steps that the bound averages over.
    terms : dict of str to float
        The numbers from which the bound was made.
    notes : tuple of str
        Further sentences, such as why the bound is infinite.
    forecast_error : float or None
        A bound on the mean total-variation error of the one-step forecasts, where there is one.
    refuted : bool
        Whether the data refute the model that a Rényi certificate assumes; the bound is then infinite. If the model
        holds the truth, this has a chance of at most ``1 - confidence``. See :doc:`/assumption`.
    lower_bound : float or None
        If a chain on labels is refuted, a bound from below on its one-step risk, in nats a step, that assumes no model.
    void_bound : float or None
        If the model is refuted, what the bound would have been. It promises nothing.
    """

    bound: float
    confidence: float
    quantity: str
    assumptions: tuple[str, ...]
    n_steps: int
    terms: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    forecast_error: float | None = None
    refuted: bool = False
    lower_bound: float | None = None
    void_bound: float | None = None

    def __float__(self) -> float:
        return float(self.bound)

    def _sentences(self) -> list[str]:
        claim = (
            f"With {100 * self.confidence:.6g}% confidence, {self.quantity} is at most {self.bound:.4g} nats a step, "
            f"over {self.n_steps:,} steps."
            if math.isfinite(self.bound)
            else f"No finite bound holds for {self.quantity}."
        )
        assumed = "; and that ".join(self.assumptions)
        verb = "would assume" if self.refuted else "assumes"
        premise = f"It {verb} that {assumed}." if assumed else "It assumes nothing about how the data arose."
        terms = ", ".join(f"{name} {value:.4g}" for name, value in self.terms.items())
        return [claim, premise, *self.notes, *([f"Terms: {terms}."] if terms else [])]

    def __repr__(self) -> str:
        return textwrap.fill(" ".join(self._sentences()), width=88, break_on_hyphens=False, break_long_words=False)

    def _repr_html_(self) -> str:
        claim, *rest = map(escape, self._sentences())
        return f'<p class="tex2jax_ignore mathjax_ignore"><strong>{claim}</strong> {" ".join(rest)}</p>'
