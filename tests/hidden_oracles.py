"""Slow, obvious computations for hidden models, and simulated data."""

from itertools import product

import numpy as np
from scipy.special import logsumexp


def stationary(transition):
    """Solve the balance equations by least squares."""
    size = len(transition)
    return np.linalg.lstsq(np.vstack([transition.T - np.eye(size), np.ones(size)]), np.eye(size + 1)[-1])[0]


def every_path(transition, start, losses):
    """Return all paths (P, n) of a first-order chain and their log weights, given losses (n, K)."""
    paths = np.array(list(product(range(len(start)), repeat=len(losses))))
    with np.errstate(divide="ignore"):
        prior = np.log(start)[paths[:, 0]] + np.log(transition)[paths[:, :-1], paths[:, 1:]].sum(1)
    return paths, prior - losses[np.arange(len(losses)), paths].sum(1)


def marginals(paths, log_weights, size):
    """Return the probability (n, size) of each symbol at each step."""
    return np.einsum("p,ptk->tk", np.exp(log_weights - logsumexp(log_weights)), np.eye(size)[paths])


def log_partition(transition, start, losses):
    """Run the forward recursion on logarithms. Leading axes broadcast: (..., K, K), (..., K) and (n, ..., K)."""
    with np.errstate(divide="ignore"):
        log_transition, forward = np.log(transition), np.log(start) - losses[0]
    for loss in losses[1:]:
        forward = np.logaddexp.reduce(forward[..., None] + log_transition, axis=-2) - loss
    return logsumexp(forward, axis=-1)


def walk(transition, n_steps, rng, start=None):
    """Simulate a chain, by default from its stationary law."""
    transition = np.asarray(transition)
    edges, states = (
        transition.cumsum(1),
        [rng.choice(len(transition), p=stationary(transition) if start is None else start)],
    )
    for uniform in rng.random(n_steps - 1):
        states.append(min(int(np.searchsorted(edges[states[-1]], uniform)), len(transition) - 1))
    return np.array(states)


def sticky(size, stay=0.9):
    """Return the chain that stays with this probability, and otherwise moves anywhere else."""
    return np.where(np.eye(size, dtype=bool), stay, (1 - stay) / (size - 1))


def regimes(n_steps, locations=(-2.0, 0.0, 2.0), seed=0, stay=0.9):
    """Return unit-noise data (n, D) around switching locations, and the states."""
    rng, locations = np.random.default_rng(seed), np.reshape(locations, (len(locations), -1))
    states = walk(sticky(len(locations), stay), n_steps, rng)
    return locations[states] + rng.normal(size=(n_steps, locations.shape[1])), states


def covers(marginal, values, confidence=0.95):
    """Whether every value lies in its interval."""
    low, high = marginal.interval(confidence)
    values = np.reshape(values, np.shape(low))
    return bool(np.all((low <= values) & (values <= high)))
