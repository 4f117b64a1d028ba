r"""The bounds of Banerjee, Rao and Honnappa, which need the true parameter :math:`\theta_0`.

They come from *PAC-Bayes bounds on variational tempered posteriors for Markov models*, and each bounds the risk
:math:`E_\rho D_\alpha(P_\theta \| P_{\theta_0})` of a whole path, in nats. The log-likelihood ratio
:math:`r_n(\theta, \theta_0)` is :math:`\log(p_{\theta_0} / p_\theta)`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, signal, special, stats

from skmarkov._checks import check_number
from skmarkov._typing import Array

__all__ = [
    "OracleTerms",
    "best_oracle_terms",
    "concentration_bound",
    "misspecified_bound",
    "mixing_variance_bound",
    "oracle_bound",
    "oracle_terms",
    "pac_bayes_bound",
]

Moments = Callable[[Array], tuple[ArrayLike, ArrayLike]]


class OracleTerms(NamedTuple):
    r"""The left sides of conditions (i) to (iii) of Theorem 2.1, for one law :math:`\rho_n`, in nats.

    :math:`\rho_n` may depend on the truth but not on the data, and must belong to the variational family.

    Attributes
    ----------
    mean : float
        :math:`\int E \, r_n \, d\rho_n`, the average KL divergence from the truth.
    variance : float
        :math:`\int \mathrm{Var} \, r_n \, d\rho_n`, or an upper bound on it.
    prior_kl : float
        :math:`\mathrm{KL}(\rho_n \| \pi)`.
    """

    mean: float
    variance: float
    prior_kl: float

    @property
    def radius(self) -> float:
        r"""The least :math:`n \epsilon_n` that meets all three conditions."""
        if np.isnan(self).any() or self.variance < 0:
            raise ValueError(f"The terms must be numbers, and the variance non-negative; got {self}.")
        return float(max(self))


def oracle_terms(moments: Moments, rho: Any, prior: Any) -> OracleTerms:
    r"""Integrate the three terms over a law :math:`\rho_n` of one parameter, by Gaussian quadrature.

    Parameters
    ----------
    moments : callable
        Maps an array of parameter values to the mean and the variance of :math:`r_n` at each, as smooth functions.
    rho, prior : frozen continuous scipy.stats distribution
        :math:`\rho_n` and :math:`\pi`.

    Returns
    -------
    OracleTerms
        All infinite if `rho` reaches outside the support of `prior`.
    """
    (low, high), (prior_low, prior_high) = rho.support(), prior.support()
    if low < prior_low or high > prior_high:
        return OracleTerms(np.inf, np.inf, np.inf)
    theta, weights = _quadrature(rho)
    terms = np.broadcast_arrays(*moments(theta), rho.logpdf(theta) - prior.logpdf(theta))
    return OracleTerms(*(float(weights @ term) for term in terms))


def best_oracle_terms(moments: Moments, centre: float, prior: Any) -> OracleTerms:
    """Return the terms of the scaled Beta law with mean `centre` whose radius is least.

    The paper fixes the sum of the two shapes at n. This searches over that sum, with both shapes at least 1.

    Parameters
    ----------
    moments : callable
        As in :func:`oracle_terms`.
    centre : float
        The true parameter, or for a wrong model the one closest to the truth.
    prior : frozen continuous scipy.stats distribution
        The prior, on a bounded interval, to which the Beta law is scaled.

    Returns
    -------
    OracleTerms
        Valid for the scaled Beta family and for the exact tempered posterior.
    """
    low, high = prior.support()
    if not -np.inf < low < centre < high < np.inf:
        raise ValueError(f"The prior must have a bounded support, with {centre} inside; got ({low}, {high}).")
    shares = np.array([centre - low, high - centre])

    def terms(log_shape: float) -> OracleTerms:
        shapes = np.exp(log_shape) * shares / shares.min()
        return oracle_terms(moments, stats.beta(*shapes, loc=low, scale=high - low), prior)

    best = optimize.minimize_scalar(lambda x: -1 / (1 + terms(x).radius), bounds=(0, 25))  # finite at any radius
    return terms(best.x)


def pac_bayes_bound(log_ratio: float, prior_kl: float, *, alpha: float = 0.5, epsilon: float = 0.05) -> float:
    r"""Return the bound of Proposition 2.1, which holds for all :math:`\rho` at once with probability ``1 - epsilon``.

    Parameters
    ----------
    log_ratio : float
        :math:`\int r_n \, d\rho` on the observed path.
    prior_kl : float
        :math:`\mathrm{KL}(\rho \| \pi)`.
    alpha : float, default=0.5
        The order of the divergence, in (0, 1).
    epsilon : float, default=0.05
        The probability of failure.

    Returns
    -------
    float
        :math:`(\alpha \int r_n \, d\rho + \mathrm{KL}(\rho \| \pi) - \log \epsilon) / (1 - \alpha)`.
    """
    check_number(alpha, "alpha", 0, 1)
    check_number(epsilon, "epsilon", 0, 1)
    return float((alpha * log_ratio + prior_kl - np.log(epsilon)) / (1 - alpha))


def oracle_bound(
    terms: OracleTerms, *, alpha: float = 0.5, epsilon: float = 0.025, eta: float = 0.025, separate: bool = False
) -> float:
    r"""Return the bound of Theorem 2.1, which holds with probability ``1 - epsilon - eta``.

    It bounds the risk, at order `alpha`, of the variational posterior tempered by the same `alpha`.

    Parameters
    ----------
    terms : OracleTerms
        For any member of the variational family.
    alpha : float, default=0.5
        In (0, 1).
    epsilon, eta : float, default=0.025
        The probabilities that Proposition 2.1 and Chebyshev's inequality fail.
    separate : bool, default=False
        Keep the three terms apart, as in equation (39) of the proof, where the theorem raises each to the largest.
        That is never looser, and needs no true model.

    Returns
    -------
    float
        :math:`((\alpha + 1) n\epsilon_n + \alpha \sqrt{n\epsilon_n / \eta} - \log \epsilon) / (1 - \alpha)`.

    Examples
    --------
    >>> round(oracle_bound(OracleTerms(mean=0.5, variance=1.0, prior_kl=2.0)), 2)
    22.32
    """
    check_number(epsilon, "epsilon", 0, 1)
    check_number(eta, "eta", 0, 1 - epsilon)
    radius = terms.radius
    mean, variance, prior_kl = terms if separate else (radius, radius, radius)
    return pac_bayes_bound(mean + np.sqrt(variance / eta), prior_kl, alpha=alpha, epsilon=epsilon)


def concentration_bound(terms: OracleTerms, *, alpha: float = 0.5) -> tuple[float, float]:
    r"""Return the bound of Corollary 2.1, and the probability with which it holds.

    Parameters
    ----------
    terms, alpha
        As in :func:`oracle_bound`.

    Returns
    -------
    bound : float
        :math:`2 (\alpha + 1) n\epsilon_n / (1 - \alpha)`; infinite if :math:`n\epsilon_n \le 2`, when it says nothing.
    confidence : float
        :math:`1 - 2 / (n\epsilon_n)`, or 0.
    """
    check_number(alpha, "alpha", 0, 1)
    if terms.radius <= 2:
        return np.inf, 0.0
    return 2 * (alpha + 1) * terms.radius / (1 - alpha), 1 - 2 / terms.radius


def misspecified_bound(
    terms: OracleTerms, kl: float, variance: float, *, alpha: float = 0.5, epsilon: float = 0.025, eta: float = 0.025
) -> float:
    r"""Return the bound of Theorem 5.1 for a wrong model, which holds with probability ``1 - epsilon - eta``.

    Let :math:`\theta^*` be the model's closest member to the truth; the bound holds for any other fixed member too.
    The paper's proof puts a factor :math:`\alpha` on `kl`, which its statement drops. This keeps it.

    Parameters
    ----------
    terms : OracleTerms
        From the moments of :math:`r_n(\theta, \theta^*)` under the truth.
    kl, variance : float
        The mean and the variance of :math:`r_n(\theta^*, \theta_0)` under the truth.
    alpha, epsilon, eta : float
        As in :func:`oracle_bound`.

    Returns
    -------
    float
        :math:`((\alpha + 1) n\epsilon_n + \alpha \, \mathrm{kl} + \alpha \sqrt{2 (n\epsilon_n + \mathrm{variance}) /
        \eta} - \log \epsilon) / (1 - \alpha)`.
    """
    check_number(kl, "kl", 0, closed="both")
    check_number(variance, "variance", 0, closed="both")
    against_truth = OracleTerms(terms.radius + kl, 2 * (terms.radius + variance), terms.radius)
    return oracle_bound(against_truth, alpha=alpha, epsilon=epsilon, eta=eta, separate=True)


def mixing_variance_bound(
    mixing: ArrayLike, step_moments: ArrayLike, first_moment: ArrayLike = 0.0, *, delta: float = 1.0
) -> Array:
    r"""Return the bound of Proposition 2.3 on :math:`\mathrm{Var} \, r_n`, with every covariance counted.

    It sums the paper's Lemma C.4 over all pairs of terms of :math:`r_n`. A step paired with itself takes the
    coefficient 1/4, and the variance of the first state's term is bounded through its moment. The result is valid for
    any chain, but grows faster than :math:`n^2` for one that does not mix, such as a stationary birth-death chain.
    The exact variance, from :mod:`skmarkov.chains`, is always smaller.

    Parameters
    ----------
    mixing : array-like of shape (n_steps,)
        The true chain's coefficients :math:`\alpha_0, \dots, \alpha_{n - 1}`, or upper bounds.
    step_moments : array-like of shape (..., n_steps) or (..., 1)
        :math:`C^{(i)}`, the mean of :math:`|\text{log ratio}|^{2 + \delta}` at each step, or one bound for all steps.
    first_moment : array-like of shape (...), default=0
        :math:`D`, the same for the first state; 0 if both chains start alike.
    delta : float, default=1
        Positive.

    Returns
    -------
    ndarray of shape (...)
        Infinite where a moment is.
    """
    check_number(delta, "delta", 0)
    mixing, steps, first = (np.asarray(value, dtype=np.float64) for value in (mixing, step_moments, first_moment))
    if mixing.ndim != 1 or not mixing.size or steps.shape[-1:] not in [(), (1,), mixing.shape]:
        raise ValueError(
            "mixing must have shape (n_steps,), and step_moments (..., n_steps) or (..., 1); "
            f"got {mixing.shape} and {steps.shape}."
        )
    if not all(np.all(value >= 0) for value in (mixing, steps, first)):
        raise ValueError("Mixing coefficients and absolute moments must be non-negative.")
    steps = np.atleast_1d(steps)
    infinite = np.isinf(steps).any(axis=-1) | np.isinf(first)
    steps, first = np.nan_to_num(steps, posinf=0), np.nan_to_num(first, posinf=0)
    total = _covariance_sum(mixing ** (delta / (2 + delta)), steps, first, delta) + first ** (2 / (2 + delta))
    return np.where(infinite, np.inf, total)[()]


def _covariance_sum(decay: Array, steps: Array, first: Array, delta: float) -> Array:
    """Sum (4 / n + 2 n**(delta / 2) (C + C' + sqrt(C C'))) * decay over all pairs but the first state with itself."""
    n = len(decay)
    kernel = np.r_[decay[:-1][::-1], 0.25 ** (delta / (2 + delta)), decay[:-1]]  # steps i, j are |i - j| - 1 apart

    def over_other_steps(values: Array) -> Array:
        if values.shape[-1] == 1:  # one value for all steps
            return values * signal.convolve(np.ones(n), kernel, "same")
        return signal.fftconvolve(values, kernel.reshape((1,) * (values.ndim - 1) + (-1,)), "same", axes=-1)

    reach, root, first = over_other_steps(np.ones(1)), np.sqrt(steps), first[..., None]
    between_steps = 2 * steps * reach + root * over_other_steps(root)
    with_first = 2 * (steps + first + root * np.sqrt(first)) * decay
    return 4 / n * np.sum(reach + 2 * decay) + 2 * n ** (delta / 2) * np.sum(between_steps + with_first, axis=-1)


def _quadrature(law: Any) -> tuple[Array, Array]:
    """Return Gauss-Hermite nodes, carried through the quantiles to the inside of the support, and their weights."""
    scores, weights = special.roots_hermitenorm(32)
    tail = special.ndtr(-np.abs(scores))
    nodes = np.where(scores < 0, law.ppf(tail), law.isf(tail))
    low, high = law.support()
    inside = (nodes > low) & (nodes < high)
    if weights[~inside].sum() > 1e-6:
        raise ValueError("rho has mass too close to an end of its support to integrate; choose a narrower law.")
    return nodes[inside], weights[inside] / weights[inside].sum()
