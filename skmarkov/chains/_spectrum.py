"""The eigenvalues of a finite chain, as the rates ``-log(abs(eigenvalue))`` at which its modes decay."""

import warnings
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import ArpackNoConvergence, eigs

from skmarkov._checks import check_count
from skmarkov._typing import Array
from skmarkov.chains._elimination import class_laws, totals
from skmarkov.chains._moves import Moves
from skmarkov.chains._reading import Matrix, read
from skmarkov.chains._structure import class_periods, count_closed
from skmarkov.chains._wide import to_logs

_MAX_DENSE = 2000  # states, for which every eigenvalue is found
_ALWAYS_DENSE = 300  # states, up to which that is also the fastest way to the first few
_DEFAULT_FEW = 10
_SYMMETRIC = 1e-13
_RESOLVED = 1e-5  # an eigenvalue nearer than this to 1 has lost over five digits of its distance
_JITTER = 1e-14  # a change of the matrix that stands for rounding
_STABLE = 1e-7  # the most that it may move an eigenvalue
_SHIFT = 1e-12  # beyond 1 and -1, so that the shifted matrix can be inverted


def timescales(transition: Any, k: int | None = None) -> Array:
    """Return the number of steps in which each mode of a chain decays by a factor of e, slowest first.

    They are ``-1 / log(abs(eigenvalue))`` for all eigenvalues but the stationary law's, or ``-1 / eigenvalue.real``
    for a generator. Slow ones keep their relative precision, even where the eigenvalue rounds to 1.
    A warning says if rounding decides any of them.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.
    k : int, optional
        How many. By default all ``n_states - 1``, or 10 above 2,000 states.

    Returns
    -------
    ndarray of shape (..., k)
        Infinite for each further closed class, and for the modes of a period.

    Examples
    --------
    >>> timescales([[0.9, 0.1], [0.3, 0.7]]).round(4), timescales([[1, 1e-30], [3e-30, 1]])
    (array([1.9576]), array([2.5e+29]))
    """
    matrix = read(transition)
    moves = matrix.moves
    if k is not None:
        count = check_count(k, "k", moves.n_states - 1)
    else:
        count = moves.n_states - 1 if moves.n_states <= _MAX_DENSE else _DEFAULT_FEW
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / decay_rates(matrix, count + 1)[..., 1:]


def spectral_gap(transition: Any) -> Array:
    """Return 1 minus the second largest modulus of an eigenvalue, as precisely as :func:`timescales`.

    The distance to the stationary law shrinks by a factor of ``1 - gap`` a step in the long run. For a generator
    the gap is 1 over the slowest timescale.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of shape (...)
        In [0, 1]; exactly 0 for a periodic chain and for one with several closed classes.
    """
    matrix = read(transition)
    rate = decay_rates(matrix, min(2, matrix.moves.n_states))[..., 1:].min(axis=-1, initial=np.inf)
    return rate if matrix.is_generator else -np.expm1(-rate)


def decay_rates(matrix: Matrix, count: int) -> Array:
    """Return the least rates (..., count) in rising order. Those of the modes that never decay are exactly 0."""
    moves, speed = matrix.moves.uniformised(2) if matrix.is_generator else (matrix.moves, np.ones(()))
    chains = moves.weighted(moves.weights.reshape(-1, len(moves.ends)))
    n_lasting = class_periods(chains).sum(axis=-1)
    is_few = count < moves.n_states / 20 and len(moves.ends) < moves.n_states**2 / 2
    is_tridiagonal = np.abs(moves.sources - moves.ends).max() <= 1
    if n_lasting.min(initial=count) >= count:
        eigenvalues = np.ones((len(n_lasting), count))
    elif is_few and moves.n_states > (_ALWAYS_DENSE if is_tridiagonal else _MAX_DENSE):
        solve = _tridiagonal_eigenvalues if is_tridiagonal else _outer_eigenvalues
        eigenvalues = np.array([solve(chains.weighted(weights), count) for weights in chains.weights])
    else:
        eigenvalues = _all_eigenvalues(chains, count)
    gaps = 1 - eigenvalues.astype(complex)
    gaps = np.take_along_axis(gaps, np.argsort(np.abs(gaps)), axis=-1)
    if moves.n_states <= _MAX_DENSE and n_lasting.min(initial=count) < count:
        _sharpen(chains, gaps)
    rates = np.sort(gaps.real if matrix.is_generator else _rates(gaps), axis=-1)[:, :count]
    rates = np.where((np.arange(count) < n_lasting[:, None]) | (rates <= 0), 0, rates)
    return rates.reshape(*moves.batch, count) * speed[..., None]


