"""Filtering one sequence whose rows come in batches."""

import numpy as np
from sklearn.utils import Bunch

from skmarkov._checks import check_numbers
from skmarkov._core.observations import Observations
from skmarkov._core.predictor import Predictor
from skmarkov._typing import Array


def filter_on(
    predictor: Predictor,
    state: Bunch | None,
    values: Array,
    times: Array | None,
    covariates: Array | None,
    elapsed: Array | None,
) -> tuple[Array, Bunch]:
    """Return the symbols' probabilities (n, K) for rows that go on from `state`, and the state after them."""
    n_rows = len(values)
    if state is not None and times is not None:  # missing rows bridge the time since the last batch
        gap = times[0] - state.time
        n_bridging = 1 if elapsed is not None else round(gap) - 1
        if not gap > 0 or n_bridging < 0:
            raise ValueError("The first row of X is no later than the last row that `state` has seen.")
        check_numbers(n_bridging * values.shape[1], "The rows are too long after those that `state` has seen.")
        values = np.vstack([np.full((n_bridging, values.shape[1]), np.nan), values])
        covariates = None if covariates is None else np.vstack([state.covariates.repeat(n_bridging, 0), covariates])
        elapsed = None if elapsed is None else np.append(gap, elapsed)
    past, entry = (None, None) if state is None else (state.past, state.entry)
    data = Observations.of(values, np.array([0, len(values)]), predictor.model.loss, past=past)
    proba, entry = predictor.filtered(data._replace(covariates=covariates, elapsed=elapsed), entry)
    return proba[-n_rows:], Bunch(
        entry=entry,
        past=data.past,
        time=None if times is None else times[-1],
        covariates=None if covariates is None else covariates[-1:].copy(),
    )
