"""The one place where inspection reads the private parts of an estimator."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from skmarkov._base import SequenceEstimator
from skmarkov._core.model import JointModel
from skmarkov._core.observations import Observations
from skmarkov._core.predictor import Predictor
from skmarkov._hidden.settings import cut_at_seams
from skmarkov._sequences import Sequences
from skmarkov._typing import Seed
from skmarkov.gibbs import GibbsPosteriorSFT
from skmarkov.models.runs import Runs
from skmarkov.tempered import TemperedVBMarkov


class HiddenView(NamedTuple):
    """Some data as a hidden fit reads them, with that fit's model and draws."""

    table: Sequences
    data: Observations
    predictor: Predictor


def check_estimator(estimator: Any) -> None:
    """Refuse anything but an estimator of this package."""
    if not isinstance(estimator, SequenceEstimator):
        raise TypeError(
            f"Expected a TemperedVBMarkov or a GibbsPosteriorSFT; got {type(estimator).__name__}. Of a Pipeline pass "
            "the last step with the transformed X, and of a search its best_estimator_."
        )


def read(estimator: SequenceEstimator, X: Any) -> Sequences:
    """Return the columns of `X` that a fit models."""
    return estimator._read(X)


def hidden_view(estimator: GibbsPosteriorSFT, X: Any) -> HiddenView:
    """Read `X` for a fitted hidden model."""
    table = estimator._read(X)
    return HiddenView(table, estimator._observe(table), estimator._predictor())


def hidden_problem(estimator: GibbsPosteriorSFT, X: Any, symbols: Any) -> tuple[JointModel, Observations]:
    """Return the model and the data of ``estimator.fit(X, symbols=symbols)``, which must have just been called."""
    table = estimator._read(X)
    with warnings.catch_warnings(action="ignore"):  # the fit has given them
        model, data = estimator._set_up(table, None if symbols is None else table.align(symbols))
        return model, cut_at_seams(model, data)


def observed_view(estimator: TemperedVBMarkov, X: Any) -> tuple[Sequences, Runs]:
    """Read `X` for a fitted observed chain."""
    table = estimator._read(X)
    return table, estimator._runs(table)


def generator(estimator: SequenceEstimator, random_state: Seed) -> np.random.Generator:
    """Return the generator of `random_state`, or by default the estimator's."""
    return estimator._rng(random_state)
