"""Normal scores of the one-step forecasts."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import ndtri_exp

from skmarkov._core.model import summing
from skmarkov._draws import log_sum_exp
from skmarkov._joined import JoinedChain
from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Seed
from skmarkov.forecast import Split
from skmarkov.gibbs import GibbsPosteriorSFT
from skmarkov.inspection._access import HiddenView, check_estimator, generator, hidden_view, observed_view
from skmarkov.inspection._kinds import by_column, check_law
from skmarkov.models.runs import Runs, blocks
from skmarkov.tempered import TemperedVBMarkov

_FORECASTS_MIXED = 128  # for each row of an observed chain, roughly; it sets the size of a block


def residuals(estimator: GibbsPosteriorSFT | TemperedVBMarkov, X: Any, random_state: Seed = None) -> Any:
    """Return the normal score of each value under its forecast from the earlier rows.

    If the model is right, the scores are independent and standard normal, whatever the kind of data. A label or a
    count gets a random score within the range that its probability covers. Of several columns, each is also
    forecast from those before it in its row. Read more in :doc:`/checking`.

    Parameters
    ----------
    estimator : fitted GibbsPosteriorSFT or TemperedVBMarkov
        Its loss or model must be a law of the data.
    X : array-like of shape (n_steps, n_columns), or a list of them
        The training data or new data.
    random_state : int, Generator or RandomState, optional
        For labels and counts. By default, the estimator's.

    Returns
    -------
    ndarray of shape (n_steps,), or (n_steps, n_columns) for several columns; or a list of them
        NaN where a value is missing, or lacks the earlier rows that the model conditions on. Infinite where it is
        impossible.

    Examples
    --------
    >>> from skmarkov import TemperedVBMarkov
    >>> X = [[0.0], [1.0], [-1.5]]
    >>> known = TemperedVBMarkov(fixed={"coef": 0.5, "intercept": 0, "scale": 1}).fit(X)
    >>> residuals(known, X)
    array([nan,  1., -2.])
    """
    table, scores = normal_scores(estimator, X, random_state)
    return table.restore(scores[:, 0] if table.n_columns == 1 else scores)


def normal_scores(estimator: Any, X: Any, random_state: Seed) -> tuple[Sequences, Array]:
    """Return `X` as a table, and the residuals (n_rows, n_columns) of its rows."""
    check_estimator(estimator)
    if estimator.exact is not None:
        raise ValueError(
            "With `exact` states, the time of a row depends on its state, so no row has a forecast to be ranked in. "
            "Check a fit with `exact` unset, to the visits whose times were planned."
        )
    # A stream of its own: X may have been simulated from this very seed.
    rng = np.random.default_rng(generator(estimator, random_state).integers(2**63))
    if isinstance(estimator, GibbsPosteriorSFT):
        view = hidden_view(estimator, X)
        check_law(estimator, "residuals")
        return view.table, _of_hidden(view, rng)
    table, runs = observed_view(estimator, X)
    of_chain = _of_joined if isinstance(estimator.model_, JoinedChain) else _of_observed
    return table, of_chain(estimator, table, runs, rng)


def _of_observed(estimator: TemperedVBMarkov, table: Sequences, runs: Runs, rng: np.random.Generator) -> Array:
    model = estimator.model_
    split = model.splitter(estimator.posterior_)
    scores = np.full((table.n_rows, table.n_columns), np.nan)
    for rows in blocks(model.judged_rows(runs), _FORECASTS_MIXED):
        windows = runs.windows(rows, model.settings_.order + 1)
        scores[rows] = _mixed_scores(split(windows), 0.0, rng)
    return scores


def _of_joined(estimator: TemperedVBMarkov, table: Sequences, runs: Any, rng: np.random.Generator) -> Array:
    model = estimator.model_
    rows = model.judged_rows(runs)
    scores = np.full((table.n_rows, table.n_columns), np.nan)
    scores[rows] = _of_hidden(HiddenView(table, runs.data, model.averaged(estimator.posterior_)), rng)[rows]
    return scores


def _of_hidden(view: HiddenView, rng: np.random.Generator) -> Array:
    table, data, (model, draws, weights) = view
    columns = list(by_column(model.loss, table.n_columns))
    split = model.loss.splitter(draws)
    by_window = summing(model.window, len(model.dynamics.windows))
    values = data.usable[:, 0]
    scores = np.empty((len(values), len(columns)))
    for block in model.recursion(draws, data).forward():
        with np.errstate(divide="ignore"):
            log_weights = np.log(by_window(np.exp(block.log_predicted[:-1])) * weights)
        is_missing = np.isnan(values[block.rows, columns])
        splits = map(_skipping, split(data.usable[block.rows]), is_missing.T)
        scores[block.rows, columns] = _mixed_scores(splits, log_weights, rng)
    return scores


def _skipping(split: Split, is_missing: Array) -> Split:
    """Return a split (T, W, m) in which a missing value has no score, and favours no forecast."""
    is_missing = is_missing[:, None, None]
    return split._replace(below=np.where(is_missing, np.nan, split.below), at=np.where(is_missing, 0.0, split.at))


def _mixed_scores(splits: Iterable[Split], log_weights: Any, rng: np.random.Generator) -> Array:
    """Return the scores (n, D) under mixtures of forecasts, whose weights each column updates for the next."""
    scores = []
    for *logs, is_mass in splits:
        joint = [log_weights + part for part in logs]
        below, above, at = (log_sum_exp(part.reshape(len(part), -1), axis=1) for part in joint)
        score = _normal_score(below, above, np.where(is_mass, at, -np.inf), rng)
        scores.append(np.where(at == -np.inf, np.copysign(np.inf, score), score))
        log_weights = joint[-1]
    return np.transpose(scores)


def _normal_score(below: Array, above: Array, at: Array, rng: np.random.Generator) -> Array:
    """Cut the mass `at` a value at random, and invert the smaller tail, which rounding spares. All are logarithms."""
    share = rng.random(len(below))
    with np.errstate(invalid="ignore"):  # a missing value
        lower = np.logaddexp(below, at + np.log(share))
        upper = np.logaddexp(above, at + np.log1p(-share))
        return np.sign(upper - lower) * ndtri_exp(np.minimum(lower, upper) - np.logaddexp(lower, upper))
