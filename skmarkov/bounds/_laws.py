"""Integrals over a law of the parameter: a frozen SciPy distribution, or a list of independent ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from skmarkov._typing import Array

_MAX_NODES = 4096
_NODES_ON_AN_AXIS = range(5, 33)  # with fewer, a product of Gauss's rules is worse than Sobol's points
_LOST_MASS = 1e-6


def quadrature(law: Any) -> tuple[Array, Array]:
    """Return nodes (m, ...) inside the support, and their weights (m,)."""
    size = _size(law)
    count = min(int(_MAX_NODES ** (1 / size) + 1e-9), _NODES_ON_AN_AXIS[-1])
    if count in _NODES_ON_AN_AXIS:
        index = np.indices([count] * size).reshape(size, -1).T
        scores, weights = special.roots_hermitenorm(count)
        scores, weights = scores[index], weights[index].prod(axis=1)
    else:
        scores = special.ndtri(stats.qmc.Sobol(size, rng=0).random(_MAX_NODES // 2) + 2.0**-31)
        scores = np.r_[scores, -scores]
        scores /= scores.std(axis=0)  # mirrored and scaled, they are exact for the square of any one
        weights = np.ones(_MAX_NODES)
    nodes, is_inside = _from_scores(law, scores)
    if weights[~is_inside].sum() > _LOST_MASS * weights.sum():
        raise ValueError("rho has mass too close to an end of its support to integrate; choose a narrower law.")
    return nodes[is_inside], weights[is_inside] / weights[is_inside].sum()


def divergence(rho: Any, prior: Any) -> float:
    """Return KL(rho || prior), which is infinite if `rho` reaches outside the support of `prior`."""
    if isinstance(rho, Sequence):
        priors = prior if isinstance(prior, Sequence) else [prior] * len(rho)
        return sum(divergence(*pair) for pair in zip(rho, priors, strict=True))
    if _is_dirichlet(rho) != _is_dirichlet(prior) or isinstance(prior, Sequence) or _size(prior) not in (1, _size(rho)):
        raise ValueError("rho and prior must be laws of one parameter: both Dirichlet or neither, and of one size.")
    if _is_dirichlet(rho):
        mean_logs = special.digamma(rho.alpha) - special.digamma(rho.alpha.sum())
        log_norm = special.gammaln(prior.alpha).sum() - special.gammaln(prior.alpha.sum())
        return float(log_norm - (prior.alpha - 1) @ mean_logs - rho.entropy())
    (low, high), (prior_low, prior_high) = _support(rho), _support(prior)
    if np.any(low < prior_low) or np.any(high > prior_high):
        return np.inf
    if _is_normal(rho) and _is_normal(prior):
        spread = np.trace(np.linalg.solve(prior.cov, rho.cov)) / 2
        return float(spread - prior.logpdf(rho.mean) - rho.entropy())
    nodes, weights = quadrature(rho)
    own, other = (law.logpdf(nodes).reshape(len(nodes), -1).sum(axis=1) for law in (rho, prior))
    return float(weights @ (own - other))


def centred(prior: Any, centre: Array, tightness: float) -> Any:
    """Return a law of the prior's family with mean `centre`, whose precision grows with `tightness` >= 1."""
    if isinstance(prior, Sequence):
        return [centred(*pair, tightness) for pair in zip(prior, centre, strict=True)]
    if _is_normal(prior):
        return stats.multivariate_normal(centre, prior.cov / tightness)
    if _is_dirichlet(prior):
        if not (np.all(centre > 0) and np.allclose(centre.sum(axis=-1), 1)):
            raise ValueError(f"Under a Dirichlet prior, centre must be positive and sum to 1; got {centre}.")
        if centre.ndim > 1:
            return centred([prior] * len(centre), centre, tightness)
        return stats.dirichlet(tightness * centre / centre.min())
    low, high = prior.support()
    if not np.all((low > -np.inf) & (low < centre) & (centre < high) & (high < np.inf)):
        raise ValueError(
            f"The prior must have a bounded support, with {centre} inside; got ({low}, {high}). Give a normal prior as "
            "a scipy.stats.multivariate_normal."
        )
    shares = np.array([centre - low, high - centre])
    return stats.beta(*(tightness * shares / shares.min(axis=0)), loc=low, scale=high - low)


def _is_dirichlet(law: Any) -> bool:
    return hasattr(law, "alpha")


def _is_normal(law: Any) -> bool:
    return hasattr(law, "cov_object")


def _support(law: Any) -> tuple[Any, Any]:
    return law.support() if hasattr(law, "support") else (-np.inf, np.inf)


def _size(law: Any) -> int:
    """Return the number of free coordinates."""
    if isinstance(law, Sequence) and len(law):
        return sum(map(_size, law))
    if _is_dirichlet(law):
        return len(law.alpha) - 1
    if _is_normal(law):
        return len(law.mean)
    if not (hasattr(law, "dist") and hasattr(law, "logpdf")):
        raise TypeError(
            "A law must be a frozen scipy.stats distribution (continuous and univariate, dirichlet or "
            f"multivariate_normal), or a list of them; got {law!r}."
        )
    return np.size(law.median())


def _from_scores(law: Any, scores: Array) -> tuple[Array, Array]:
    """Carry standard normal scores (m, size) to values of the law, and say which (m,) are inside its support."""
    if isinstance(law, Sequence):
        blocks = np.split(scores, np.cumsum([_size(part) for part in law])[:-1], axis=1)
        parts, are_inside = zip(*map(_from_scores, law, blocks), strict=True)
        return np.stack(parts, axis=1), np.logical_and.reduce(are_inside)
    if _is_normal(law):
        return law.mean + scores @ linalg.cholesky(law.cov), np.ones(len(scores), bool)
    if _is_dirichlet(law):  # break a stick
        shares, is_inside = _from_scores(stats.beta(law.alpha[:-1], law.alpha[:0:-1].cumsum()[::-1]), scores)
        ones = np.ones(len(scores))
        return np.c_[shares, ones] * np.c_[ones, np.cumprod(1 - shares, axis=1)], is_inside
    scores = scores.reshape(len(scores), *np.shape(law.median()))
    tail = special.ndtr(-np.abs(scores))
    values = np.where(scores < 0, law.ppf(tail), law.isf(tail))
    low, high = law.support()
    return values, np.logical_and.reduce(((values > low) & (values < high)).reshape(len(values), -1), axis=1)
