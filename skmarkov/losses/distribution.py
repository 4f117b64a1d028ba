"""A loss from any family of SciPy's."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import stats

from skmarkov._typing import Array
from skmarkov.losses.base import Setting
from skmarkov.losses.family import DIMS, FamilyLoss, per_column
from skmarkov.parameters import Entrywise, Parameter

_PROBES = 64  # draws of the priors under which the support is examined


class Distribution(FamilyLoss):
    """Independent columns from a family of ``scipy.stats``, whose arguments differ by symbol and column.

    Parameters
    ----------
    family : scipy.stats.rv_continuous or rv_discrete
        Not frozen: ``stats.weibull_min``, say.
    priors : dict
        By SciPy's name for each argument, a number, or the frozen prior of a parameter (n_symbols, n_columns).
        ``loc`` and ``scale`` may be left at 0 and 1.

    Examples
    --------
    >>> from scipy import stats
    >>> wind = Distribution(stats.weibull_min, {"scale": stats.lognorm(2, scale=5), "c": stats.lognorm(1)})
    >>> successes = Distribution(stats.binom, {"n": 20, "p": stats.uniform()})
    """

    remedy = "Choose another family, shift it by `loc`, or for exact zeros wrap it in losses.ZeroInflated."

    def __init__(self, family: Any, priors: Mapping[str, Any]) -> None:
        self.family = family
        self.priors = priors

    @property
    def likelihood_kind(self) -> str:  # type: ignore[override]
        return "mass" if isinstance(self.family, stats.rv_discrete) else "density"

    @property
    def names_(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(name for name, prior in self.priors.items() if not isinstance(prior, Real))

    @property
    def needs(self) -> str:  # type: ignore[override]
        low, high = self.ends_
        numbers = "whole numbers" if self.likelihood_kind == "mass" else "numbers"
        return f"{numbers} in the support of {self.family.name}, {low:g} to {high:g}"

    def prepare(self, setting: Setting) -> dict[str, Parameter]:
        self._check_arguments()
        self._find_support(self.parameters(setting))
        return super().prepare(setting)

    def _check_arguments(self) -> None:
        if not isinstance(self.family, stats.rv_continuous | stats.rv_discrete):
            raise TypeError(
                f"family must be one of scipy.stats, not frozen, such as stats.weibull_min; got {self.family!r}."
            )
        required = self.family.shapes.split(", ") if self.family.shapes else []
        optional = ["loc"] if self.likelihood_kind == "mass" else ["loc", "scale"]
        is_complete = isinstance(self.priors, Mapping) and {*required} <= {*self.priors} <= {*required, *optional}
        if not is_complete or not self.names_:
            raise ValueError(
                f"priors must be a dict of the arguments of {self.family.name}, which needs {required} and may have "
                f"{optional}. Give each a number or a prior, and at least one a prior; got {self.priors!r}."
            )

    def _find_support(self, parameters: dict[str, Parameter]) -> None:
        """Keep the ends of the support that no parameter moves, and which of them has no finite loss."""
        rng = np.random.default_rng(0)
        draws = {name: each.constrain(each.draw(_PROBES, rng)).ravel() for name, each in parameters.items()}
        low, high = np.broadcast_arrays(*self.family.support(**self.law(**draws)[1]))
        if np.isnan(low).any():
            raise ValueError(f"The priors reach values that {self.family.name} does not admit. Narrow their support.")
        self.ends_ = (
            low.min() if np.all(low == low.min()) else -np.inf,
            high.max() if np.all(high == high.max()) else np.inf,
        )
        self.open_ends_ = [end for end in self.ends_ if not np.isfinite(self.loss_of(np.array(end), **draws)).all()]

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        return {name: Entrywise.of(self.priors[name], per_column(setting), DIMS) for name in self.names_}

    def supports(self, values: Array) -> Array:
        is_inside = (values >= self.ends_[0]) & (values <= self.ends_[1]) & ~np.isin(values, self.open_ends_)
        return is_inside & (values % 1 == 0) if self.likelihood_kind == "mass" else is_inside

    def law(self, **params: Array) -> tuple[Any, dict[str, Array]]:
        return self.family, {**self.priors, **params}

    def loss_of(self, values: Array, **params: Array) -> Array:
        family, arguments = self.law(**params)
        with np.errstate(all="ignore"):
            logs = (family.logpmf if self.likelihood_kind == "mass" else family.logpdf)(values, **arguments)
        return np.where(logs < np.inf, -logs, np.inf)