def _rates(gaps: Array) -> Array:
    """Return ``-log(abs(1 - gaps))``, with the precision of the small ones."""
    with np.errstate(divide="ignore"):
        near = -np.log1p(np.maximum(np.abs(gaps) ** 2 - 2 * gaps.real, -1)) / 2
        return np.where(np.abs(gaps) < 0.5, near, -np.log(np.abs(1 - gaps)))


def _sharpen(chains: Moves, gaps: Array) -> None:
    """Mend the small ones of the sorted `gaps` (m, k), each 1 minus an eigenvalue.

    Let the chain leak by s a step. The law of where it ends is found without subtraction, and has the eigenvalues
    s / (s + gap), which resolve the gaps that are near s. So s falls until no gap is left below it.
    """
    n_zero = count_closed(*chains.classes())
    n_open = (np.abs(gaps) < _RESOLVED).sum(axis=-1)
    leak = _RESOLVED**2
    while (stiff := np.flatnonzero(n_open > n_zero)).size and leak > np.finfo(float).tiny:
        slow = chains.weighted(chains.weights[stiff])
        ends = totals(slow, leak * np.eye(chains.n_states), slow.nowhere(), leak)
        for draw, values in zip(stiff, np.linalg.eigvals(ends), strict=True):
            ratios = 1 / values[np.argsort(-np.abs(values))[: n_open[draw]]] - 1
            gaps[draw, : n_open[draw]] = leak * ratios
            n_open[draw] = (np.abs(ratios) < _RESOLVED).sum()
        leak *= _RESOLVED**2


def _balanced(moves: Moves) -> Moves:
    """Return moves with the same eigenvalues that are symmetric where a class is reversible.

    The eigenvalues of a long chain with a drift are too ill-conditioned to compute from its own matrix.
    """
    leader, _ = moves.classes()
    within = moves.weighted(moves.weights * (leader[..., moves.sources] == leader[..., moves.ends]))
    law = class_laws(within, leader, ~moves.nowhere())
    before, after = law[..., moves.sources], law[..., moves.ends]
    half = np.where(within.weights > 0, to_logs(before.real / after.real + 1j * (before.imag - after.imag)) / 2, 0)
    return moves.weighted(within.weights * np.exp(half))


def _all_eigenvalues(chains: Moves, count: int) -> Array:
    """Return the eigenvalues (m, n), and warn if any of the `count` largest cannot be trusted."""
    eigenvalues, doubts = _eigenvalues_and_doubts(chains, count)
    for draw in np.flatnonzero(doubts):
        exact, rest = _merge_twins(chains.weighted(chains.weights[draw]).dense())
        if exact:
            others, doubt = _eigenvalues_and_doubts(Moves.from_dense(rest[None]), count)
            eigenvalues[draw] = np.r_[exact, others[0]]
            doubts[draw] = doubt[0] * (doubt[0] >= np.sort(np.abs(eigenvalues[draw]))[-count])
    if doubts.any():
        warnings.warn(
            f"The matrix is nearly defective, so rounding decides its eigenvalues of modulus {doubts.max():.2g} and "
            f"below: each may lie anywhere from 0 to about that. mixing_time and beta_mixing do not suffer from this.",
            linalg.LinAlgWarning,
            stacklevel=4,
        )
    return eigenvalues


