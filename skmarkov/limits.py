"""The objects that a Gibbs posterior tends to as the data or the inverse temperature grow."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import chi2
from sklearn.base import clone
from sklearn.utils import Bunch

from skmarkov._checks import check_count, check_number, check_numbers
from skmarkov._core.model import JointModel
from skmarkov._core.observations import Observations
from skmarkov._core.predictor import Predictor
from skmarkov._draws import n_draws, take
from skmarkov._hidden.mode import posterior_mode
from skmarkov._recursions import Recursion
from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.gibbs import GibbsPosteriorSFT

__all__ = ["anneal", "ground_state", "joint_word_law", "map_estimate", "minimizers", "rate_terms", "word_law"]


class _View(NamedTuple):
    """Some data as a fit reads them, with its model, its predictor, and the check that completes parameters."""

    table: Sequences
    data: Observations
    model: JointModel
    predictor: Predictor
    complete: Callable[[Mapping[str, Any]], Draws]


def _view(estimator: GibbsPosteriorSFT, X: Any, length: int = 1) -> _View:
    """The one place that reads the estimator's private parts. The model's states hold at least `length` symbols."""
    if not isinstance(estimator, GibbsPosteriorSFT):
        raise TypeError(f"estimator must be a GibbsPosteriorSFT; got a {type(estimator).__name__}.")
    model = estimator._model(check_count(length, "length"))
    table = estimator._read(X)
    return _View(table, estimator._observe(table), model, estimator._predictor(model), estimator._complete)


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
        posterior's divergence from the measure, per step, and ``rate`` is the rate function. ``std_error`` is that
        of ``rate`` as an estimate of its limit, from its spread over 10 to 100 stretches of `X`. It is too small if a
        stretch is not much longer than the data's memory.
    """
    view = _view(estimator, X)
    model, data, draws = view.model, view.data, view.complete(params)
    loss = np.zeros(n_draws(draws))
    for batch in model.batches(len(loss), data):
        for block, smoothed in model.recursion(take(draws, batch), data).backward():
            losses = np.where(smoothed > 0, block.loss[:, model.window], 0)
            loss[batch] += np.einsum("tsm,tsm->m", smoothed, losses) / data.count_used()
    stretch = _stretches(len(data.rows), np.clip(np.cbrt(len(data.rows)), 10, 100))
    totals = _log_partitions(view, draws, stretch)
    counts = np.bincount(stretch, ~np.isnan(data.usable[:, 0]).all(axis=1))
    rate = -totals.sum(axis=0) / counts.sum()
    with np.errstate(invalid="ignore", divide="ignore"):  # an infinite rate, or a single row, has no standard error
        variance = np.sum((totals + np.outer(counts, rate)) ** 2, axis=0) * len(counts) / (len(counts) - 1)
        divergence = rate - model.beta * loss
    return Bunch(rate=rate, std_error=np.sqrt(variance) / counts.sum(), loss=loss, divergence=divergence)


def _stretches(n_rows: int, count: float) -> Array:
    """Number the rows by which of about `count` stretches they are in."""
    return np.arange(n_rows) * min(int(count), n_rows) // n_rows


def _log_partitions(view: _View, draws: Draws, stretch: Array) -> Array:
    """Return each stretch's share (n_stretches, m) of log Z."""
    totals = np.zeros((stretch[-1] + 1, n_draws(draws)))
    for batch in view.model.batches(n_draws(draws), view.data):
        for block in view.model.recursion(take(draws, batch), view.data).forward(keep=False):
            np.add.at(totals[:, batch], stretch[block.rows], block.evidence)
    return totals


def map_estimate(estimator: GibbsPosteriorSFT, X: Any) -> Draws:
    """Find the mode of the posterior: where Z times the prior's density, in the parameters' own units, is greatest.

    The search climbs from the best of the fit's draws, and stays within 6 posterior standard deviations of it. So a
    probability whose density rises all the way to 0 comes back very small. Where only some priors are discrete,
    those parameters take their most probable values.

    Parameters
    ----------
    estimator : fitted GibbsPosteriorSFT
    X : array-like of shape (n_steps, n_columns), or a list of them
        The training data.

    Returns
    -------
    dict of str to ndarray of shape (1, ...)
        One draw, as the other functions here take it.
    """
    view = _view(estimator, X)
    return posterior_mode(view.model.partition_function(view.data), estimator.posterior_)


