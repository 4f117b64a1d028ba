"""Guesses at which symbol each row has, from which the search for modes sets out.

A batch of guesses is an array (n, m) of symbols. `points` (n, F) are the rows as :func:`features` gives them.
"""

from itertools import combinations, permutations

import numpy as np
from scipy.cluster.vq import vq
from scipy.ndimage import uniform_filter1d
from scipy.sparse import csr_array

from skmarkov._core.observations import Observations
from skmarkov._typing import Array

_TAME = 4.0  # mean absolute deviations, past which a value would decide a clustering alone
_MAX_LABEL_AXES = 16
_NEIGHBOURS = (1, -1, 2, 3)  # the rows, counted from a label's own, whose labels describe it
_MAX_RENAMINGS = 48
_N_PROJECTIONS = 12


def features(values: Array, is_label: Array, n_symbols: int, rng: np.random.Generator) -> Array:
    """Return the rows (n, D) as standardised points, with missing values at the centre."""
    columns = []
    for column, labelled in zip(values.T, is_label, strict=True):
        is_seen = ~np.isnan(column)
        if not is_seen.any():
            columns.append(np.zeros((len(column), 1)))
        elif labelled:
            codes = column[is_seen].astype(np.intp)
            columns.append(np.zeros((len(column), n_axes := min(n_symbols, _MAX_LABEL_AXES, codes.max() + 1))))
            columns[-1][is_seen] = _places(codes, n_axes, rng)
        else:
            offsets = np.where(is_seen, column - np.median(column[is_seen]), 0)
            columns.append(offsets[:, None] / (abs(offsets).mean() or 1.0))
    return np.hstack(columns)


def _places(codes: Array, n_axes: int, rng: np.random.Generator) -> Array:
    """Place labels (n,) so that those with like neighbours lie together: a correspondence analysis."""
    counts = np.bincount(codes)
    size = len(counts)
    scales = (counts + counts.mean()) ** -0.5  # the mean keeps rare labels, whose neighbours are noise, from leading
    own = np.tile(codes, len(_NEIGHBOURS))
    others = np.concatenate([np.roll(codes, -lag) for lag in _NEIGHBOURS])
    slots = others + size * np.arange(len(_NEIGHBOURS)).repeat(len(codes))
    table = csr_array((scales[own] * scales[others], (own, slots)), (size, size * len(_NEIGHBOURS)))
    transposed = table.T
    axes = rng.standard_normal((size, n_axes))
    for _ in range(8):
        axes = np.linalg.qr(table @ (transposed @ axes))[0]
    places = (scales[:, None] * axes * np.linalg.norm(transposed @ axes, axis=0))[codes]
    places -= places.mean(0)
    return places / (np.linalg.norm(places) / np.sqrt(len(codes)) or 1.0)


def first_guesses(points: Array, restart: Array, n_symbols: int, rng: np.random.Generator) -> Array:
    """Cut the rows by quantile, by time, by value, by size, and by what their surroundings are like."""
    tame = np.clip(points, -_TAME, _TAME)
    begins = np.flatnonzero(restart)
    lengths = np.diff(begins, append=len(points))
    age = (np.arange(len(points)) - begins.repeat(lengths)) / lengths.repeat(lengths)
    rank = np.argsort(np.argsort(main_axis(tame), kind="stable")) / len(points)
    unrest = _unrest(points)
    local = np.hstack([tame, unrest / 2, tame * np.roll(tame, 1, axis=0) / 2])
    clouds = [points, tame, smoothed(np.hstack([np.arcsinh(100 * points) / 2, unrest]), 5)]
    clouds += [smoothed(local, width) for width in (4, 15, 100)]
    by_share = [(share * n_symbols).astype(np.intp) for share in (rank, age)]
    return np.transpose(by_share + [_clusters(cloud, n_symbols, rng) for cloud in clouds])


def further_guesses(points: Array, restart: Array, n_symbols: int, rng: np.random.Generator) -> Array:
    """Cut the rows in random ways: by their own values, their neighbours', their surroundings and their sequence."""
    tame = np.clip(points, -_TAME, _TAME)
    before = np.roll(tame, 1, axis=0)
    after = np.roll(tame, -1, axis=0)
    clouds = [tame, tame, np.hstack([tame, before]), np.hstack([tame, after]), smoothed(tame, 3), smoothed(tame, 12)]
    guesses = [_clusters(cloud * rng.exponential(size=cloud.shape[1]), n_symbols, rng) for cloud in clouds]
    for guess in guesses:  # EM is slow to give a symbol a label that it has never had
        is_blurred = rng.random(len(guess)) < 0.2
        guess[is_blurred] = rng.integers(n_symbols, size=is_blurred.sum())
    guesses.append(_clusters(smoothed(np.hstack([tame, _unrest(points)]), int(rng.integers(5, 30))), n_symbols, rng))
    stretch = np.cumsum(restart) if restart.sum() > n_symbols else np.arange(len(points)) // 20
    guesses.append(rng.integers(n_symbols, size=stretch[-1] + 1)[stretch])
    return np.transpose(guesses)


