"""The choice of the number of symbols, by log Z."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from skmarkov._hidden.job import Job
from skmarkov._hidden.methods import infer
from skmarkov.parameters import ParameterSpace

MAX_CHOSEN = 60
_WORTH = 2.0  # nats that a symbol must add to log Z: one that holds no rows takes hardly any away
_PATIENCE = 2  # sizes in a row that do no better
_TRIAL_ESS = 200


def evidence_by_size(job_for: Callable[[int], Job], least: int, method: str) -> dict[int, float]:
    """Return log Z for `least` symbols and ever more, until more have stopped helping."""
    evidence: dict[int, float] = {}
    for size in range(least, max(MAX_CHOSEN, least) + 1):
        job = job_for(size)
        evidence[size] = infer(job._replace(min_ess=min(job.min_ess, _TRIAL_ESS)), method).evidence.value
        if size >= best_size(evidence) + _PATIENCE or job.report("number of symbols"):
            break
    return evidence


def best_size(evidence: dict[int, float]) -> int:
    """Return the size of the greatest log Z, less what each symbol must be worth."""
    return max(evidence, key=lambda size: evidence[size] - _WORTH * size)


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