def _eigenvalues_and_doubts(chains: Moves, count: int) -> tuple[Array, Array]:
    """Return the eigenvalues (m, n), and the largest modulus (m,) among the first `count` that rounding moves."""
    matrices = _balanced(chains).dense()
    eigenvalues = np.empty(matrices.shape[:2], complex)
    doubts = np.zeros(len(matrices))
    is_symmetric = np.abs(matrices - matrices.mT).max(axis=(1, 2)) < _SYMMETRIC
    eigenvalues[is_symmetric] = np.linalg.eigvalsh(matrices[is_symmetric])
    if not is_symmetric.all():
        skewed = matrices[~is_symmetric]
        eigenvalues[~is_symmetric] = np.linalg.eigvals(skewed)
        jitter = 1 + _JITTER * np.random.default_rng(0).standard_normal(skewed.shape[1:])
        both = eigenvalues[~is_symmetric], np.linalg.eigvals(skewed * jitter)
        moduli = np.sort(np.abs(both), axis=-1)[..., -count:]
        doubts[~is_symmetric] = (moduli.max(axis=0) * (np.ptp(moduli, axis=0) > _STABLE)).max(axis=-1)
    return eigenvalues, doubts


def _merge_twins(matrix: Array) -> tuple[list[float], Array]:
    """Merge states that go alike to all the others, while there are any. Return the eigenvalues lost, and the rest.

    Such twins, as in runs, queues and chains of higher order, are the usual cause of a defective matrix.
    """
    eigenvalues = []
    probe = np.random.default_rng(0).random(len(matrix))
    while len(matrix) > 1:
        weighted = matrix * probe[: len(matrix)]
        elsewhere = (weighted.sum(axis=1) - weighted.diagonal())[:, None] - weighted
        for first, second in np.argwhere(np.triu(np.abs(elsewhere - elsewhere.T) < _JITTER, 1)):
            rows = np.delete(matrix[[first, second]], [first, second], axis=1)
            if np.allclose(rows[0], rows[1], rtol=_JITTER, atol=0):
                break
        else:
            break
        eigenvalues.append(matrix[first, first] - matrix[second, first])
        kept = np.arange(len(matrix)) != second
        joined = matrix[kept, second]
        matrix = matrix[np.ix_(kept, kept)]
        matrix[:, first] += joined
    return eigenvalues, matrix


def _tridiagonal_eigenvalues(moves: Moves, count: int) -> Array:
    """Return the `count` eigenvalues of largest modulus of a chain that moves only to its neighbours."""
    matrix = moves.sparse(moves.weights)
    bands = matrix.diagonal(), np.sqrt(matrix.diagonal(1)) * np.sqrt(matrix.diagonal(-1))
    ends = (0, count - 1), (moves.n_states - count, moves.n_states - 1)
    return _largest([linalg.eigvalsh_tridiagonal(*bands, select="i", select_range=end) for end in ends], count)


def _outer_eigenvalues(moves: Moves, count: int) -> Array:
    """Return the `count` eigenvalues of largest modulus among those nearest ±1, or of all if inverting is too hard."""
    options = {"v0": np.random.default_rng(0).random(moves.n_states), "return_eigenvectors": False, "maxiter": 200}
    options |= {"k": count, "ncv": 2 * count + 50, "tol": 1e-10}
    try:
        if moves.plan is None:  # its eigenvalues crowd a circle, so a search for just the largest can miss them
            return _largest([eigs(moves.sparse(moves.weights), **options | {"k": count + 10, "tol": 1e-4})], count)
        matrix = sparse.csc_array(moves.sparse(_balanced(moves).weights))
        found = [eigs(matrix, sigma=1 + _SHIFT, **options)]
        if 1 - 2 * matrix.diagonal().min() > np.abs(found[0]).min():  # Gershgorin's discs reach as far to the left
            found.append(eigs(matrix, sigma=-1 - _SHIFT, **options))
        return _largest(found, count)
    except ArpackNoConvergence:
        raise ValueError(
            f"The {count} largest eigenvalues of this chain are too crowded to find among {moves.n_states:,}. Ask for "
            f"fewer, or merge states until there are at most {_MAX_DENSE:,}."
        ) from None


def _largest(parts: list[Array], count: int) -> Array:
    values = np.concatenate(parts)
    return values[np.argsort(-np.abs(values))[:count]]
