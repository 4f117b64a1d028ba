"""Opening the pickles of earlier formats. Nothing else in the package knows of them.

Format 1 named each class by its path, which pickle resolves before any estimator sees its state. So the paths that have
gone are put back here. Its objects are then described like today's, and their fields are brought up to date.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from skmarkov._storage.description import KIND, describe
from skmarkov._storage.kinds import CLASSES, NAMES

Part = dict[str, Any]

_GONE_SINCE_1 = {  # each path, and the kind that it is now
    "skmarkov.models.base.Settings": "ChainOptions",
    "skmarkov.models.record.Record": "Record",
    "skmarkov.models.stream.Tails": "Tails",
}
_ROLES = {"covariates": None, "time_column": None, "step": None, "exact": None, "n_clusters": 1}

for _path, _now in _GONE_SINCE_1.items():
    _module, _, _name = _path.rpartition(".")
    setattr(sys.modules.setdefault(_module, ModuleType(_module)), _name, CLASSES[_now])


def upgrade(state: Part, version: int) -> Part:
    """Return the description, in today's format, of the `state` that an estimator stored."""
    if version > 1:
        return state
    state = describe(state) | _ROLES
    for part in _parts(state, {}).values():
        if change := _FROM_1.get(_kind(part)):
            change(part)
    return _observed(state) if "family" in state else _hidden(state)


def _parts(value: Any, found: dict[int, Part]) -> dict[int, Part]:
    """Collect every dict within a description, each after those that it holds."""
    if type(value) in (list, tuple, dict) and id(value) not in found:
        for item in value.values() if isinstance(value, dict) else value:
            _parts(item, found)
        if isinstance(value, dict):
            found[id(value)] = value
    return found


def _kind(part: Part) -> str | None:
    """Return the kind of a part; for a user's subclass, that of the class which it extends."""
    kind = part.get(KIND)
    return next(NAMES[base] for base in kind.__mro__ if base in NAMES) if isinstance(kind, type) else kind


def _observed(state: Part) -> Part:
    return state | {"risk": "path"}


def _hidden(state: Part) -> Part:
    state = state | {"duration": "geometric"}
    if "posterior_" not in state:
        return state
    structure = state["_structure_"]
    n_symbols = len(state["shift_"]["symbols"])
    return state | {
        "_beta_": structure.pop("beta"),
        "_structure_": {KIND: "Structure", **structure},
        "n_components_": n_symbols,
        "evidence_": {n_symbols: state["log_partition_"]},
        "log_partition_error_": 0.0 if state["method_"] == "exact" else np.nan,
    }


def _categorical_chain(model: Part) -> None:
    """Keep the flat prior, also for rows to come, and hold the prior and the known entries with the contexts."""
    if "settings_" not in model:
        return
    settings = model["settings_"]
    model["settings_"] = settings | {"prior": {"transition": 1} | (settings["prior"] or {})}
    if "rows_" not in model:
        return
    rows, transition = model["rows_"], model["space_"]["parameters"]["transition"]
    prior = CLASSES["Backoff"].alike(rows.pop("spare"), rows["order"])  # type: ignore[attr-defined]
    if settings["fixed"] or len(rows["keys"]) == len(rows["labels"]) ** rows["order"]:
        prior = prior.with_rows(rows["keys"], np.where(np.isnan(transition["fixed"]), transition["concentration"], 1))
    rows.update(prior=describe(prior), absorbing=np.empty(0, np.intp))
    rows["fixed"] = transition["fixed"] if settings["fixed"] else None


def _conjugate_posterior(posterior: Part) -> None:
    if _kind(posterior["law"]) == "DirichletRows":
        rows, statistics = posterior["law"]["rows"], posterior["likelihood"]["statistics"]
        posterior["law"] = {KIND: "DirichletRows", "rows": rows, "statistics": statistics, "alpha": posterior["alpha"]}


def _tails(tails: Part) -> None:
    n_sequences, depth, n_columns = tails["rows"].shape
    tails.update(rows=tails["rows"].reshape(-1, n_columns), offsets=depth * np.arange(n_sequences + 1))


def _autoregression(model: Part) -> None:
    if "settings_" in model:
        model["anchor_"] = np.nan


_FROM_1: dict[str | None, Callable[[Part], None]] = {
    "models.CategoricalChain": _categorical_chain,
    "models.Autoregression": _autoregression,
    "ConjugatePosterior": _conjugate_posterior,
    "Record": lambda record: record.update(n_calls=1, has_several=True),  # the weaker claim, as it is not known
    "Tails": _tails,
}
