"""What a certificate says once its assumption has been tested."""

import math
from dataclasses import replace

from skmarkov.bounds.certificate import Certificate
from skmarkov.bounds.guard.evidence import Evidence, Fault

STILL_HOLDS = "`loss_bound(X)` assumes no model, and still holds."
_HIDDEN = "hidden regimes with GibbsPosteriorSFT"
_ORDER = "a higher `order`"
_TRANSFORM = "a transform of the values"
_KERNEL = "a Kernel of your own"
_REMEDIES = {
    "memory": (_ORDER, "a higher `reference`"),
    "stay": (_ORDER, _HIDDEN),
    "state": ("model='categorical'",),
    "starts": ("initial='given'",),
    "covariates": ("splines or interactions among the covariates",),
    "timing": (_HIDDEN, "the time in the state as a covariate"),
    "age": ("the time since the start as a covariate",),
    "frailty": ("more `n_clusters`", "more covariates"),
    "copies": ("leaving out `sequence_weight`",),
    "period": ("a model for each phase",),
    "drift": ("a shorter stretch", _HIDDEN),
    "regimes": (_HIDDEN,),
    "dependence": ("taking out what the sequences share",),
    "fixed": ("a model with more free parameters",),
    "nonlinear": (_TRANSFORM, _KERNEL),
    "variance": (_TRANSFORM, _HIDDEN),
    "shape": (_TRANSFORM, _KERNEL),
    "whole": ("a Kernel for counts", "model='categorical'", "GibbsPosteriorSFT('poisson')"),
}
_NOTABLE = 0.25  # a second fault is named if it has this share of the first one's log e-value


def untested(certificate: Certificate) -> Certificate:
    """Say that there was no order of rows to test the model on."""
    note = "The model was not tested, for want of all the rows in their order."
    return replace(certificate, notes=(*certificate.notes, note))


def standing(certificate: Certificate, n_read: int) -> Certificate:
    """Say that the test found nothing."""
    if certificate.bound == math.inf:
        return certificate
    steps = "the same steps" if n_read == certificate.n_steps else f"{n_read:,} of the steps"
    return replace(certificate, notes=(*certificate.notes, f"A test on {steps} did not refute the model."))


def refuted(certificate: Certificate, evidence: Evidence, lower_bound: float | None, surprise: float) -> Certificate:
    """Withdraw the bound, and say what the model misses, what to try, and what still holds."""
    faults = _notable(evidence, surprise)
    odds = f", by odds of 10^{evidence.log_e / math.log(10):.0f} to 1" if evidence.log_e < math.inf else ""
    remedies = dict.fromkeys(remedy for fault in faults for remedy in _REMEDIES[fault.kind])
    notes = [
        f"The data refute the model{odds}. It misses {', and '.join(fault.what for fault in faults)}.",
        f"Try {', or '.join(remedies)}.",
    ]
    if lower_bound:
        notes.append(
            f"Whatever the truth, with {100 * certificate.confidence:.6g}% confidence the forecasts are at least "
            f"{lower_bound:.3g} nats a step from it."
        )
    if faults[-1].kind != "copies":
        notes.append(STILL_HOLDS)
    return replace(withdrawn(certificate, *notes), refuted=True, lower_bound=lower_bound, void_bound=certificate.bound)


def withdrawn(certificate: Certificate, *reasons: str) -> Certificate:
    """Make the bound infinite."""
    return replace(certificate, bound=math.inf, terms={}, notes=reasons, forecast_error=1.0)


def _notable(evidence: Evidence, surprise: float) -> list[Fault]:
    """Return the greatest fault, and the next if it would refute the model alone."""
    first, *others = evidence.faults
    if first.kind == "fixed":  # an error in every step shows in every group too
        return [first]
    return [first, *(fault for fault in others[:1] if fault.log_e > max(surprise, _NOTABLE * first.log_e))]
