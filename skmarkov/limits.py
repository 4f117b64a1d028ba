"""The objects that a Gibbs posterior tends to as the data or the inverse temperature grow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.stats import chi2
from sklearn.utils import Bunch

from skmarkov._checks import check_count, check_number
from skmarkov._draws import n_draws, take
from skmarkov._recursions import Recursion
from skmarkov._typing import Array, Draws
from skmarkov.gibbs import GibbsPosteriorSFT

__all__ = ["ground_state", "minimizers", "rate_terms", "word_law"]


def rate_terms(estimator: GibbsPosteriorSFT, params: Mapping[str, Any], X: Any) -> Bunch:
    """Split the rate function into ``beta * loss + divergence``.

    Parameters
    ----------
    estimator : fitted GibbsPosteriorSFT
    params : dict of str to array-like of shape (n_draws, ...)
    X : array-like of shape (n_steps, n_columns), or a list of them

    Returns
    -------
    Bunch of ndarrays of shape (n_draws,)
        ``loss`` is the mean loss of a step under the posterior of the hidden path, ``divergence`` is that
        posterior's divergence from the measure, per step, and ``rate`` is the rate function.
    """
    data, model, draws = estimator._observe(estimator._read(X)), estimator._model(), estimator._complete(params)
    loss, rate = np.zeros((2, n_draws(draws)))
    for batch in model.batches(len(loss), data):
        for block, smoothed in model.recursion(take(draws, batch), data).backward():
            losses = np.where(smoothed > 0, block.loss[:, model.window], 0)
            loss[batch] += np.einsum("tsm,tsm->m", smoothed, losses)
            rate[batch] -= block.total
    loss, rate = np.array([loss, rate]) / data.count_used()
    return Bunch(rate=rate, loss=loss, divergence=rate - model.beta * loss)


def ground_state(estimator: GibbsPosteriorSFT, params: Mapping[str, Any], X: Any) -> Bunch:
    """Find the allowed path of least mean loss, which the rate function over `beta` tends to as `beta` grows.

    Parameters
    ----------
    estimator : fitted GibbsPosteriorSFT
    params : dict of str to array-like of shape (n_draws, ...)
    X : array-like of shape (n_steps, n_columns), or a list of them

    Returns
    -------
    Bunch
        ``loss`` (n_draws,) is that least mean loss for each draw. ``draw`` is the index of the draw with the least,
        and ``path`` (n_steps,) holds its symbols.
    """
    table, model, draws = estimator._read(X), estimator._model(), estimator._complete(params)
    data, loss, best = estimator._observe(table), np.empty(n_draws(draws)), 0
    for m in range(len(loss)):
        draw = take(draws, [m])
        allowed = (np.sign(law) for law in model.dynamics.laws(draw))
        recursion = Recursion(
            model.dynamics.trellis, next(allowed), next(allowed), model.losses(draw, data.usable), data.restart, 1.0
        )
        states, log_weight = recursion.best_path()
        loss[m] = -log_weight
        if m == 0 or loss[m] < loss[best]:
            best, path = m, estimator.shift_.symbols[model.symbol[states]]
    return Bunch(loss=loss / data.count_used(), draw=best, path=table.restore(path))


def minimizers(
    estimator: GibbsPosteriorSFT, X: Any, candidates: Mapping[str, Any] | None = None, confidence: float = 0.95
) -> Draws:
    """Estimate the set on which the rate function is least, which may be several points or a continuum.

    On finite data the rate functions of two true minimisers differ by noise, so the posterior may hold only one of
    them. This keeps every candidate whose excess over the best is within that noise, measured on stretches of `X`.
    It is an asymptotic estimate, not a certificate.

    Parameters
    ----------
    estimator : fitted GibbsPosteriorSFT
    X : array-like of shape (n_steps, n_columns), or a list of them
    candidates : dict of str to array-like of shape (n_candidates, ...), optional
        For example a grid. By default the whole of a finite prior; else 1000 draws each of prior and posterior.
    confidence : float, default=0.95

    Returns
    -------
    dict of str to ndarray of shape (n_kept, ...)
        The candidates kept, best first.
    """
    check_number(confidence, "confidence", 0, 1)
    data, model = estimator._observe(estimator._read(X)), estimator._model()
    if candidates is not None:
        draws = estimator._complete(candidates)
    elif (atoms := model.space.atoms()) is not None:
        draws = model.space.constrain(atoms[0])
    else:
        near, far = estimator.posterior_.sample(1000, 0), model.space.sample(1000, 0)
        draws = {name: np.concatenate([near[name], far[name]]) for name in near}
    stretch = np.arange(len(data.rows)) * int(np.clip(np.sqrt(len(data.rows)), 2, 100)) // len(data.rows)
    totals = np.zeros((stretch[-1] + 1, n_draws(draws)))
    for batch in model.batches(n_draws(draws), data):
        for block in model.recursion(take(draws, batch), data).forward(keep=False):
            np.add.at(totals[:, batch], stretch[block.rows], block.evidence)
    ranked = np.argsort(-totals.sum(0), kind="stable")[: np.isfinite(totals.sum(0)).sum()]
    excess = totals[:, ranked[:1]] - totals[:, ranked]
    noise = np.sqrt(len(excess) * chi2.ppf(confidence, max(model.space.size, 1))) * excess.std(0)
    return take(draws, ranked[excess.sum(0) <= noise + 1e-9 * abs(totals[:, ranked[:1]].sum())])


def word_law(estimator: GibbsPosteriorSFT, X: Any, length: int = 1) -> Bunch:
    """Estimate the law of hidden words under the equilibrium joining: their smoothed law, averaged over time.

    Parameters
    ----------
    estimator : fitted GibbsPosteriorSFT
    X : array-like of shape (n_steps, n_columns), or a list of them
    length : int, default=1

    Returns
    -------
    Bunch
        ``words`` (n_words, length) holds the allowed words, and ``probability`` (n_words,) their law.
    """
    data, model = estimator._observe(estimator._read(X)), estimator._model(check_count(length, "length"))
    shift, states = model.dynamics.shift, model.dynamics.states
    law: Array = np.sum([laws.sum(0) for _, laws in estimator._predictor(model).smoothed_states(data)], axis=0)
    words = shift.words(length)
    probability = np.bincount(shift.index(states[:, -length:]), law / law.sum(), len(words))
    return Bunch(words=shift.symbols[words], probability=probability)
