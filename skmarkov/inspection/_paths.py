"""Questions about the hidden path behind some data, each answered with an interval."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skmarkov._checks import check_count
from skmarkov._core.capacity import MAX_PATHS
from skmarkov._typing import Array, Seed
from skmarkov.gibbs import GibbsPosteriorSFT
from skmarkov.inspection._access import generator, hidden_view
from skmarkov.posterior import Marginal

_STEPS_HELD = 2**23


def time_share(estimator: GibbsPosteriorSFT, X: Any, n_paths: int = 1000, random_state: Seed = None) -> Marginal:
    """Return the posterior of the share of the rows of `X` that each symbol has.

    Parameters
    ----------
    estimator : fitted GibbsPosteriorSFT
    X : array-like of shape (n_steps, n_columns), or a list of them
    n_paths : int, default=1000
    random_state : int, Generator or RandomState, optional

    Returns
    -------
    Marginal of shape (n_components,)
    """

    def shares(paths: Array, offsets: Array) -> Array:
        return np.transpose([np.mean(paths == k, axis=0) for k in range(estimator.shift_.n_symbols)])

    return _over_paths(shares, estimator, X, n_paths, random_state)


def change_time(
    estimator: GibbsPosteriorSFT, X: Any, symbol: Any = None, n_paths: int = 1000, random_state: Seed = None
) -> Marginal:
    """Return the posterior of the first row at which each sequence has changed symbol.

    Parameters
    ----------
    estimator : fitted GibbsPosteriorSFT
    X : array-like of shape (n_steps, n_columns), or a list of them
    symbol : optional
        If given, the first row that has this symbol instead.
    n_paths : int, default=1000
    random_state : int, Generator or RandomState, optional

    Returns
    -------
    Marginal, scalar for one sequence and of shape (n_sequences,) for several
        A position within the sequence, from 0; the sequence's length if it never happens.
    """

    def times(paths: Array, offsets: Array) -> Array:
        begins = offsets[:-1]
        lengths = np.diff(offsets)
        if symbol is None:
            has_changed = paths != paths[begins.repeat(lengths)]
        else:
            has_changed = paths == estimator.shift_.encode([symbol])
        rows = np.where(has_changed, np.arange(len(paths))[:, None], offsets[1:].repeat(lengths)[:, None])
        first = np.minimum.reduceat(rows, begins).T - begins
        return first if len(begins) > 1 else first[:, 0]

    return _over_paths(times, estimator, X, n_paths, random_state)


def _over_paths(
    answer: Callable[[Array, Array], Array], estimator: GibbsPosteriorSFT, X: Any, n_paths: int, random_state: Seed
) -> Marginal:
    """Apply `answer` to posterior paths (n, P) of codes and the sequences' offsets, a batch of paths at a time."""
    table, data, predictor = hidden_view(estimator, X)
    rng = generator(estimator, random_state)
    size = max(1, _STEPS_HELD // table.n_rows)
    counts = [min(size, n_paths - done) for done in range(0, check_count(n_paths, "n_paths", MAX_PATHS), size)]
    batches = (predictor.model.symbol[predictor.paths(data, count, rng)] for count in counts)
    return Marginal(np.concatenate([answer(paths, table.offsets) for paths in batches]))
