"""Posteriors and certificates as a user reads them: statistics, tables, HTML, ArviZ and progress."""

from xml.etree import ElementTree

import arviz
import numpy as np
import pandas as pd
import pytest
from hidden_oracles import regimes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.callback import ProgressBar
from test_gibbs_sklearn import Recorder

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, losses
from skmarkov.bounds import Certificate
from skmarkov.models import CategoricalChain
from skmarkov.parameters import ParameterSpace, Real
from skmarkov.posterior import Marginal, WeightedDraws

LEVELS, STATES = regimes(200, [[0.0, 10.0], [5.0, 20.0]])
LABELS = ["<b>up</b>", "R&D $1$"]
COLUMNS = ["<script>x</script>", "p < 0.05"]
WORDS, FRAME = np.array(LABELS)[STATES], pd.DataFrame(LEVELS, columns=COLUMNS)

# Each fit, and an entry that its table must name.
FITS = {
    "chain": (lambda: TemperedVBMarkov().fit(WORDS), "transition[<b>up</b>, R&D $1$]"),
    "chain of order 2": (lambda: TemperedVBMarkov(order=2, family="gaussian").fit(WORDS), "<b>up</b>"),
    "chain of order 0": (lambda: TemperedVBMarkov(order=0).fit(WORDS), "transition[R&D $1$]"),
    "autoregression": (lambda: TemperedVBMarkov(order=2).fit(FRAME), "intercept[p < 0.05]"),
    "one column": (lambda: TemperedVBMarkov(family="exact").fit(LEVELS[:, :1]), "scale"),
    "walk": (lambda: TemperedVBMarkov(model="birth_death").fit(np.cumsum(2 * STATES - 1)), "birth"),
    "hidden": (lambda: hidden().fit(FRAME, symbols=WORDS), "location[R&D $1$, <script>x</script>]"),
    "hidden covariance": (lambda: hidden(losses.Gaussian("full")).fit(FRAME), "covariance[1, p < 0.05, p < 0.05]"),
    "hidden lags": (lambda: hidden("autoregressive").fit(FRAME), "intercept[0, p < 0.05]"),
    "hidden labels": (lambda: hidden().fit(WORDS), "emission[0, R&D $1$]"),
    "hidden order 2": (lambda: hidden("direct", order=2).fit(WORDS), "R&D $1$]"),
    "hidden mixed": (
        lambda: hidden().fit(FRAME.assign(news=WORDS, wind=np.where(STATES[::-1], "E", "W"))),
        "news__emission[0, R&D $1$]",
    ),
}


def hidden(loss="auto", **settings):
    return GibbsPosteriorSFT(loss, min_ess=200, random_state=0, **settings)


@pytest.fixture(scope="module", params=FITS)
def fitted(request):
    fit, entry = FITS[request.param]
    return fit(), entry


@pytest.fixture(scope="module")
def gammas():
    """Gamma(3) and twice it, as an even grid whose weights are the density: uneven, and not normalised."""
    grid = np.linspace(0, 40, 40_001)
    space = ParameterSpace({"x": Real((2,), dims=("side",))})
    return WeightedDraws(space, {"x": np.c_[grid, 2 * grid]}, grid**2 * np.exp(-grid), 100.0, {"side": ["l", "r"]})


def test_weighted_statistics_match_the_closed_form(gammas):
    law = stats.gamma(3, scale=np.array([1, 2]))
    assert_allclose([gammas["x"].mean(), gammas["x"].std()], [law.mean(), law.std()], rtol=1e-6)
    for confidence in 0, 0.5, 0.95, 0.999:
        assert_allclose(gammas["x"].interval(confidence), law.interval(confidence), atol=0.002)
    assert stats.kstest(gammas.sample(5000, 0)["x"][:, 0], stats.gamma(3).cdf).pvalue > 0.01


def test_apply_keeps_the_weights_and_the_draws(gammas):
    logs, law = gammas.apply(lambda p: np.log(p["x"], out=p["x"])[:, 0]), stats.loggamma(3)
    assert_allclose(
        [logs.mean(), logs.std(), *logs.interval()], [law.mean(), law.std(), *law.interval(0.95)], atol=2e-3
    )
    assert_allclose(gammas.apply(lambda p: p["x"][:, 0] > 4).mean(), stats.gamma(3).sf(4), atol=1e-3)
    with pytest.raises(ValueError, match="first axis"):
        gammas.apply(lambda p: p["x"][0])


