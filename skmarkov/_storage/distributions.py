"""SciPy's distributions as the public calls that make them, since their own pickles name private classes."""

from typing import Any

from scipy import stats

_MULTIVARIATE = {
    type(stats.dirichlet([1, 1])): ("dirichlet", ["alpha"]),
    type(stats.invwishart(1, 1)): ("invwishart", ["df", "scale"]),
    type(stats.wishart(1, 1)): ("wishart", ["df", "scale"]),
}
_FROZEN = type(stats.norm()), type(stats.poisson(1))
_LISTED = type(stats.rv_discrete(values=([0], [1])))


def recipe(value: Any) -> dict[str, Any] | None:
    """Return the arguments by which `follow` makes `value`, or None if it is no distribution of SciPy's."""
    if type(value) in _FROZEN:
        return {"family": value.dist, "args": value.args, "kwargs": value.kwds}
    if type(value) in _MULTIVARIATE:
        family, names = _MULTIVARIATE[type(value)]
        return {"family": family, "kwargs": {name: getattr(value, name) for name in names}}
    if type(value) is _LISTED:
        return {"family": "rv_discrete", "kwargs": {"values": (value.xk, value.pk)}}

    name = getattr(value, "name", "") if isinstance(value, stats.rv_continuous | stats.rv_discrete) else ""
    return {"family": name} if name and type(getattr(stats, name, None)) is type(value) else None


def follow(family: Any, args: tuple = (), kwargs: dict[str, Any] | None = None) -> Any:
    """Return a family, or the one of this name in `scipy.stats`; with `kwargs`, the result of calling it."""
    family = getattr(stats, family) if isinstance(family, str) else family
    return family if kwargs is None else family(*args, **kwargs)