def anneal(estimator: GibbsPosteriorSFT, X: Any, betas: Sequence[float] = (1, 4, 16, 64)) -> Bunch:
    """Follow the mode of the posterior as `beta` grows, towards the parameters of the ground state.

    Parameters
    ----------
    estimator : GibbsPosteriorSFT
        A clone of it is fitted at each of `betas`.
    X : array-like of shape (n_steps, n_columns), or a list of them
    betas : sequence of float, default=(1, 4, 16, 64)

    Returns
    -------
    Bunch
        ``params`` holds the :func:`map_estimate` at each of ``betas``, on the first axis. ``rate`` is the rate
        function there over beta, which falls to ``loss``, that of its :func:`ground_state`. ``estimators`` holds
        the fits.
    """
    if np.ndim(betas) != 1 or not len(betas):
        raise ValueError(f"betas must be a sequence of one or more inverse temperatures; got {betas!r}.")
    fits = [clone(estimator).set_params(beta=beta).fit(X) for beta in betas]
    modes = [map_estimate(fit, X) for fit in fits]
    pairs = list(zip(fits, modes, strict=True))
    return Bunch(
        betas=np.array(betas, dtype=float),
        params={name: np.concatenate([mode[name] for mode in modes]) for name in modes[0]},
        rate=np.concatenate([fit.rate_function(mode, X) / fit.beta for fit, mode in pairs]),
        loss=np.concatenate([ground_state(fit, mode, X).loss for fit, mode in pairs]),
        estimators=fits,
    )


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
    table, data, model, _, complete = _view(estimator, X)
    draws = complete(params)
    loss = np.empty(n_draws(draws))
    best = 0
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
    view = _view(estimator, X)
    model, n_rows = view.model, len(view.data.rows)
    if candidates is not None:
        draws = view.complete(candidates)
    elif (atoms := model.space.atoms()) is not None:
        draws = model.space.constrain(atoms[0])
    else:
        near, far = estimator.posterior_.sample(1000, 0), model.space.sample(1000, 0)
        draws = {name: np.concatenate([near[name], far[name]]) for name in near}
    totals = _log_partitions(view, draws, _stretches(n_rows, np.clip(np.sqrt(n_rows), 2, 100)))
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
    view = _view(estimator, X, length)
    words, law = _joint_law(view, length, np.zeros(len(view.data.rows), np.intp))
    return Bunch(words=words, probability=law[:, 0])


def joint_word_law(estimator: GibbsPosteriorSFT, X: Any, length: int = 1, bins: ArrayLike | None = None) -> Bunch:
    """Estimate the equilibrium joining: the joint law of the hidden word and the observed word at the same rows.

    Parameters
    ----------
    estimator : fitted GibbsPosteriorSFT
    X : array-like of shape (n_steps, n_columns), or a list of them
        Words that hold a missing value, or cross from one sequence to the next, are left out.
    length : int, default=1
    bins : array-like of shape (n_edges,), optional
        Rising edges that cut each column of numbers into the cells 0 to ``n_edges``, as :func:`numpy.digitize` does.
        Needed unless the numbers are whole.

    Returns
    -------
    Bunch
        ``words`` (n_words, length) holds the allowed hidden words, ``observed`` (n_observed, length, n_columns) the
        words that occur in `X`, and ``probability`` (n_words, n_observed) their joint law.
    """
    view = _view(estimator, X, length)
    cells, labels = zip(*(_cells(view.table, column, bins) for column in range(view.table.n_columns)), strict=True)
    padded = np.pad(np.stack(cells, axis=1), [(length - 1, 0), (0, 0)], constant_values=-1)
    windows = sliding_window_view(padded, length, axis=0).mT
    rows = np.arange(len(windows))
    age = rows - np.maximum.accumulate(rows * view.data.restart)
    is_whole = (age >= length - 1) & (windows >= 0).all(axis=(1, 2))
    if not is_whole.any():
        raise ValueError(f"X has no {length} rows in a row without a missing value. Lower `length`.")
    group = np.full(len(rows), -1)
    seen, group[is_whole] = np.unique(windows[is_whole], axis=0, return_inverse=True)
    words, law = _joint_law(view, length, group)
    columns = [names[seen[..., column]] for column, names in enumerate(labels)]
    is_uniform = len({column.dtype.kind for column in columns}) == 1
    return Bunch(
        words=words, observed=np.stack(columns, axis=-1, dtype=None if is_uniform else object), probability=law
    )


def _cells(table: Sequences, column: int, bins: ArrayLike | None) -> tuple[Array, Array]:
    """Return the cell (n,) of each row, -1 if it is missing, and what each cell is called."""
    labels = table.labels(column)
    codes = table.codes(column, labels)
    if bins is None and table.kinds[column] == "real":
        raise ValueError("X holds measurements, which make no words until they are cut into cells. Pass `bins`.")
    if bins is None or table.kinds[column] == "label":
        return codes, labels
    return np.where(codes < 0, -1, np.digitize(labels, np.asarray(bins))[codes]), np.arange(np.size(bins) + 1)


def _joint_law(view: _View, length: int, group: Array) -> tuple[Array, Array]:
    """Return the hidden words, and their smoothed law (n_words, n_groups) over the rows whose `group` is not -1."""
    shift, states = view.model.dynamics.shift, view.model.dynamics.states
    words = shift.words(length)
    check_numbers(len(states) * (int(group.max()) + 1), "Lower `length`, or use fewer `bins`.")
    counted = np.flatnonzero(group >= 0)
    members = sparse.csr_array((np.ones(len(counted)), (counted, group[counted])), (len(group), group.max() + 1))
    by_state = sum(members[rows].T @ laws for rows, laws in view.predictor.smoothed_states(view.data))
    law = np.zeros((len(words), members.shape[1]))
    np.add.at(law, shift.index(states[:, -length:]), np.transpose(by_state))
    return shift.symbols[words], law / law.sum()
