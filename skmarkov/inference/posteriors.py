"""The posteriors of an observed chain: variational, in closed form, or as weighted draws."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skmarkov._draws import take
from skmarkov._marginals import ScaledBeta
from skmarkov._typing import Array, Draws, Seed
from skmarkov.inference.factors import Dirichlet
from skmarkov.inference.products import Product
from skmarkov.inference.sampler import resample
from skmarkov.inference.target import Likelihood, Target
from skmarkov.inference.variational import even_normals, normal_rule
from skmarkov.parameters.base import MAX_PARAMETER_ENTRIES
from skmarkov.parameters.bounded import Interval
from skmarkov.posterior import Posterior, WeightedDraws

_SUMMARY_DRAWS = 2048


class Averages(NamedTuple):
    """Posterior means of the log-likelihood and of log(posterior / prior), and the covariance of their errors."""

    log_likelihood: float
    divergence: float
    covariance: Array = np.zeros((2, 2))

    def elbo(self, alpha: float) -> float:
        """Return alpha * E log-likelihood - KL."""
        return float(alpha * self.log_likelihood - self.divergence)

    def error(self, alpha: float) -> float:
        """Return the standard error of `elbo`."""
        return float(np.sqrt(abs([alpha, -1] @ self.covariance @ [alpha, -1])))


class TemperedPosterior(Posterior):
    """A posterior that knows what a certificate needs: its mean log-likelihood and its divergence from the prior."""

    law: Any = None

    @abstractmethod
    def averages(self, likelihood: Likelihood) -> Averages:
        """Average the log-likelihood of some steps, and the log ratio to the prior."""

    @abstractmethod
    def sample_with_ratios(self, size: int, rng: np.random.Generator) -> tuple[Draws, Array]:
        """Return random draws, and log(posterior / prior) at each."""

    def spread(self, size: int) -> Draws:
        """Return `size` equally weighted draws, the same at every call."""
        return self.sample(size, random_state=0)

    def quadrature(self) -> tuple[Draws, Array]:
        """Return draws and weights for an accurate average."""
        return self.spread(_SUMMARY_DRAWS), np.full(_SUMMARY_DRAWS, 1 / _SUMMARY_DRAWS)

    def affordable(self, size: int) -> int:
        """Return `size`, or as many draws as fit in a modest amount of memory."""
        return int(
            np.clip(
                MAX_PARAMETER_ENTRIES // max(sum(math.prod(value.shape) for value in self.prior.values()), 1), 2, size
            )
        )


class VariationalPosterior(TemperedPosterior):
    """The best product of factors on the unconstrained coordinates of a model's parameters.

    Parameters
    ----------
    target : Target
    product : Product
    """

    def __init__(self, target: Target, product: Product) -> None:
        super().__init__(target.space, target.coords)
        self.product = product
        self.is_smooth = target.is_smooth

    def sample(self, size: int = 1, random_state: Seed = None) -> Draws:
        self.prior.check_draws(size)
        normals = np.random.default_rng(random_state).standard_normal((size, self.product.n_normals))
        return self.prior.constrain(self.product.transport(normals))

    @cached_property
    def _points(self) -> Array:
        return self.product.transport(even_normals(_SUMMARY_DRAWS, self.product.n_normals))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_points"}

    def spread(self, size: int) -> Draws:
        return self.prior.constrain(self._points[:size])

    def _weighted_draws(self) -> tuple[Draws, None]:
        return self.spread(_SUMMARY_DRAWS), None

    def __getitem__(self, name: str) -> Any:
        parameter, factor = self.prior.get(name), self.product.factors[0]
        if isinstance(parameter, Interval) and isinstance(factor, Dirichlet) and parameter.size == self.prior.size == 1:
            a, b = (np.full(parameter.shape, value)[()] for value in factor.concentration)
            return ScaledBeta(a, b, parameter.low, parameter.high - parameter.low)
        return super().__getitem__(name)

    def _log_ratios(self, points: Array) -> Array:
        return self.product.measure(points)[0] - self.prior.log_density(points)

    def sample_with_ratios(self, size: int, rng: np.random.Generator) -> tuple[Draws, Array]:
        points = self.product.transport(rng.standard_normal((size, self.product.n_normals)))
        return self.prior.constrain(points), self._log_ratios(points)

    def _rule(self) -> tuple[Array, Array]:
        """Return points that the optimiser did not see, and their weights."""
        normals, weights = normal_rule(512 if self.is_smooth else 1024, self.product.n_normals, 0, self.is_smooth)
        return self.product.transport(normals), weights

    def quadrature(self) -> tuple[Draws, Array]:
        points, weights = self._rule()
        return self.prior.constrain(points), weights

    def averages(self, likelihood: Likelihood) -> Averages:
        points, weights = self._rule()
        terms = np.array([likelihood(self.prior.constrain(points)), self._log_ratios(points)])
        expected, divergence = map(float, terms @ weights)
        if weights[0] != weights[1] or not np.isfinite(terms).all():
            return Averages(expected, divergence)
        pairs = terms.reshape(2, -1, 2).mean(2)  # taken as independent, which overstates the error of a Sobol sequence
        return Averages(expected, divergence, np.cov(pairs) / pairs.shape[1])


class ExactPosterior(TemperedPosterior):
    """The tempered posterior itself, whose ratio to the prior is the tempered likelihood over the evidence.

    Attributes
    ----------
    log_evidence : float
        The log of the prior mean of the tempered likelihood.
    """

    likelihood: Likelihood
    alpha: float
    log_evidence: float

    @abstractmethod
    def _expected(self, likelihood: Likelihood) -> float: ...

    def averages(self, likelihood: Likelihood) -> Averages:
        own = self._expected(self.likelihood)
        is_own = likelihood.statistics is self.likelihood.statistics
        return Averages(own if is_own else self._expected(likelihood), max(self.alpha * own - self.log_evidence, 0.0))

    def sample_with_ratios(self, size: int, rng: np.random.Generator) -> tuple[Draws, Array]:
        draws = self.sample(size, rng)
        return draws, self.alpha * self.likelihood(draws) - self.log_evidence


class ConjugatePosterior(ExactPosterior):
    """The tempered posterior in closed form.

    Parameters
    ----------
    target : Target
    law : object
        With ``log_evidence``, ``sample``, ``marginal`` and ``expected_log_likelihood``.
    likelihood : Likelihood
        That of which `law` is the exact posterior.
    """

    def __init__(self, target: Target, law: Any, likelihood: Likelihood) -> None:
        super().__init__(target.space, target.coords)
        self.likelihood = likelihood
        self.alpha = target.alpha
        self.law = law
        self.log_evidence = law.log_evidence

    def sample(self, size: int = 1, random_state: Seed = None) -> Draws:
        self.prior.check_draws(size)
        return self.law.sample(size, np.random.default_rng(random_state))

    def _weighted_draws(self) -> tuple[Draws, None]:
        return self.spread(self.affordable(4000)), None

    def __getitem__(self, name: str) -> Any:
        return (name in self.prior and self.law.marginal(name)) or super().__getitem__(name)

    def _expected(self, likelihood: Likelihood) -> float:
        return self.law.expected_log_likelihood(likelihood.statistics)


class SampledPosterior(WeightedDraws, ExactPosterior):
    """The tempered posterior as weighted draws.

    Parameters
    ----------
    target : Target
    points : ndarray of shape (n_draws, n_coordinates)
    weights : ndarray of shape (n_draws,)
    log_evidence, ess : float
    """

    def __init__(self, target: Target, points: Array, weights: Array, log_evidence: float, ess: float) -> None:
        super().__init__(target.space, target.space.constrain(points), weights, ess, target.coords)
        self.likelihood = target.likelihood
        self.alpha = target.alpha
        self.log_evidence = log_evidence

    def spread(self, size: int) -> Draws:
        chosen = resample(self.weights, size, np.random.default_rng(0))
        return take(self.draws, chosen)

    def quadrature(self) -> tuple[Draws, Array]:
        return self.draws, self.weights

    def _expected(self, likelihood: Likelihood) -> float:
        return float(self.weights @ likelihood(self.draws))
