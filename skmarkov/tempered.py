"""The estimator for a Markov chain that is observed."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from skmarkov._answers import TransitionAnswers
from skmarkov._base import SequenceEstimator
from skmarkov._callbacks import with_callbacks
from skmarkov._checks import check_number, check_numbers, check_option
from skmarkov._draws import matrix_power
from skmarkov._frequencies import read_counts, read_weights, repeated
from skmarkov._joined import JoinedChain
from skmarkov._loss_bounds import observed_loss_bound
from skmarkov._opening import MAX_ORDER, as_model, choose, is_auto, open_record
from skmarkov._sequences import Sequences, holds_several
from skmarkov._stream import Tails
from skmarkov._typing import Array, Draws, Seed
from skmarkov.bounds import Certificate
from skmarkov.bounds.record import Record
from skmarkov.bounds.renyi import renyi_certificate
from skmarkov.chains import square_matrix
from skmarkov.inference.calibration import calibrated_alpha
from skmarkov.inference.families import FAMILIES
from skmarkov.inference.posteriors import Averages, TemperedPosterior
from skmarkov.losses import Loss
from skmarkov.models import MODELS, CategoricalChain, ChainModel
from skmarkov.models.runs import Cuts, Runs
from skmarkov.models.selection import Choice, check_still_labels
from skmarkov.models.target import ChainTarget, StepDensities
from skmarkov.thermo import PotentialFamily

MAX_HORIZON = 100_000
_CARRIED = 9  # rows beyond the order that a stream keeps, since the check of the certificate looks further back


def _may_have_states(estimator: "TemperedVBMarkov") -> bool:
    model = getattr(estimator, "model_", estimator.model)
    return not isinstance(model, Loss) and getattr(
        MODELS.get(model) if isinstance(model, str) else model, "has_states", True
    )


class TemperedVBMarkov(TransitionAnswers, SequenceEstimator):
    """Tempered variational Bayes for an observed Markov chain, with a bound on its risk.

    The posterior maximises ``alpha * E[log-likelihood] - KL(posterior || prior)`` over a family. Rows of `X` are
    time steps, oldest first; a list of arrays is several sequences. See the :doc:`user guide </observed>`.

    Parameters
    ----------
    alpha : float in (0, 1] or "calibrate", default=0.5
        The power of the likelihood. 1 is ordinary Bayes, and less widens the posterior. "calibrate" picks the
        largest value at which intervals still cover if the model is wrong.
    family : {"beta", "gaussian", "meanfield", "exact"}, default="beta"
        "beta" gives each parameter its natural factor: Beta, Dirichlet, Gamma or Gaussian, sheared if parameters are
        correlated. "gaussian" (with a full covariance) and "meanfield" work on unconstrained coordinates. "exact" is
        the tempered posterior itself.
    model : {"auto", "birth_death", "categorical", "autoregressive"} or object, default="auto"
        See :mod:`skmarkov.models`. "auto" takes labels as a categorical chain and fractions or several columns as an
        autoregression. For one column of whole numbers it compares marginal likelihoods. A loss that is a law, or
        a family of potentials, serves as a model too.
    order : int or "auto", default=1
        How many earlier steps a step depends on. 0 makes the steps independent. "auto" averages over context trees
        for labels (:class:`~skmarkov.models.ContextTree`), and compares marginal likelihoods for an autoregression.
    prior : dict, optional
        By parameter name: a frozen ``scipy.stats`` distribution, or Dirichlet concentrations for ``transition``.
        The default priors follow the units of the data. That of ``transition`` is learned from them, absorbing states
        included; ``{"transition": 1}`` is the flat one.
    fixed : dict, optional
        Known values by parameter name. NaN leaves an entry free.
    initial : {"given", "stationary"}, default="given"
        Whether to condition on the first steps of each sequence, or to score them under the invariant law.
    risk : {"path", "forecast"}, default="path"
        What `risk_bound_` bounds: the divergence between the laws of whole paths, and so the one-step forecasts too;
        or only the forecasts, more sharply.
    risk_order : float in (0, 1), default=0.5
        The order of the Rényi divergence that `risk_bound_` bounds.
    reference : int, str or ChainModel, optional
        A higher order or a wider model, which the certificate assumes in place of the fitted one. Set it to the
        largest order when searching over `order`.
    confidence : float in (0, 1), default=0.95
        Of the certificates.
    sequence_column : str, optional
        The column of a long data frame that says which sequence each row belongs to.
    covariates : str or list of str, optional
        Columns that are inputs and are never modelled; positions, for an array. The move out of a row depends on that
        row's. See :doc:`/covariates`.
    time_column : str, optional
        When each row was seen: numbers, or dates, which count in days. Without `step`, the chain runs in
        :doc:`continuous time </continuous>`.
    step : number, timedelta or str, optional
        Puts `time_column` on a grid, whose skipped steps are summed over.
    exact : state, list of states or "all", optional
        In continuous time, the states whose every entry has a row at its exact time, such as death.
    n_clusters : int, default=1
        The number of types of sequence, each with its own transitions and start law.
    random_state : int, Generator or RandomState, optional
        For ``family="exact"`` where it has no closed form, and for `sample` and `forecast`. Other fits are
        deterministic.

    Attributes
    ----------
    posterior_ : Posterior
        ``posterior_[name]`` has ``mean()``, ``std()`` and ``interval()``.
    model_ : ChainModel
        The model that was fitted.
    order_ : int
    alpha_ : float
    elbo_ : float
        The objective, on the steps that the certificate covers. For the exact posterior it is the log of the prior
        mean of the tempered likelihood. A learned prior's price is taken off, so that orders can be compared.
    risk_bound_ : float
        A bound on the posterior mean of the Rényi divergence from the true chain, in nats a step. Infinite if the data
        refute the model; then ``certificate_.refuted`` is True.
    certificate_ : Certificate
        That bound with its assumptions and terms; it prints as a sentence.
    states_ : ndarray of shape (n_states,)
        For a model with states.
    transition_matrix_ : ndarray of shape (n_contexts, n_states)
        For a model with states, the posterior mean.
    contexts_ : ndarray of shape (n_contexts, order)
        For a categorical chain, the labels that select each row of `transition_matrix_`, oldest first.
    n_iter_ : int
    converged_ : bool
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_columns,)
        If `X` had names.

    References
    ----------
    Banerjee, Rao and Honnappa, "PAC-Bayes bounds on variational tempered posteriors for Markov models".

    Examples
    --------
    >>> weather = ["dry", "dry", "wet", "wet", "wet", "dry", "dry", "dry", "wet", "dry"]
    >>> chain = TemperedVBMarkov(alpha=1).fit(weather)
    >>> chain.transition_matrix_.round(2)
    array([[0.57, 0.43],
           [0.5 , 0.5 ]])
    """

    record_: Record
    tails_: Tails
    model_: ChainModel

    def __init__(
        self,
        alpha: float | str = 0.5,
        family: str = "beta",
        *,
        model: str | ChainModel | Loss | PotentialFamily = "auto",
        order: int | str = 1,
        prior: dict[str, Any] | None = None,
        fixed: dict[str, Any] | None = None,
        initial: str = "given",
        risk: str = "path",
        risk_order: float = 0.5,
        reference: int | str | ChainModel | None = None,
        confidence: float = 0.95,
        sequence_column: Any = None,
        covariates: Any = None,
        time_column: Any = None,
        step: Any = None,
        exact: Any = None,
        n_clusters: int = 1,
        random_state: Seed = None,
    ) -> None:
        self.alpha = alpha
        self.family = family
        self.model = model
        self.order = order
        self.prior = prior
        self.fixed = fixed
        self.initial = initial
        self.risk = risk
        self.risk_order = risk_order
        self.reference = reference
        self.confidence = confidence
        self.sequence_column = sequence_column
        self.covariates = covariates
        self.time_column = time_column
        self.step = step
        self.exact = exact
        self.n_clusters = n_clusters
        self.random_state = random_state

    @with_callbacks
    def fit(self, X: Any, y: Any = None, sequence_weight: Any = None) -> Self:
        """Fit the posterior and compute its certificate.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them
        y : ignored
        sequence_weight : array-like of shape (n_sequences,) or (n_steps,), optional
            How many times each sequence occurred, in order of first appearance; or that number in each of its rows.
            Only a categorical chain takes fractions, with which `risk_bound_` is infinite.

        Returns
        -------
        self
        """
        with self._fitting(X, y) as report:
            self._learn(X, y, sequence_weight, report)
        return self

    @with_callbacks
    def fit_counts(self, C: Any) -> Self:
        """Fit a chain of order 1 to a table of how often each move was made.

        Parameters
        ----------
        C : array-like, sparse matrix, data frame or nested dict, of shape (n_states, n_states)
            ``C[i, j]`` counts the moves from i to j. A frame or a dict names the states, which keep the order of its
            rows; a state may lack its row or its column. Otherwise they are the model's, or count from 0.

        Returns
        -------
        self
        """
        with self._fitting() as report:
            self._check_settings()
            if self.order != 1 or self.initial != "given" or self.alpha == "calibrate":
                raise ValueError(
                    "A table of counts shows neither longer memory nor where the sequences start. fit_counts needs "
                    "order=1, initial='given' and a number for alpha."
                )
            if self.covariates is not None or self.time_column is not None or self.n_clusters > 1:
                raise ValueError("A table of counts holds no covariates, times or types of sequence. Use `fit`.")
            model = CategoricalChain() if is_auto(self.model) else as_model(self.model, "model", "auto")
            table, counts, states = read_counts(C, getattr(model, "states", None))
            if isinstance(model, CategoricalChain) and model.states is None:
                model = clone(model).set_params(states=states)
            validate_data(self, table.header, skip_check_array=True)
            self._open(Choice(model), table, counts)
            self._add(table, None, counts, report)
        return self

    @with_callbacks
    def partial_fit(self, X: Any, y: Any = None, sequence_weight: Any = None) -> Self:
        """Add rows that follow those already fitted.

        One sequence continues the last. In a long frame each id continues its own sequence. A list holds new
        sequences. The first call settles the model, its order, the units of the default priors and a calibrated
        `alpha`. As a bound on the one-step forecasts, the certificate holds at every call at once.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them
        y : ignored
        sequence_weight : array-like of shape (n_sequences,) or (n_steps,), optional
            As in `fit`. Sequences with weights are whole: they continue no others, and none continue them.

        Returns
        -------
        self
        """
        with self._fitting(X, y, keep=True) as report:
            self._learn(X, y, sequence_weight, report)
        return self

    def _learn(self, X: Any, y: Any, sequence_weight: Any, report: Callable[[str], None]) -> None:
        self._check_settings()
        is_first = not hasattr(self, "record_")
        table = self._read(X, reset=is_first)
        if is_first:
            table.check_for_fit(y, declared=getattr(self.model, "states", None) is not None)
        weights = None
        if sequence_weight is not None:
            table, weights = read_weights(sequence_weight, table)
        if is_first:
            self._open(choose(self, table, weights), table, weights)
        self._add(table, _ids(X, table) if weights is None else None, weights, report)

    def _add(self, table: Sequences, ids: Array | None, weights: Array | None, report: Callable[[str], None]) -> None:
        """Add rows to the record, and update the posterior."""
        has_copies = weights is not None and bool(weights.max() > 1)
        if weights is not None and not all(
            each.takes_weights for each in (self.record_.model, *self.record_.references)
        ):
            table = repeated(table, weights)
            weights = np.ones(weights.sum(), np.int64)
        table, cuts = self.tails_.join(table, ids)
        if is_auto(self.model) and self.record_.choice_price and hasattr(self, "model_"):
            check_still_labels(self.model_, table)
        self.record_ = self.record_.extended(table, replace(cuts, weights=weights), has_copies)
        self.model_ = self.record_.model
        if ids is not None:
            firsts = table.offsets[1:] - self.record_.depth - _CARRIED
            if self.record_.has_gaps or self.n_clusters > 1:
                firsts = np.minimum(firsts, self.model_.unfinished(table, cuts))
            self.tails_ = self.tails_.after(table, cuts, ids, firsts)
        report("statistics")
        if not isinstance(self.alpha, str):
            self.alpha_ = float(self.alpha)
        elif not hasattr(self, "alpha_"):
            runs = self._runs(table if weights is None else repeated(table, weights))
            self.alpha_ = calibrated_alpha(ChainTarget(self.model_, 1.0), StepDensities(self.model_, runs))
        self._infer()
        report("posterior")

    def _check_settings(self) -> None:
        if isinstance(self.alpha, str):
            check_option(self.alpha, "alpha", ["calibrate"])
        else:
            check_number(self.alpha, "alpha", 0, 1, closed="right")
        self._check_structure()
        check_option(self.family, "family", FAMILIES)
        check_option(self.initial, "initial", ["given", "stationary"])
        if isinstance(self.order, str):
            check_option(self.order, "order", ["auto"])
        else:
            check_scalar(self.order, "order", Integral, min_val=0, max_val=MAX_ORDER)
        check_option(self.risk, "risk", ["path", "forecast"])
        check_number(self.risk_order, "risk_order", 0, 1)
        for name in "prior", "fixed":
            if not isinstance(given := getattr(self, name), dict | None):
                raise TypeError(f"`{name}` must be a dict keyed by the names of parameters; got {given!r}.")

    def _open(self, choice: Choice, table: Sequences, weights: Array | None) -> None:
        self.record_ = open_record(self, choice, table, weights)
        self.tails_ = Tails.empty(table.n_columns)

    def _infer(self) -> None:
        fit = FAMILIES[self.family](ChainTarget(self.model_, self.alpha_), self._rng())
        self.posterior_, self.n_iter_, self.converged_ = fit.posterior, fit.n_iter, bool(fit.converged)
        averages, price = _cheapest(self.record_, self.posterior_, self.posterior_.averages(self.record_.likelihood))
        self.elbo_ = averages.elbo(self.alpha_) - price
        record = replace(self.record_, choice_price=self.record_.choice_price - (self.model_.learned_price() - price))
        certificate = renyi_certificate(record, self.posterior_, averages, self.risk_order, self.confidence, self.risk)
        self.certificate_ = record.checked(certificate, self.posterior_, self.risk_order)
        self.risk_bound_ = float(self.certificate_)
        for doubt in self.model_.doubts():
            warnings.warn(doubt, UserWarning, stacklevel=6)
        if not self.converged_:
            warnings.warn(
                f"The fit with family={self.family!r} did not converge, so its intervals may be wrong; the "
                "certificate still holds. Try another family, a lower order or a narrower prior.",
                ConvergenceWarning,
                stacklevel=6,
            )

    @property
    def order_(self) -> int:
        return self._fitted_model().settings_.order

    @property
    def states_(self) -> Array:
        return self._fitted_model().states_

    @property
    def contexts_(self) -> Array:
        return self._fitted_model().contexts_

    @property
    def transition_matrix_(self) -> Array:
        try:
            return self._fitted_model().transition_matrix(self.posterior_)
        except ValueError as error:  # too large; tools that list attributes must be able to pass over it
            raise AttributeError(str(error)) from error

    def _fitted_model(self) -> Any:
        check_is_fitted(self)
        return self.model_

    def _runs(self, table: Sequences) -> Runs:
        return self.model_.runs(table, Cuts(table.offsets))

    def predict(self, X: Any) -> Any:
        """Forecast the step after each row from the rows up to it: its mean, or its most probable state.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them

        Returns
        -------
        ndarray of shape (n_steps,), or (n_steps, n_columns) for several columns; or a list of them
        """
        table = self._read(X)
        return table.restore(self.model_.predict(self.posterior_, self._runs(table)))

    @available_if(_may_have_states)
    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each of `states_` at the step after each row, given the rows up to it.

        Parameters
        ----------
        X : array-like of shape (n_steps, 1), or a list of them

        Returns
        -------
        ndarray of shape (n_steps, n_states), or a list of them
        """
        table = self._read(X)
        table.check_columns(self.states_)
        check_numbers(table.n_rows * len(self.states_), "Pass fewer rows at a time, or use `predict`.")
        return table.restore(self._fitted_model().predict_proba(self.posterior_, self._runs(table)))

    def forecast(self, X: Any, horizon: Any = 1, random_state: Seed = None, *, covariates: Any = None) -> Any:
        """Return the predictive distribution of the steps after `X`, with the uncertainty of the parameters.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them
        horizon : int, default=1
            In continuous time, an array of rising spans of time after each sequence's last row.
        random_state : int, Generator or RandomState, optional
            By default, the estimator's.
        covariates : dict, data frame or array, optional
            Their values in the rows to come. Those that are constant in a sequence may be left out.

        Returns
        -------
        Forecast or LabelForecast, or a list with one for each sequence
            It has ``mean``, or ``proba`` for a model with states, and ``interval(confidence)``.
        """
        table = self._read(X)
        horizon = self._horizon(horizon, covariates, MAX_HORIZON)
        past = self._covariates(table)
        forecasts = self.model_.forecasts(self.posterior_, self._runs(table), horizon, past, self._rng(random_state))
        return forecasts if self.sequence_column is not None or holds_several(X) else forecasts[0]

    def sample(self, n_samples: Any = 1, random_state: Seed = None, *, covariates: Any = None) -> Array:
        """Simulate one sequence under one draw from the posterior.

        Parameters
        ----------
        n_samples : int, default=1
            In continuous time it may be an array of times; otherwise the rows are a unit of time apart.
        random_state : int, Generator or RandomState, optional
            By default, the estimator's.
        covariates : dict, data frame or array, optional
            One value, or one for each row; by default the training means.

        Returns
        -------
        ndarray of shape (n_samples, n_columns)
        """
        rows = self._sample_rows(n_samples, covariates)
        check_numbers(rows.n_steps * (self.n_features_in_ + 2), "Lower `n_samples`.")
        return self.model_.sample_rows(self.posterior_, rows, self._rng(random_state))

    def _matrices(self, draws: Draws, covariates: Array | None, elapsed: float | None) -> Array:
        if not isinstance(self.model_, CategoricalChain):
            return self.model_.matrices(draws, covariates, elapsed)
        return matrix_power(square_matrix(draws["transition"], self.contexts_, self.states_), elapsed)

    def _cluster_proba(self, table: Sequences) -> Array:
        if not isinstance(self.model_, JoinedChain):
            return np.ones((len(table.offsets) - 1, 1))
        return self.model_.averaged(self.posterior_).clusters(self.model_.runs(table, Cuts(table.offsets)).data)

    def _score_steps(self, table: Sequences) -> Array:
        return self.model_.score_steps(self.posterior_, self._runs(table))

    def _loss_bound(self, table: Sequences, held_out: bool) -> Certificate:
        return observed_loss_bound(self, self._runs(table), held_out)


def _cheapest(record: Record, posterior: TemperedPosterior, averages: Averages) -> tuple[Averages, float]:
    """Measure the divergence from the learned prior or from the plain one, whichever costs less with its price."""
    price = record.model.learned_price()
    if price and (plain := record.model.plain_divergence(posterior)) < averages.divergence + price:
        return averages._replace(divergence=plain), 0.0
    return averages, price


def _ids(X: Any, table: Sequences) -> Array | None:
    """Name the sequences of `X` for a later call to continue, unless they came as a list."""
    if table.ids is not None:
        return table.ids
    return None if holds_several(X) else np.zeros(1, object)
