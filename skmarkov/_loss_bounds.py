"""The loss bound of each estimator: its draws, their one-step losses, and what they cost."""

from typing import Any

import numpy as np

from skmarkov._hidden import settings
from skmarkov._hidden.observations import Observations
from skmarkov.bounds import Certificate, loss_certificate
from skmarkov.models.runs import Runs, blocks

_LOSS_DRAWS = 64
_LABELS_KNOWN = "the labels found in the training data were known beforehand"


def observed_loss_bound(estimator: Any, runs: Runs, held_out: bool) -> Certificate:
    """Bound the one-step loss of a fitted `TemperedVBMarkov` along `runs`."""
    model, posterior = estimator.model_, estimator.posterior_
    size = posterior.affordable(_LOSS_DRAWS) if model.space_.size else 1
    draws, divergence = posterior.spread(size), float(posterior.log_ratios(size).mean())
    windows = (runs.windows(rows, model.settings_.order + 1) for rows in blocks(model.judged_rows(runs), size))
    losses = (-model.log_densities(draws, block) for block in windows)
    weights, price = np.full(size, 1 / size), estimator.record_.price
    return loss_certificate(losses, weights, divergence, price, estimator.confidence, assumptions=model.unpaid())


def hidden_loss_bound(estimator: Any, data: Observations, held_out: bool) -> Certificate:
    """Bound the one-step loss of a fitted `GibbsPosteriorSFT` along `data`."""
    predictor, closed = estimator._predictor(), estimator.loss_.closed_columns()
    found = [len(labels) for i, labels in enumerate(estimator._labels_) if labels is not None and i not in closed]
    is_paid = not found or settings.treats_labels_alike(predictor.model)
    return loss_certificate(
        predictor.certified_losses(data),
        predictor.weights,
        estimator._divergence_,
        estimator.posterior_.prior.price,
        estimator.confidence,
        unit_range=estimator.loss_.is_unit_range,
        found_labels=found if is_paid else (),
        assumptions=(_LABELS_KNOWN,) * (not is_paid or estimator._found_symbols_),
    )
