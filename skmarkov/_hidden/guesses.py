"""Guesses at which symbol each row has, from which the search for modes sets out.

A batch of guesses is an array (n, K, m) of memberships, which sum to 1 over the symbols.
"""

from itertools import combinations, permutations

import numpy as np
from scipy.cluster.vq import vq
from scipy.ndimage import uniform_filter1d

from skmarkov._typing import Array


def features(values: Array, is_label: Array, rng: np.random.Generator) -> Array:
    """Return the rows (n, D) as standardised points, each label at a random place, and missing values at the centre."""
    columns = []
    for column, labelled in zip(values.T, is_label, strict=True):
        is_seen = ~np.isnan(column)
        if not is_seen.any():
            columns.append(np.zeros((len(column), 1)))
        elif labelled:
            codes = np.where(is_seen, column + 1, 0).astype(np.intp)
            size = codes.max() + 1
            places = np.eye(size) if size <= 16 else rng.standard_normal((size, 16)) / 4
            columns.append((places[codes] - places[codes[is_seen]].mean(0)) * is_seen[:, None])
        else:
            offsets = np.where(is_seen, column - np.median(column[is_seen]), 0)
            columns.append(offsets[:, None] / (abs(offsets).mean() or 1.0))
    return np.hstack(columns)


def first_guesses(points: Array, restart: Array, n_symbols: int, rng: np.random.Generator) -> Array:
    """Cut the rows by quantile, by time, by value, and by the level, spread and persistence of their surroundings."""
    tame = np.clip(points, -4, 4)
    begins = np.flatnonzero(restart)
    lengths = np.diff(begins, append=len(points))
    age = (np.arange(len(points)) - begins.repeat(lengths)) / lengths.repeat(lengths)
    rank = np.argsort(np.argsort(_main_axis(tame, np.ones(len(tame))), kind="stable")) / len(points)
    labels = [(share * n_symbols).astype(np.intp) for share in (rank, age)]
    labels += [_clusters(cloud, n_symbols, rng) for cloud in (points, tame, points)]
    local = np.hstack([tame, abs(tame), tame * np.roll(tame, 1, axis=0) / 2])
    labels += [_clusters(uniform_filter1d(local, width, axis=0), n_symbols, rng) for width in (4, 15, 100)]
    return np.eye(n_symbols)[np.array(labels)].transpose(1, 2, 0)


def regrouped(membership: Array, points: Array, n_guesses: int = 8) -> Array:
    """From memberships (n, K), merge two symbols that overlap and split a wide one, in the likeliest ways."""
    mass = membership.sum(0) + 1e-9
    means = membership.T @ points / mass[:, None]
    scatter = membership.T @ (points**2).sum(1) - mass * (means**2).sum(1)
    options = []
    for i, j in combinations(range(len(mass)), 2):  # Ward's cost of the merger, against the scatter to be split
        cost = ((means[i] - means[j]) ** 2).sum() / (1 / mass[i] + 1 / mass[j])
        options += [(cost - scatter[k], i, j, k) for k in np.argsort(-scatter)[:4] if k not in (i, j)]
    guesses = []
    for _, i, j, k in sorted(options)[:n_guesses]:
        guess, side = membership.copy(), _main_axis(points, membership[:, k]) > 0
        guess[:, i] += guess[:, j]
        guess[:, j], guess[:, k] = membership[:, k] * side, membership[:, k] * ~side
        guesses.append(guess)
    return np.dstack(guesses)


def renamed(membership: Array, rng: np.random.Generator, n_guesses: int = 48) -> Array:
    """From memberships (n, K), give the groups other symbols: in every way if there are few, else by swaps."""
    size = membership.shape[1]
    if size <= 4:
        return membership[:, np.array(list(permutations(range(size)))[1:]).T]
    pairs = rng.permutation(list(combinations(range(size), 2)))[:n_guesses]
    orders = np.tile(np.arange(size), (len(pairs), 1))
    np.put_along_axis(orders, pairs, pairs[:, ::-1], axis=1)
    return membership[:, np.vstack([orders, np.arange(size)[::-1]]).T]


def _main_axis(points: Array, weights: Array) -> Array:
    """Return each point's place along the weighted first principal axis, signed to rise with the columns."""
    offsets = points - weights @ points / (weights.sum() + 1e-9)
    axis = np.linalg.eigh(offsets.T * weights @ offsets)[1][:, -1]
    return offsets @ axis * (1 if axis.sum() >= 0 else -1)


def _clusters(points: Array, size: int, rng: np.random.Generator) -> Array:
    """Return labels (n,) by greedy k-means++ seeding, numbered by first coordinate. EM does Lloyd's part later."""
    seeds, lengths = [rng.integers(len(points))], (points**2).sum(1)
    distances = ((points - points[seeds[0]]) ** 2).sum(1)
    for _ in range(size - 1):
        edges = np.cumsum(distances + 1e-300)
        options = np.searchsorted(edges, rng.random(3 + size // 3) * edges[-1])
        after = np.clip(lengths[options, None] + lengths - 2 * points[options] @ points.T, 0, distances)
        best = after.sum(1).argmin()
        seeds, distances = [*seeds, options[best]], after[best]
    return vq(points, points[seeds][np.argsort(points[seeds, 0])], check_finite=False)[0]
