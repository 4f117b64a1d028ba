"""The Gibbs posterior on a shift of finite type, as a scikit-learn estimator."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from skmarkov._answers import TransitionAnswers
from skmarkov._base import SequenceTransformer
from skmarkov._callbacks import with_callbacks
from skmarkov._checks import check_count, check_number, check_option
from skmarkov._core import capacity
from skmarkov._core.dynamics import Dynamics, Structure
from skmarkov._core.filtering import filter_on
from skmarkov._core.model import JointModel
from skmarkov._core.observations import Observations
from skmarkov._core.predictor import Predictor
from skmarkov._frequencies import read_weights, repeated
from skmarkov._hidden import methods, settings, sizes
from skmarkov._hidden.job import Fit, Job, Report
from skmarkov._loss_bounds import hidden_loss_bound, with_repeats
from skmarkov._sequences import Sequences, holds_several
from skmarkov._typing import Array, Draws, Seed
from skmarkov.bounds import Certificate
from skmarkov.losses import Bernoulli, Loss, Multinomial, Setting
from skmarkov.posterior import WeightedDraws
from skmarkov.thermo import PotentialFamily


class GibbsPosteriorSFT(TransitionAnswers, SequenceTransformer):  # type: ignore[misc]
    r"""Bayesian inference for hidden dynamics on a shift of finite type, judged by a loss.

    The posterior is proportional to the prior times
    :math:`Z_n(\theta) = \int \exp(-\beta \sum_t \mathrm{loss}(\theta, S^t x, y_t)) \, d\mu_\theta(x)`.
    With the defaults this is a Bayesian hidden Markov model. Rows are time steps, so with more than one symbol the
    results depend on their order. Read more in :doc:`/hidden`.

    Parameters
    ----------
    loss : str, Loss or callable, default="auto"
        ``"gaussian"``, ``"student_t"``, ``"poisson"``, ``"categorical"``, ``"autoregressive"``, ``"squared"``,
        ``"absolute"``, ``"huber"``, ``"zero_one"``, ``"direct"``, an object of :mod:`skmarkov.losses`, or a
        function as in :class:`~skmarkov.losses.Custom`, whose parameters are the keys of `prior` and `fixed`.
        ``"auto"`` is categorical for each column of labels, two values or a few codes, and Gaussian for the rest.
    n_components : int or "auto", optional
        The number of hidden symbols. By default 2, or the labels observed where those are the symbols. ``"auto"``
        chooses it by log Z, and the certificate pays for the choice.
    beta : float, default=1
        The inverse temperature, which multiplies the loss.
    order : int, default=1
        How many symbols the next one depends on. It is raised to the shift's memory. The lags of an autoregression
        are the loss's own: ``losses.Autoregressive(order)``.
    forbidden : list of tuples, optional
        Words of symbols that never occur, such as ``[(1, 1)]``.
    potential : PotentialFamily, optional
        A family of :mod:`skmarkov.thermo`, whose Gibbs measures replace the Markov measures of `order`.
    prior : dict, optional
        By parameter name, a frozen ``scipy.stats`` distribution, or Dirichlet concentrations for probabilities.
    fixed : dict, optional
        Known values by parameter name; NaN leaves an entry free.
    initial : {"auto", "stationary", "learn"}, default="auto"
        The law of the first context. ``"learn"`` adds the parameter ``initial``. ``"auto"`` learns it where free
        transitions are fitted to several sequences, and where the chain does not mix.
    method : {"auto", "sample", "vb"}, default="auto"
        ``"sample"`` draws from the posterior itself. ``"vb"`` first tries a normal approximation, and samples if that
        fails a check of its accuracy. ``"auto"`` tries it on long data with more than 60 free parameters. A finite
        prior is enumerated, whatever the method.
    min_ess : int, default=1000
        How many independent draws the posterior must be worth.
    confidence : float, default=0.95
        The probability with which the certificates hold.
    sequence_column : str, optional
        The column that tells which sequence each row of a long frame belongs to.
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
    duration : {"geometric", "negative_binomial"}, default="geometric"
        The law of the length of a stay. The second adds ``duration_mean`` and ``duration_shape`` (n_components,), and
        ``transition`` then tells where a stay's end leads.
    n_jobs : int, optional
        The joblib workers among which the draws are shared. Results do not depend on it.
    random_state : int, Generator or RandomState, optional

    Attributes
    ----------
    posterior_ : WeightedDraws
        ``transition`` (n_contexts, n_components), ``intensity`` in continuous time, or the potential's parameters;
        ``transition_effect`` with covariates; and those of the loss.
    predictive_draws_ : WeightedDraws
        The 32 to 256 draws over which predictions and certificates average; the more data, the fewer.
    log_partition_ : float
        The log of Z averaged over the prior: the log marginal likelihood, if the loss is a negative log density and
        `beta` is 1.
    log_partition_error_ : float
        Its standard error.
    elbo_ : float
        The evidence lower bound of `posterior_`. It equals `log_partition_`, unless `method_` is ``"vb"``.
    n_components_ : int
        The number of symbols.
    evidence_ : dict of int to float
        log Z for each number of symbols that was tried.
    certificate_ : Certificate
        The :meth:`loss_bound` of the training data.
    risk_bound_ : float
        Its value, in nats a step.
    contexts_ : ndarray of shape (n_contexts, order)
        The symbols, oldest first, that select each row of ``transition`` and of `transition_matrix_`.
    transition_matrix_ : ndarray of shape (n_contexts, n_contexts)
        The posterior mean of the chain from context to context, at any order and for a `potential` too.
    shift_ : Shift
    loss_ : Loss
    method_ : {"sample", "vb", "exact"}
    converged_ : bool
        Whether independent searches and chains agree, and the draws are worth `min_ess`. If not, `fit` warns.
    n_iter_ : int
        The sampler's stages or sweeps, or the steps to the approximation's mode.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_columns,)

    Examples
    --------
    >>> from skmarkov import GibbsPosteriorSFT
    >>> from skmarkov.datasets import load_earthquakes
    >>> counts = load_earthquakes().data
    >>> model = GibbsPosteriorSFT("poisson", random_state=0).fit(counts)
    >>> model.posterior_["rate"].mean().round().ravel()
    array([15., 26.])
    >>> model.predict(counts)[:8]
    array([0, 0, 0, 0, 0, 1, 1, 1])
    """

    def __init__(
        self,
        loss: str | Loss | Callable = "auto",
        *,
        n_components: int | str | None = None,
        beta: float = 1.0,
        order: int = 1,
        forbidden: Any = None,
        potential: PotentialFamily | None = None,
        prior: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        initial: str = "auto",
        method: str = "auto",
        min_ess: int = 1000,
        confidence: float = 0.95,
        sequence_column: Any = None,
        covariates: Any = None,
        time_column: Any = None,
        step: Any = None,
        exact: Any = None,
        n_clusters: int = 1,
        duration: str = "geometric",
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.loss = loss
        self.n_components = n_components
        self.beta = beta
        self.order = order
        self.forbidden = forbidden
        self.potential = potential
        self.prior = prior
        self.fixed = fixed
        self.initial = initial
        self.method = method
        self.min_ess = min_ess
        self.confidence = confidence
        self.sequence_column = sequence_column
        self.covariates = covariates
        self.time_column = time_column
        self.step = step
        self.exact = exact
        self.n_clusters = n_clusters
        self.duration = duration
        self.n_jobs = n_jobs
        self.random_state = random_state

    @with_callbacks
    def fit(self, X: Any, y: Any = None, *, symbols: Any = None, sequence_weight: Any = None) -> Self:
        """Compute the posterior and its certificate.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them
            See :doc:`/input`.
        y : ignored
        symbols : array-like of shape (n_steps,), or a list of them, optional
            The hidden symbol of the rows where it is known, and NaN or None elsewhere. If it names fewer
            than `n_components` symbols, the rest are the unused numbers from 0, or ``"other"``, ``"other 2"``, ...
        sequence_weight : array-like of shape (n_sequences,) or (n_steps,), optional
            How many times each sequence occurred, in order of first appearance; or that number in each of its rows.

        Returns
        -------
        self
        """
        with self._fitting(X, y) as report:
            self._check_settings()
            table = self._read(X, reset=True)
            are_variables = self.loss in ("bernoulli", "multinomial") or isinstance(self.loss, Bernoulli | Multinomial)
            table.check_for_fit(y, declared=getattr(self.loss, "labels", None) is not None, are_variables=are_variables)
            known = None if symbols is None else table.align(symbols)
            rng = self._rng()
            if sequence_weight is not None:  # shuffled, as the certificate takes the order to tell nothing
                table.known = known
                table = repeated(*read_weights(sequence_weight, table), rng)
                known = table.known
            self.evidence_ = self._choose_size(table, known, rng, report) if self.n_components == "auto" else {}
            model, data = self._set_up(table, known)
            if self.evidence_:
                sizes.charge(model.space, self.n_components_)
            job = self._job(model, settings.cut_at_seams(model, data), rng, report)
            fit = methods.infer(job, self.method)
            if (family := self._structure_.potential) is not None and not fit.trouble:
                fit = fit._replace(trouble=family.cut_warning(fit.draws, fit.weights, data.count_used()))
            self._store(job, fit)
            self.certificate_ = hidden_loss_bound(self, data._replace(known=None), held_out=False)
            if sequence_weight is not None and np.max(sequence_weight) > 1:
                self.certificate_ = with_repeats(self.certificate_, data)
            self.risk_bound_ = float(self.certificate_)
            if self.beta == 1 and (advice := self.loss_.advice()):
                warnings.warn(advice, UserWarning, stacklevel=3)
            if fit.trouble:
                warnings.warn(fit.trouble, ConvergenceWarning, stacklevel=3)
        return self

    def _job(self, model: JointModel, data: Observations, rng: np.random.Generator, report: Report) -> Job:
        is_label = np.array([labels is not None for labels in self._labels_])
        return Job(model, data, is_label, self.min_ess, rng, report)

    def _choose_size(
        self, table: Sequences, known: Sequences | None, rng: np.random.Generator, report: Report
    ) -> dict[int, float]:
        """Set `n_components_` to the best number of symbols, and return log Z for each that was tried."""
        if settings.choose_loss(self.loss, table, set()).observes_symbols:
            return {}
        sizes.check_open(self.forbidden, self.potential)

        def job_for(size: int) -> Job:
            self.n_components_ = size
            return self._job(*self._set_up(table, known), rng, report)

        least = 1 if known is None else len(known.labels(0)) or 1
        self.n_components_, evidence = sizes.choose_size(job_for, least, self.method)
        return evidence

    def _check_settings(self) -> None:
        check_number(self.beta, "beta", 0)
        check_count(self.order, "order")
        self._check_structure()
        check_count(self.min_ess, "min_ess", capacity.MAX_ESS)
        check_option(self.initial, "initial", ["auto", "stationary", "learn"])
        check_option(self.duration, "duration", ["geometric", "negative_binomial"])
        check_option(self.method, "method", ["auto", "sample", "vb"])
        if isinstance(self.n_components, str):
            check_option(self.n_components, "n_components, unless it is a number,", ["auto"])
        elif self.n_components is not None:
            check_count(self.n_components, "n_components", capacity.MAX_SYMBOLS)
        if not isinstance(self.potential, PotentialFamily | None):
            raise TypeError(
                "potential must be a family of skmarkov.thermo, such as Ising(); wrap a function as "
                f"thermo.Custom(function, priors, depth). Got {self.potential!r}."
            )

    def _set_up(self, table: Sequences, known: Sequences | None) -> tuple[JointModel, Observations]:
        """Turn the settings into objects, and the table into observations."""
        self.loss_ = settings.choose_loss(self.loss, table, settings.given_names(self.prior, self.fixed))
        settings.widen_labels(self.loss_, table, self.prior, self.fixed)
        self._labels_ = self.loss_.encoding(table, list(range(table.n_columns)))
        size = vars(self).get("n_components_") if isinstance(self.n_components, str) else self.n_components
        if table.elapsed is not None and self.loss_.n_lags:
            raise ValueError("A loss that reads earlier rows has no form in continuous time. Set `step`.")
        if self.loss_.observes_symbols:
            symbols = settings.observed_symbols(table, size)
        elif known is None:
            symbols = settings.symbols_in(self.prior, self.fixed, table.names, size)
        else:
            symbols = settings.named_symbols(known, size)
        dynamics = self._set_up_dynamics(symbols, table)
        self.n_components_ = self.shift_.n_symbols
        if self.loss_.observes_symbols:
            self._labels_ = [self.shift_.symbols]
        self._found_symbols_ = known is not None and self.n_components is None
        settings.declare(self.loss_, self.loss, dynamics, self.prior, self.fixed)
        values, names = self._values(table), table.names or [f"x{i}" for i in range(table.n_columns)]
        own = self.loss_.prepare(Setting(values, self._labels_, names, self.shift_.symbols, dynamics.windows))
        coords = dynamics.coords() | self.loss_.coords_
        space = dynamics.space(own, self.prior, self.fixed, coords)
        codes = None if known is None else settings.known_codes(known, self.shift_)
        model = JointModel(dynamics, self.loss_, self.beta, space, self.n_jobs)
        capacity.check_parameters(space, len(dynamics.edge), self.min_ess)
        settings.check_start(model)
        data = Observations.of(values, table.offsets, self.loss_, codes)._replace(**self._inputs(table))
        data.count_used()
        return model, data

    def _set_up_dynamics(self, symbols: Any, table: Sequences) -> Dynamics:
        """Build the shift and its measures, with a start of their own if they need one."""
        self.shift_ = settings.make_shift(symbols, self.forbidden, self.initial)
        potential = None if self.potential is None else self.potential.for_prior(self.shift_, self.prior, self.fixed)
        structure = Structure(self.order, potential, self.design_, n_clusters=self.n_clusters, duration=self.duration)
        self._structure_ = structure.timed(self.shift_, self.exact, table.elapsed)
        self._beta_ = self.beta
        self._dynamics_ = self._make_dynamics()
        is_open = self.initial == "auto" and not self.shift_.one_sided
        if is_open and settings.needs_own_start(self._dynamics_, len(table.offsets) - 1, self.prior, self.fixed):
            self.shift_ = settings.make_shift(symbols, self.shift_.forbidden, "learn")
            self._dynamics_ = self._make_dynamics()
        return self._dynamics_

    def _store(self, job: Job, fit: Fit) -> None:
        model, data = job.model, job.data
        coords = model.dynamics.coords() | self.loss_.coords_
        self.posterior_ = WeightedDraws(model.space, fit.draws, fit.weights, fit.ess, coords)
        kept, weights, self._divergence_ = fit.kept
        self.predictive_draws_ = WeightedDraws(model.space, kept, weights, 1 / (weights @ weights), coords)
        self.log_partition_, self.log_partition_error_ = map(float, fit.evidence)
        self.evidence_[self.n_components_] = self.log_partition_
        self.elbo_ = self.log_partition_ if fit.elbo is None else fit.elbo
        self.method_ = fit.method
        self.converged_ = fit.trouble is None
        self.n_iter_ = fit.n_iter
        predictor, sample = self._predictor(model), model.subsample(data, 5000)
        self._typical_ = predictor.typical(sample, self.posterior_)
        one = Predictor(model, self._typical_, np.ones(1))
        self.loss_.calibrate(self._typical_, sample.rows, lambda: model.window[one.paths(sample, 1, job.rng)[:, 0]])

    def _make_dynamics(self, length: int = 1) -> Dynamics:
        return self._structure_.dynamics(self.shift_, self.shift_.one_sided, self.loss_.n_window, length)

    @cached_property
    def _dynamics_(self) -> Dynamics:
        return self._make_dynamics()

    def _model(self, length: int = 1) -> JointModel:
        """Return the fitted model, whose states hold at least `length` symbols."""
        check_is_fitted(self, "posterior_")
        dynamics = self._dynamics_ if length == 1 else self._make_dynamics(length)
        return JointModel(dynamics, self.loss_, self._beta_, self.posterior_.prior, self.n_jobs)

    def _predictor(self, model: JointModel | None = None) -> Predictor:
        return Predictor(model or self._model(), self.predictive_draws_.draws, self.predictive_draws_.weights)

    def _values(self, table: Sequences) -> Array:
        for column in self.loss_.closed_columns():
            if unseen := table.unseen(column, self._labels_[column]):
                raise ValueError(f"X holds the label {unseen[0]!r}, which is not among the loss's `labels`.")
        values = table.numbers(self._labels_)
        if not self.loss_.n_inputs:
            return values
        return np.hstack([values, self.loss_.coded_inputs(table, list(range(table.n_columns)))])

    def _loss_inputs(self) -> list[Any]:
        return self.loss.inputs if isinstance(self.loss, Loss) else []

    def _observe(self, table: Sequences) -> Observations:
        return Observations.of(self._values(table), table.offsets, self.loss_)._replace(**self._inputs(table))

    def _inputs(self, table: Sequences) -> dict[str, Any]:
        return {"covariates": self._covariates(table), "elapsed": table.elapsed}

    def _matrices(self, draws: Draws, covariates: Array | None, elapsed: float | None) -> Array:
        return self._dynamics_.matrix_at(draws, covariates, elapsed)

    def _cluster_proba(self, table: Sequences) -> Array:
        return self._predictor().clusters(self._observe(table))

    def _loss_bound(self, table: Sequences, held_out: bool) -> Certificate:
        return hidden_loss_bound(self, self._observe(table), held_out)

    def _score_steps(self, table: Sequences) -> Array:
        return self._predictor().scores(self._observe(table))

    @property
    def contexts_(self) -> Array:
        return self._model().dynamics.shift.symbols[self._dynamics_.graph.words]

    @property
    def transition_matrix_(self) -> Array:
        dynamics = self._model().dynamics
        try:
            if dynamics.varies or not dynamics.is_markov:
                return self.transition_at().mean()
            return dynamics.graph.matrix(self.posterior_.apply(dynamics.edge_probability).mean())
        except ValueError as error:  # too large; tools that list attributes must be able to pass over it
            raise AttributeError(str(error)) from error

    def predict(self, X: Any) -> Any:
        """Return the most probable path of symbols, at the posterior mean of the parameters.

        If that mean fits the training data worse than most draws, as between two modes, the best draw stands in.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them

        Returns
        -------
        ndarray of shape (n_steps,), or a list of them
        """
        table, model = self._read(X), self._model()
        states = Predictor(model, self._typical_, np.ones(1)).best_path(self._observe(table))
        return table.restore(self.shift_.symbols[model.symbol][states])

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each symbol at each row given the whole sequence, averaged over the posterior.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them

        Returns
        -------
        ndarray of shape (n_steps, n_components), or a list of them
        """
        table = self._read(X)
        return table.restore(self._predictor().smoothed(self._observe(table)))

    def _transform(self, table: Sequences) -> Array:
        return self._predictor().filtered(self._observe(table))[0]

    def filter(self, X: Any, state: Bunch | None = None) -> tuple[Array, Bunch]:
        """Do :meth:`transform` on the next rows of one sequence, without reading its earlier rows again.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns)
        state : Bunch, optional
            What the call on the previous rows returned. By default a new sequence begins.

        Returns
        -------
        proba : ndarray of shape (n_steps, n_components)
        state : Bunch
        """
        table = self._read(X)
        if len(table.offsets) > 2:
            raise ValueError("filter follows one sequence; keep a `state` for each, and call it for each.")
        inputs = self._inputs(table)
        proba, state = filter_on(self._predictor(), state, self._values(table), table.times, **inputs)
        restored = table.restore(proba)
        return restored[0] if holds_several(X) else restored, state

    def forecast(self, X: Any, horizon: Any = 1, random_state: Seed = None, *, covariates: Any = None) -> Any:
        """Forecast the steps that follow `X`, with the uncertainty of the symbols and the parameters.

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
        Forecast or LabelForecast
            A dict of them for a loss by columns, and a list for several sequences.
        """
        table = self._read(X)
        horizon = self._horizon(horizon, covariates, capacity.MAX_HORIZON)
        data = self._observe(table)
        n_outputs = sum(1 if known is None else len(known) for known in self._labels_)
        forecasts = self._predictor().forecasts(data, horizon, n_outputs, self._rng(random_state))
        return forecasts if len(forecasts) > 1 or isinstance(table.restore(data.restart), list) else forecasts[0]

    def sample(
        self, n_samples: Any = 1, random_state: Seed = None, *, return_symbols: bool = False, covariates: Any = None
    ) -> Any:
        """Simulate a sequence under one draw from the posterior.

        Parameters
        ----------
        n_samples : int, default=1
            In continuous time it may be an array of times; otherwise the rows are a unit of time apart.
        random_state : int, Generator or RandomState, optional
            By default, the estimator's.
        return_symbols : bool, default=False
        covariates : dict, data frame or array, optional
            One value, or one for each row; by default the training means.

        Returns
        -------
        X : ndarray of shape (n_samples, n_columns)
        symbols : ndarray of shape (n_samples,)
            Only if `return_symbols`.
        """
        rows = self._sample_rows(n_samples, covariates).alone()
        predictor = Predictor(self._model(), self.posterior_.draws, self.posterior_.weights)
        values, symbols = predictor.simulate(rows, len(self._labels_), self._rng(random_state), covariates)
        X = settings.decoded(values, self._labels_)
        return (X, self.shift_.symbols[symbols]) if return_symbols else X

    def sample_paths(self, X: Any, n_paths: int = 1, random_state: Seed = None) -> Any:
        """Draw hidden paths from their posterior given `X`, each under its own draw of the parameters.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them
        n_paths : int, default=1
        random_state : int, Generator or RandomState, optional
            By default, the estimator's.

        Returns
        -------
        ndarray of shape (n_steps, n_paths), or a list of them
        """
        check_count(n_paths, "n_paths", capacity.MAX_PATHS)
        table, predictor = self._read(X), self._predictor()
        states = predictor.paths(self._observe(table), n_paths, self._rng(random_state))
        return table.restore(self.shift_.symbols[predictor.model.symbol][states])

    def rate_function(self, params: Mapping[str, Any], X: Any) -> Array:
        """Return -log Z(θ) / n for each of some parameters, where n counts the rows that have a loss.

        Parameters
        ----------
        params : dict of str to array-like of shape (n_draws, ...)
            Shaped like ``posterior_.sample(n_draws)``. Fixed parameters may be left out.
        X : array-like of shape (n_steps, n_columns), or a list of them

        Returns
        -------
        ndarray of shape (n_draws,)
        """
        data, model = self._observe(self._read(X)), self._model()
        return -model.partition_function(data)(self._complete(params)) / data.count_used()

    def _complete(self, params: Mapping[str, Any]) -> Draws:
        return settings.as_draws(params, self.posterior_.prior)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns of :meth:`transform`: ``symbol_0``, ``symbol_1`` and so on.

        Parameters
        ----------
        input_features : array-like of str, optional
            Only checked against the names seen in `fit`.

        Returns
        -------
        ndarray of shape (n_components,)
        """
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array([f"symbol_{symbol}" for symbol in self.shift_.symbols], dtype=object)
