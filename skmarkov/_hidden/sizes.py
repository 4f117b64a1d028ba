"""The choice of the number of symbols, by log Z."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from skmarkov._hidden.job import Job
from skmarkov._hidden.methods import infer
from skmarkov.inference.evidence import Evidence
from skmarkov.parameters import ParameterSpace

MAX_CHOSEN = 60
_WORTH = 2.0  # nats that a symbol must add to log Z: one that holds no rows takes hardly any away
_PATIENCE = 2  # sizes in a row that do no better
_TRIAL_ESS = 200


def choose_size(job_for: Callable[[int], Job], least: int, method: str) -> tuple[int, dict[int, float]]:
    """Try `least` symbols and ever more, until more have stopped helping; return the best number, and each log Z."""
    evidence: dict[int, Evidence] = {}
    for size in range(least, max(MAX_CHOSEN, least) + 1):
        job = job_for(size)
        fit = infer(job._replace(min_ess=min(job.min_ess, _TRIAL_ESS)), method)
        evidence[size] = fit.evidence
        patience = 1 if fit.trouble else _PATIENCE  # a size too large to be fitted is no reason to try a larger
        if size >= _best_size(evidence) + patience or job.report("number of symbols"):
            break
    return _best_size(evidence), {size: float(estimate.value) for size, estimate in evidence.items()}


def _best_size(evidence: dict[int, Evidence]) -> int:
    """Return the size that no larger one beats by the worth of its symbols and twice the error of its log Z."""
    best = min(evidence)
    for size, (value, error) in evidence.items():
        if value - 2 * error > evidence[best].value + _WORTH * (size - best):
            best = size
    return best


def charge(space: ParameterSpace, size: int) -> None:
    """Add to the price of the prior that of a union bound over all sizes, as the 1 / (K (K + 1)) sum to 1."""
    name = next(iter(space))
    space.parameters[name] = copy(space[name])
    space[name].price += float(np.log(size * (size + 1)))


def check_open(forbidden: Any, potential: Any) -> None:
    """Refuse settings that are written for one number of symbols."""
    if potential is not None or (forbidden is not None and len(forbidden)):
        raise ValueError(
            "n_components='auto' cannot be combined with `forbidden` or `potential`, which are written for one number "
            "of symbols. Fit each candidate, and compare their log_partition_."
        )
