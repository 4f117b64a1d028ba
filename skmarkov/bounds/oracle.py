r"""The bounds of Banerjee, Rao and Honnappa, which need the true parameter :math:`\theta_0`.

They come from *PAC-Bayes bounds on variational tempered posteriors for Markov models*, and each bounds the risk
:math:`E_\rho D_\alpha(P_\theta \| P_{\theta_0})` of a whole path, in nats. The log-likelihood ratio
:math:`r_n(\theta, \theta_0)` is :math:`\log(p_{\theta_0} / p_\theta)`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, signal
from sklearn.utils.validation import check_is_fitted

from skmarkov._checks import check_number
from skmarkov._sequences.labelled import by_label
from skmarkov._typing import Array, Draws
from skmarkov.bounds import _laws

__all__ = [
    "OracleTerms",
    "best_oracle_terms",
    "concentration_bound",
    "misspecified_bound",
    "mixing_variance_bound",
    "oracle_bound",
    "oracle_terms",
    "pac_bayes_bound",
    "pac_bayes_terms",
    "parameter_moment",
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
    r"""Integrate the three terms over a law :math:`\rho_n` of the parameter.

    Up to 5 free coordinates the rule is Gauss's. Above, 4,096 of Sobol's points give about 3 digits.

    Parameters
    ----------
    moments : callable
        Maps parameter values (m, ...) to the mean (m,) and the variance (m,) of :math:`r_n`, as smooth functions.
    rho, prior : frozen scipy.stats distribution, or a list of them
        :math:`\rho_n` and :math:`\pi`: ``dirichlet``, ``multivariate_normal``, or continuous and univariate, with a
        law for each entry of its arguments. A list holds independent laws, such as those of a matrix's rows.

    Returns
    -------
    OracleTerms
        All infinite if `rho` reaches outside the support of `prior`.
    """
    prior_kl = _laws.divergence(rho, prior)
    if prior_kl == np.inf:
        return OracleTerms(np.inf, np.inf, np.inf)
    theta, weights = _laws.quadrature(rho)
    mean, variance, _ = np.broadcast_arrays(*moments(theta), weights)
    return OracleTerms(float(weights @ mean), float(weights @ variance), prior_kl)


def best_oracle_terms(moments: Moments, centre: ArrayLike, prior: Any) -> OracleTerms:
    """Return the terms of the law with mean `centre` whose width makes the radius least.

    The paper fixes the sum of a Beta law's two shapes at n. This searches over it, with every shape at least 1.

    Parameters
    ----------
    moments : callable
        As in :func:`oracle_terms`.
    centre : float or array-like
        The true parameter, or for a wrong model the one closest to the truth.
    prior : frozen scipy.stats distribution, or a list of them
        It sets the family: Beta laws scaled to a bounded support, Dirichlet laws (for each row of a matrix), or
        multivariate normal laws with a multiple of its covariance.

    Returns
    -------
    OracleTerms
        Valid for any variational family that holds such laws, and for the exact tempered posterior.
    """
    mean = np.asarray(centre, dtype=np.float64)

    def terms(log_tightness: float) -> OracleTerms:
        return oracle_terms(moments, _laws.centred(prior, mean, np.exp(log_tightness)), prior)

    best = optimize.minimize_scalar(lambda x: -1 / (1 + terms(x).radius), bounds=(0, 25))  # finite at any radius
    return terms(best.x)


def parameter_moment(function: Callable[[Array], ArrayLike], rho: Any, power: float) -> Array:
    r"""Return :math:`\int |f|^{\text{power}} \, d\rho_n`, which Assumption 3.1 and Proposition 3.1 bound by C / n.

    Parameters
    ----------
    function : callable
        Maps parameter values (m, ...) to :math:`f(\theta, \theta_0)`, of shape (m,) or (m, n_functions).
    rho : frozen scipy.stats distribution, or a list of them
        As in :func:`oracle_terms`.
    power : float
        The paper's :math:`2 + \delta`.

    Returns
    -------
    float or ndarray of shape (n_functions,)
        To about 3 digits, since the integrand has a kink.
    """
    check_number(power, "power", 0)
    theta, weights = _laws.quadrature(rho)
    return weights @ np.abs(function(theta)) ** power


def pac_bayes_terms(estimator: Any, truth: Mapping[str, ArrayLike] | float) -> tuple[float, float]:
    r"""Return the two terms of Proposition 2.1 for a fitted posterior, on its training data.

    Parameters
    ----------
    estimator : fitted TemperedVBMarkov
    truth : dict or float
        The true parameters, shaped like the means of ``posterior_``; fixed ones may be left out. For a truth outside
        the model, its log-likelihood of the steps that the fit scores.

    Returns
    -------
    log_ratio : float
        :math:`\int r_n \, d\rho`.
    prior_kl : float
        :math:`\mathrm{KL}(\rho \| \pi)`, plus the price of whatever the fit took from the data, such as a learned
        prior: the proposition needs a prior that was fixed beforehand.
    """
    check_is_fitted(estimator)
    if not hasattr(estimator, "record_"):
        raise TypeError(f"Proposition 2.1 is about a TemperedVBMarkov; got a {type(estimator).__name__}.")
    likelihood = estimator.record_.likelihood
    averages = estimator.posterior_.averages(likelihood)
    if isinstance(truth, Mapping):
        truth = likelihood(_as_draw(truth, estimator.posterior_))[0]
    return float(truth - averages.log_likelihood), float(averages.divergence + estimator.record_.price)


def _as_draw(values: Mapping[str, Any], posterior: Any) -> Draws:
    """Return the user's values of a posterior's parameters, with the fixed ones, as one draw."""
    if unknown := [name for name in values if name not in posterior]:
        raise ValueError(f"truth names {unknown}, but the parameters are {list(posterior)}.")
    draw = {}
    for name, parameter in posterior.prior.items():
        axes = [posterior.coords.get(dim) for dim in parameter.dims]
        draw[name] = parameter.shaped(by_label(values[name], axes, name) if name in values else parameter.fixed)[None]
        if np.isnan(draw[name]).any():
            raise ValueError(f"truth lacks values for {name!r}, which is not fixed.")
    return draw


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
