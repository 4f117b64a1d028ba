"""What the score of each column is the logarithm of: a probability, a density or neither."""

from typing import Any

from skmarkov.gibbs import GibbsPosteriorSFT
from skmarkov.losses import ByColumns

_NAMES = {"mass": "a probability", "density": "a density"}


def scorers(estimator: Any) -> dict[int, Any]:
    """Return the loss or model that scores each column of a fit, in the order in which the columns are taken."""
    scorer = estimator.loss_ if isinstance(estimator, GibbsPosteriorSFT) else estimator.model_
    if isinstance(scorer, ByColumns):
        return scorer.by_column()
    return dict.fromkeys(range(estimator.n_features_in_ - (estimator.sequence_column is not None)), scorer)


def check_law(estimator: Any, lacking: str) -> None:
    """Refuse a fit with a loss that is known to be no law of the data, and so is `lacking` something."""
    for scorer in scorers(estimator).values():
        if scorer.likelihood_kind == "none":
            raise TypeError(
                f"The loss {scorer!r} is no negative log probability or density, so the model has no {lacking}. Use "
                "one that is, such as 'gaussian', 'student_t' or 'categorical'."
            )


def check_comparable(a: Any, b: Any) -> None:
    """Refuse two fits whose scores of some column are of different kinds. A user's own function is trusted."""
    if a.sequence_column != b.sequence_column:
        raise ValueError(
            f"The fits read X differently: their sequence_column is {a.sequence_column!r} and {b.sequence_column!r}."
        )
    others = scorers(b)
    for column, scorer in scorers(a).items():
        first = _name(scorer)
        second = _name(others[column])
        if first and second and first != second:
            raise ValueError(
                f"The scores cannot be compared: column {column} is scored by {first} in the first fit, and by "
                f"{second} in the second. Give both fits probabilities (for labels and counts), or densities."
            )


def _name(scorer: Any) -> str | None:
    kind = scorer.likelihood_kind
    return f"the loss {scorer!r}" if kind == "none" else _NAMES.get(kind, kind)