def cluster_guesses(
    symbols: Array, data: Observations, n_clusters: int, current: Array | None, rng: np.random.Generator
) -> Array:
    """Give each sequence a cluster (n, m): by how often it moves, by the moves that it makes, and at random.

    Given the `current` clusters (n, 1), half the guesses give one of them up, and split another.
    """
    begins = np.flatnonzero(data.restart)
    lengths = np.diff(begins, append=len(symbols))
    before = np.where(data.restart, symbols, np.roll(symbols, 1))
    spans = lengths if data.elapsed is None else np.add.reduceat(np.nan_to_num(data.elapsed), begins)
    pace = (np.add.reduceat(before != symbols, begins, dtype=float) + 0.5) / (spans + spans.mean() / 2 + 1e-300)

    def profiles() -> Array:
        """Return a random projection of the sequences' frequencies of moves, beside their pace."""
        sources, targets = rng.standard_normal((2, symbols.max() + 1, _N_PROJECTIONS))
        weights = np.where(before == symbols, rng.random() ** 2, 1.0)[:, None]
        moves = np.add.reduceat(weights * sources[before] * targets[symbols], begins)
        cloud = np.c_[moves / (np.add.reduceat(weights, begins) + 1), np.log(pace)]
        return (cloud - cloud.mean(0)) / (cloud.std(0) + 1e-9) * rng.exponential(size=cloud.shape[1])

    guesses = [_clusters(profiles(), n_clusters, rng) for _ in range(3)] + [rng.integers(n_clusters, size=len(begins))]
    if current is None:
        orders = [pace, main_axis(profiles()), main_axis(profiles()), symbols[begins] + rng.random(len(begins))]
        guesses += [np.argsort(np.argsort(order)) * n_clusters // len(begins) for order in orders]
    else:
        guesses += [_reseeded(current[begins, 0], n_clusters, profiles(), rng) for _ in range(4)]
    return np.transpose(guesses).repeat(lengths, axis=0)


def _reseeded(clusters: Array, n_clusters: int, profiles: Array, rng: np.random.Generator) -> Array:
    """Pass a cluster's sequences on to the nearest others, and use it to split one of them. Small ones go first."""
    sizes = np.bincount(clusters, minlength=n_clusters)
    freed = np.argmin((sizes + 1) * rng.exponential(size=n_clusters))
    others = np.setdiff1d(clusters, [freed])
    if not len(others):
        return rng.integers(n_clusters, size=len(clusters))
    centres = np.array([profiles[clusters == other].mean(0) for other in others])
    guess = np.where(clusters == freed, others[vq(profiles, centres)[0]], clusters)
    members = np.flatnonzero(guess == rng.choice(guess))
    guess[members[main_axis(profiles[members]) > 0]] = freed
    return guess


def renamed(symbols: Array, n_symbols: int, rng: np.random.Generator) -> Array:
    """From one guess (n,), give the groups other symbols: in every way if there are few, else by swaps."""
    if n_symbols <= 4:
        return np.array(list(permutations(range(n_symbols)))[1:]).T[symbols]
    pairs = rng.permutation(list(combinations(range(n_symbols), 2)))[:_MAX_RENAMINGS]
    orders = np.tile(np.arange(n_symbols), (len(pairs), 1))
    np.put_along_axis(orders, pairs, pairs[:, ::-1], axis=1)
    return np.vstack([orders, np.arange(n_symbols)[::-1]]).T[symbols]


def smoothed(points: Array, width: int) -> Array:
    """Return moving averages down the rows."""
    return uniform_filter1d(points, width, axis=0)


def main_axis(points: Array) -> Array:
    """Return each point's place along the first principal axis, signed to rise with the columns."""
    offsets = points - points.mean(0)
    axis = np.linalg.eigh(offsets.T @ offsets)[1][:, -1]
    return offsets @ axis * (1 if axis.sum() >= 0 else -1)


def _unrest(points: Array) -> Array:
    """Return the log length (n, 1) of each step, in which regimes a power of ten apart are alike at any scale."""
    steps = np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1, keepdims=True)
    return np.log(steps + steps[steps > 0].min(initial=1.0))


def _clusters(points: Array, size: int, rng: np.random.Generator) -> Array:
    """Return labels (n,) by greedy k-means++ seeding, numbered by first coordinate. EM does Lloyd's part later."""
    seeds = [rng.integers(len(points))]
    lengths = (points**2).sum(1)
    distances = ((points - points[seeds[0]]) ** 2).sum(1)
    for _ in range(size - 1):
        edges = np.cumsum(distances + 1e-300)
        options = np.searchsorted(edges, rng.random(3 + size // 3) * edges[-1])
        after = np.clip(lengths[options, None] + lengths - 2 * points[options] @ points.T, 0, distances)
        best = after.sum(1).argmin()
        seeds.append(options[best])
        distances = after[best]
    return vq(points, points[seeds][np.argsort(points[seeds, 0])], check_finite=False)[0]