def test_the_summary_as_a_frame_and_as_text(gammas):
    frame, law = pd.DataFrame(gammas.summary(0.9)).set_index("parameter"), stats.gamma(3, scale=2)
    assert list(frame) == ["mean", "std", "5%", "95%"]
    assert_allclose(frame.loc["x[r]"], [law.mean(), law.std(), *law.interval(0.9)], atol=0.002)
    assert repr(gammas).splitlines()[1].split() == ["x[l]", "3.0", "1.7", "0.6", "7.2"]


def test_a_known_value_has_no_spread():
    known = Marginal(np.full(7, 0.1), np.arange(1, 8) / 28)
    assert (known.mean(), known.std(), known.interval()) == (0.1, 0, (0.1, 0.1))


@pytest.mark.parametrize("confidence", [95, -0.1, np.nan])
def test_a_confidence_must_be_a_probability(gammas, confidence):
    for method in gammas["x"].interval, TemperedVBMarkov().fit(WORDS).posterior_.summary:
        with pytest.raises(ValueError, match="confidence"):
            method(confidence)


def test_an_unknown_name_lists_the_parameters(gammas):
    assert "y" not in gammas
    with pytest.raises(KeyError, match=r"parameters are \['x'\]"):
        gammas["y"]


def test_a_long_table_is_cut_only_in_print():
    posterior = TemperedVBMarkov().fit(np.arange(100) % 10).posterior_
    assert len(posterior.summary()["mean"]) == 100
    assert repr(posterior).splitlines()[-1].strip() == "... 40 more"
    huge = TemperedVBMarkov(model="categorical").fit(np.arange(900) % 300).posterior_
    assert repr(huge) == huge._repr_html_()
    assert "transition (300, 300)" in repr(huge)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
class TestEveryFit:
    def test_html_shows_the_users_names_as_text(self, fitted):
        model, entry = fitted
        table, names = ElementTree.fromstring(model.posterior_._repr_html_()), model.posterior_.summary()["parameter"]
        assert {element.tag for element in table.iter()} == {"table", "thead", "tbody", "tr", "th", "td"}
        assert [row[0].text for row in table.find("tbody")] == names
        assert len(set(names)) == len(names)
        assert entry in " ".join(names)
        assert entry in repr(model.posterior_)

    def test_the_certificate_reads_the_same_in_html_and_text(self, fitted):
        certificate = fitted[0].certificate_
        assert "".join(ElementTree.fromstring(certificate._repr_html_()).itertext()).split() == str(certificate).split()

    def test_arviz_summarises_the_same_posterior(self, fitted):
        posterior = fitted[0].posterior_
        data = posterior.to_arviz()
        for name, marginal in posterior.items():
            error = data.posterior[name].mean(["chain", "draw"]).values - marginal.mean()
            assert np.all(abs(error) <= 0.15 * marginal.std() + 1e-12)
        assert len(arviz.summary(data, kind="stats")) == len(posterior.summary()["mean"])


def test_arviz_selects_by_the_users_names():
    location = FITS["hidden"][0]().posterior_.to_arviz().posterior["location"]
    assert_allclose(location.sel(symbol=LABELS[1], column=COLUMNS[1]).mean(), LEVELS[STATES == 1, 1].mean(), atol=0.03)
    transition = TemperedVBMarkov(model=CategoricalChain(LABELS[::-1])).fit(WORDS).posterior_.to_arviz().posterior
    assert_array_equal(transition["next"], LABELS[::-1])
    assert transition["transition"].sel(context=LABELS[0], next=LABELS[0]).mean() > 0.8


def test_a_certificate_escapes_what_it_quotes():
    certificate = Certificate(np.inf, 0.9, "the risk of <i>", ("a < b",), 3, {"<u>": 1.0}, ("R&D",))
    page = ElementTree.fromstring(certificate._repr_html_())
    assert [element.tag for element in page.iter()] == ["p", "strong"]
    assert (
        "".join(page.itertext())
        == "No finite bound holds for the risk of <i>. It assumes that a < b. R&D Terms: <u> 1."
    )


@pytest.mark.parametrize("estimator", [TemperedVBMarkov(), hidden()], ids=["observed", "hidden"])
def test_scikit_learns_progress_bar_runs(estimator, capsys):
    clone(estimator).set_callbacks(ProgressBar()).fit(LEVELS)
    assert "100%" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_observed_chain_reports_its_stages(method):
    recorder = Recorder()
    getattr(TemperedVBMarkov().set_callbacks(recorder), method)(WORDS)
    assert recorder.tasks == ["statistics", "posterior", "fit"]
