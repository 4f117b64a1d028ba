"""From the settings and first rows of a `TemperedVBMarkov` to its model, and those that its certificate assumes."""

import warnings
from numbers import Integral
from typing import Any

from sklearn.utils import check_scalar

from skmarkov._frequencies import can_repeat, repeated
from skmarkov._joined import EmissionChain, LabelChain, QueueChain
from skmarkov._sequences import Sequences
from skmarkov._typing import Array
from skmarkov.bounds.record import Record
from skmarkov.losses import Loss
from skmarkov.models import MODELS, BirthDeath, CategoricalChain, ChainModel
from skmarkov.models.base import ChainOptions
from skmarkov.models.orders import Order, choose_order
from skmarkov.models.selection import Choice, choose_model
from skmarkov.thermo import PotentialFamily

MAX_ORDER = 1000


def as_model(model: Any, name: str, *others: str) -> Any:
    """Return the model that a setting names, or holds."""
    if isinstance(model, Loss):
        return EmissionChain(model)
    if isinstance(model, PotentialFamily):
        return LabelChain(potential=model)
    if isinstance(model, ChainModel):
        return model
    if not isinstance(model, str) or model not in MODELS:
        raise ValueError(f"{name} must be one of {[*others, *MODELS]} or an object of skmarkov.models; got {model!r}.")
    return MODELS[model]()


def is_auto(setting: Any) -> bool:
    """Tell whether a setting is left to the data."""
    return isinstance(setting, str) and setting == "auto"


def _settings(estimator: Any) -> ChainOptions:
    """Return what the estimator asks of its model; at order 1 while the order is still to be chosen."""
    order = 1 if is_auto(estimator.order) else int(estimator.order)
    is_stationary = estimator.initial == "stationary"
    return ChainOptions(order, is_stationary, estimator.prior, estimator.fixed, estimator.family, estimator.design_)


def choose(estimator: Any, table: Sequences, weights: Array | None) -> Choice:
    """Return the model for these first rows, with the covariates, times and clusters that the estimator asks for."""
    choice = _choose_family(estimator, table, weights)
    model = choice.model
    structure = {"exact": estimator.exact, "n_clusters": estimator.n_clusters}
    needs_structure = estimator.exact is not None or estimator.n_clusters > 1 or table.elapsed is not None
    if isinstance(model, LabelChain):
        return Choice(model.set_params(**structure))
    if not needs_structure and (estimator.design_ is None or model.takes_covariates):
        return choice
    if isinstance(model, BirthDeath) and table.elapsed is not None and _suits_a_queue(estimator):
        return Choice(QueueChain(model.lower, model.upper, estimator.exact), price=choice.price)
    if isinstance(model, CategoricalChain) or (is_auto(estimator.model) and model.has_states):
        words = getattr(model, "states", None), getattr(model, "forbidden", None)
        return Choice(LabelChain(*words, **structure), price=choice.price)
    if table.elapsed is not None:
        raise ValueError(f"{model!r} has no form in continuous time. Set `step` to put the times on a grid.")
    if estimator.exact is not None or (estimator.design_ is not None and not model.takes_covariates):
        raise ValueError(f"{model!r} takes no `covariates` or `exact`. For labels, set model='categorical'.")
    if len(table.offsets) > 2:
        raise ValueError(
            f"{model!r} takes no `n_clusters`. For labels, set model='categorical'. For types of numeric series, use "
            "GibbsPosteriorSFT('autoregressive', n_components=n, fixed={'transition': numpy.eye(n)})."
        )
    warnings.warn("One sequence is of one type, so `n_clusters` has no effect.", UserWarning, stacklevel=5)
    return choice


def _suits_a_queue(estimator: Any) -> bool:
    """Tell whether a count is a queue: if the user says so, or if it is seen to move by one at every event."""
    is_plain = estimator.n_clusters == 1 and estimator.design_ is None
    return is_plain and (
        not is_auto(estimator.model) or (isinstance(estimator.exact, str) and estimator.exact == "all")
    )


def _choose_family(estimator: Any, table: Sequences, weights: Array | None) -> Choice:
    if not is_auto(estimator.model):
        return Choice(as_model(estimator.model, "model", "auto"))
    if weights is None or table.kinds != ("integer",):
        return choose_model(table, _settings(estimator))
    if can_repeat(table, weights):
        return choose_model(repeated(table, weights), _settings(estimator))
    return Choice(CategoricalChain())  # no other model takes such weights


def open_record(estimator: Any, choice: Choice, table: Sequences, weights: Array | None) -> Record:
    """Set the model up for data like `table`, with no rows yet."""
    if weights is not None and not choice.model.takes_weights:
        table = repeated(table, weights)
        weights = None
    settings = _settings(estimator)
    reference = estimator.reference
    chosen = Order(choice.model, settings.order, settings.order)
    if isinstance(reference, Integral):
        least = 0 if is_auto(estimator.order) else settings.order
        reference = int(check_scalar(reference, "reference", Integral, min_val=least, max_val=MAX_ORDER))
    if is_auto(estimator.order):
        most = reference if isinstance(reference, int) else MAX_ORDER
        chosen = choose_order(choice.model, table, weights, settings, most)
    if reference is None and chosen.assumes > chosen.order:
        reference = chosen.assumes
    model = chosen.model.prepare(table, settings._replace(order=chosen.order))
    price = choice.price + chosen.price
    plain = ChainOptions(chosen.order, design=settings.design)
    if reference is None:
        return Record(
            model, tuple(rival.prepare(table, plain) for rival in choice.rivals), price, order_price=chosen.price
        )
    if isinstance(reference, int):
        wider = chosen.model.widened().prepare(table, plain._replace(order=max(reference, chosen.order)))
    else:
        wider = as_model(reference, "reference").prepare(table, plain)
    if {model.likelihood_kind, wider.likelihood_kind} == {"mass", "density"}:
        raise ValueError(f"reference={wider!r} cannot hold {model!r}: one has densities, the other masses.")
    return Record(model, (wider,), price, with_starts=False, order_price=chosen.price)
