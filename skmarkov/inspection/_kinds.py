"""What the score of each column is the logarithm of: a probability, a density or neither."""

from typing import Any

import numpy as np

from skmarkov.inspection._access import read
from skmarkov.losses import ByColumns

_NAMES = {"mass": "a probability", "density": "a density"}


def by_column(scorer: Any, n_columns: int) -> dict[int, Any]:
    """Return the part of a loss or model that scores each column, in the order in which the columns are taken."""
    return scorer.by_column() if isinstance(scorer, ByColumns) else dict.fromkeys(range(n_columns), scorer)


def _scorers(estimator: Any, n_columns: int) -> dict[int, Any]:
    holder = getattr(estimator, "model_", estimator)
    return by_column(getattr(holder, "loss_", holder), n_columns)


def check_law(estimator: Any, lacking: str) -> None:
    """Refuse a fit with a loss that is known to be no law of the data, and so is `lacking` something."""
    for scorer in _scorers(estimator, 1).values():
        if scorer.likelihood_kind == "none":
            raise TypeError(
                f"The loss {scorer!r} is no negative log probability or density, so the model has no {lacking}. Use "
                "one that is, such as 'gaussian', 'student_t' or 'categorical'."
            )


def check_comparable(a: Any, b: Any, X: Any) -> None:
    """Refuse two fits whose scores of some column are of different kinds. A user's own function is trusted."""
    columns, others_columns = (table.names or np.arange(table.n_columns).tolist() for table in (read(a, X), read(b, X)))
    if columns != others_columns or a.sequence_column != b.sequence_column:
        raise ValueError(
            f"The fits must model the same columns of the same sequences. The first models {columns} with "
            f"sequence_column={a.sequence_column!r}, and the second {others_columns} with {b.sequence_column!r}."
        )
    if _exact_states(a) != _exact_states(b):
        raise ValueError(
            f"The scores cannot be compared: entering an `exact` state has a density, and `exact` is {a.exact!r} in "
            f"the first fit and {b.exact!r} in the second."
        )
    others = _scorers(b, len(columns))
    for column, scorer in _scorers(a, len(columns)).items():
        first = _name(scorer)
        second = _name(others[column])
        if first and second and first != second:
            raise ValueError(
                f"The scores cannot be compared: column {columns[column]!r} is scored by {first} in the first fit, "
                f"and by {second} in the second. Give both fits probabilities (for labels and counts), or densities."
            )


def _exact_states(estimator: Any) -> set[Any]:
    return set() if estimator.exact is None else set(np.ravel(estimator.exact).tolist())


def _name(scorer: Any) -> str | None:
    kind = scorer.likelihood_kind
    return f"the loss {scorer!r}" if kind == "none" else _NAMES.get(kind, kind)
