"""The test of the model that a Rényi certificate assumes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, signal, special, stats

from skmarkov import TemperedVBMarkov, datasets
from skmarkov.bounds.guard import Cells, groups, residuals
from skmarkov.bounds.guard.evidence import STRENGTHS, against_law
from skmarkov.bounds.guard.schedule import STRETCH, Share
from skmarkov.models import Autoregression, BirthDeath, CategoricalChain, Kernel


def poisson_step(x_next, x, base, echo):
    rate = base + echo * x
    return x_next * np.log(rate) - rate - special.gammaln(x_next + 1)


def waiting_step(x_next, x, mean):
    """Wrong for negative values, as such functions are."""
    return -x_next / mean - np.log(mean) + 0 * x


def normal_step(x_next, x, level):
    return stats.norm.logpdf(x_next, level + 0 * x, 3)


COUNTS = Kernel(poisson_step, {"base": stats.expon(scale=10), "echo": stats.uniform(0, 1)})
DRIVEN = Kernel(
    lambda x_next, x, covariates, effect: stats.norm.logpdf(x_next, x / 2 + effect * covariates),
    {"effect": stats.norm(0, 5)},
)
WAITS = Kernel(waiting_step, {"mean": stats.lognorm(2)})


class Subclassed(CategoricalChain):
    """A user's model, which the guard knows only by its log density."""

    def log_densities(self, draws, windows):
        return super().log_densities(draws, windows)


def bits(n, rng, chance=lambda path, t: 0.3 + 0.4 * path[-1]):
    path = [0, 1, 0]
    for t, u in enumerate(rng.random(n)):
        path.append(int(u < chance(path, t)))
    return np.array(path[3:])


def second_order(n, rng, tilt=0.3):
    return bits(n, rng, lambda path, t: 0.25 + 0.2 * path[-1] + tilt * path[-2])


def walk(n, rng, birth=lambda path: 0.45):
    path = [3]
    for u in rng.random(n):
        path.append(path[-1] + (1 if path[-1] == 0 or (path[-1] < 8 and u < birth(path)) else -1))
    return np.array(path)


def ar(noise, coef=(0.5,)):
    return signal.lfilter([1], np.r_[1, -np.array(coef)], noise, axis=0).reshape(len(noise), -1)


def arch(n, rng):
    noise = [0.0]
    for z in rng.normal(size=n):
        noise.append(z * np.sqrt(0.4 + 0.5 * noise[-1] ** 2))
    return np.array(noise[1:])


def counts(n, rng, rate=lambda path: 3 + 0.5 * path[-1]):
    path = [5, 5]
    for _ in range(n):
        path.append(rng.poisson(rate(path)))
    return np.array(path)


def spells(n, rng, length=100):
    return np.cumsum(rng.random(n) < 1 / length) % 2


def with_gaps(x, rng):
    x = x.astype(float).reshape(len(x), -1)
    x[rng.random(len(x)) < 0.05] = np.nan
    return x


def until_zero(n, rng):
    """Stationary sequences that end at their first 0, so that a second value follows only a first value of 1."""
    return [path[: np.argmin(np.r_[path[:-1], 0]) + 1] for path in rng.integers(2, size=(n, 6))]


def driven(n, rng, link=lambda u: 3 * u):
    u = rng.uniform(-1.5, 1.5, n)
    return np.column_stack([ar(rng.normal(size=n) + link(u)), u])


def lagged_pair(n, rng):
    """The second column follows the first, two steps later."""
    noise = rng.normal(size=(n, 2))
    noise[2:, 1] += 0.5 * noise[:-2, 0]
    return noise


RIGHT = {
    "labels": ({}, bits),
    "order 2": ({"order": 2}, second_order),
    "order 0": ({"order": 0}, lambda n, rng: rng.integers(5, size=n)),
    "more moves than cells": ({"model": "categorical"}, lambda n, rng: rng.integers(70, size=10 * n)),
    "a reference": ({"reference": 2}, second_order),
    "fixed rows": ({"fixed": {"transition": [[0.7, 0.3], [np.nan, np.nan]]}}, bits),
    "labels with gaps": ({}, lambda n, rng: with_gaps(bits(n, rng), rng)),
    "a walk": ({"model": "birth_death"}, walk),
    "a known walk": ({"model": BirthDeath(0, 8), "fixed": {"birth": 0.45}}, walk),
    "AR": ({}, lambda n, rng: 1e6 + 1e-3 * ar(rng.normal(size=n))),
    "AR with a reference": ({"reference": 2}, lambda n, rng: ar(rng.normal(size=n), (0.5, 0.3))),
    "AR with known noise": ({"fixed": {"intercept": 0, "scale": 1}}, lambda n, rng: ar(rng.normal(size=n))),
    "a stationary AR": ({"initial": "stationary"}, lambda n, rng: ar(rng.normal(size=n + 50))[50:]),
    "stationary starts": ({"initial": "stationary"}, lambda n, rng: until_zero(n // 3, rng)),
    "AR with gaps": ({}, lambda n, rng: with_gaps(ar(rng.normal(size=n)), rng)),
    "AR with covariates": ({"covariates": [1]}, driven),
    "a kernel with covariates": ({"model": DRIVEN, "covariates": [1]}, driven),
    "vector AR": ({"order": 2}, lagged_pair),
    "a kernel on counts": ({"model": COUNTS}, counts),
    "a kernel on waits": ({"model": WAITS}, lambda n, rng: rng.exponential(2, (n, 1))),
    "a subclass": ({"model": Subclassed()}, bits),
}

WRONG = {
    "labels, order 2": ({}, second_order, "memory"),
    "labels, a period": ({}, lambda n, rng: bits(n, rng, lambda path, t: 0.4 + 0.3 * (t % 7 == 0)), "period of 7"),
    "labels, a break": ({}, lambda n, rng: bits(n, rng, lambda path, t: 0.4 + 0.2 * (t > n / 2)), "over time"),
    "labels, regimes": ({}, lambda n, rng: (rng.random(n) < 0.3 + 0.4 * spells(n, rng)).astype(int), "regimes"),
    "labels, gaps": ({}, lambda n, rng: with_gaps(second_order(n, rng), rng), "memory"),
    "labels, short sequences": ({}, lambda n, rng: list(second_order(n, rng).reshape(-1, 5)), "memory"),
    "labels, stationary": ({"initial": "stationary"}, second_order, "memory"),
    "labels, one start": (
        {"initial": "stationary"},
        lambda n, rng: [np.r_[0, bits(4, rng)] for _ in range(200)],
        "start",
    ),
    "AR, one start": (
        {"initial": "stationary"},
        lambda n, rng: [ar(np.r_[2, z]) for z in rng.normal(size=(99, 9))],
        "start",
    ),
    "labels, fixed": ({"fixed": {"transition": [[0.6, 0.4], [np.nan, np.nan]]}}, bits, "fixed"),
    "labels, common shocks": ({}, lambda n, rng: list(1 * (rng.random((8, n)) < rng.random(n))), "move together"),
    "labels, too low a reference": (
        {"reference": 2},
        lambda n, rng: bits(n, rng, lambda path, t: 0.3 + 0.4 * path[-3]),
        "memory of 1 more step",
    ),
    "many labels": (
        {"model": "categorical"},
        lambda n, rng: np.cumsum(2 * second_order(5 * n, rng) - 1 + (rng.random(5 * n) < 0.1)) % 200,
        "memory",
    ),
    "a walk with a pull": ({"model": "birth_death"}, lambda n, rng: walk(n, rng, lambda p: 0.9 - p[-1] / 10), "state"),
    "a walk with a wrong birth": ({"model": BirthDeath(0, 8), "fixed": {"birth": 0.55}}, walk, "fixed birth"),
    "a walk that is not recurrent": (
        {"model": BirthDeath(0, 8, recurrent=True)},
        lambda n, rng: walk(n, rng, lambda path: 0.6),
        "moves up",
    ),
    "AR(2)": ({}, lambda n, rng: ar(rng.normal(size=n), (0.5, -0.3)), "memory|correlated"),
    "a lag of 12": ({}, lambda n, rng: ar(rng.normal(size=n), [0] * 11 + [0.3]), "12 steps apart"),
    "ARCH": ({}, lambda n, rng: ar(arch(n, rng)), "variance"),
    "heavy tails": ({}, lambda n, rng: ar(rng.standard_t(4, n)), "heavy tails"),
    "light tails": ({}, lambda n, rng: ar(rng.uniform(size=n)), "light tails"),
    "rounded values": ({}, lambda n, rng: rng.normal(0, 0.25, (n, 1)).round(1), "rounded"),
    "a season": ({}, lambda n, rng: ar(rng.normal(size=n) + (np.arange(n) % 12 == 0)), "period of 12"),
    "a late outlier": ({}, lambda n, rng: ar(rng.normal(size=n) + 15 * (np.arange(n) == n - 9)), "heavy tails"),
    "levels": ({}, lambda n, rng: (rng.normal(size=n) + spells(n, rng))[:, None], "level|correlated"),
    "AR, short sequences": ({}, lambda n, rng: ar(arch(n, rng)).reshape(-1, 5, 1), "variance|tails"),
    "AR, common shocks": ({}, lambda n, rng: rng.normal(size=(4, n, 1)) + rng.normal(size=(n, 1)), "move together"),
    "AR, wrong noise": ({"fixed": {"scale": 1.3}}, lambda n, rng: ar(rng.normal(size=n)), "other values"),
    "AR, a reference": ({"reference": 2}, lambda n, rng: ar(arch(n, rng), (0.5, 0.3)), "variance"),
    "AR, a wrong link": ({"covariates": [1]}, lambda n, rng: driven(n, rng, np.exp), "shape of the dependence"),
    "vector AR": ({}, lagged_pair, "in column 1"),
    "a density on whole numbers": ({"model": Autoregression()}, counts, "whole numbers"),
    "a kernel's density on whole numbers": (
        {"model": Kernel(normal_step, {"level": stats.norm(0, 9)}, lambda x, rng, level: rng.normal(level, 3))},
        counts,
        "whole numbers",
    ),
    "overdispersed counts": ({"model": COUNTS}, lambda n, rng: rng.negative_binomial(9, 0.6, n), "size of the noise"),
    "counts, order 2": ({"model": COUNTS}, lambda n, rng: counts(n, rng, lambda p: 3 + 0.4 * p[-2]), "correlated"),
    "waits of another shape": ({"model": WAITS}, lambda n, rng: rng.gamma(1.6, size=(n, 1)), "noise|tails"),
    "a subclass": ({"model": Subclassed()}, second_order, "correlated"),
}


def streamed(estimator, x, n_calls):
    """Yield the estimator after each call, with batches that grow from one row."""
    ends = np.unique(np.geomspace(2, len(x), n_calls).round().astype(int))
    for part in np.split(x, ends[:-1]):
        yield estimator.partial_fit(part)


def text(certificate):
    return " ".join(repr(certificate).split())


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_model_is_left_standing(case):
    settings, simulate = RIGHT[case]
    certificate = (
        TemperedVBMarkov(confidence=0.5, **settings).fit(simulate(3000, np.random.default_rng(1))).certificate_
    )
    assert not certificate.refuted and certificate.lower_bound is None and np.isfinite(certificate.bound)
    assert "did not refute" in text(certificate)


@pytest.mark.filterwarnings("ignore:The posterior sits at the boundary birth")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_model_is_refuted_in_words_and_without_a_warning(case):
    settings, simulate, words = WRONG[case]
    fitted = TemperedVBMarkov(**settings).fit(simulate(3000, np.random.default_rng(2)))
    certificate = fitted.certificate_
    assert certificate.refuted and fitted.risk_bound_ == np.inf and certificate.forecast_error == 1
    assert any(word in certificate.notes[0] for word in words.split("|")), certificate.notes[0]
    assert "Try " in text(certificate) and "loss_bound" in text(certificate)


@pytest.mark.parametrize("case", ["labels", "a known walk", "AR", "a kernel on waits"])
def test_a_stream_from_a_right_model_is_refuted_at_no_call(case):
    settings, simulate = RIGHT[case]
    settings = {"model": CategoricalChain([0, 1])} if case == "labels" else settings
    stream = streamed(TemperedVBMarkov(**settings), simulate(1500, np.random.default_rng(3)), 12)
    assert not any(fitted.certificate_.refuted for fitted in stream)


@pytest.mark.parametrize("case", ["labels, order 2", "a walk with a pull", "a lag of 12", "overdispersed counts"])
def test_a_stream_from_a_wrong_model_is_refuted(case):
    settings, simulate, _ = WRONG[case]
    *_, fitted = streamed(TemperedVBMarkov(**settings), simulate(4000, np.random.default_rng(4)), 10)
    assert fitted.certificate_.refuted


def test_a_panel_that_arrives_a_row_at_a_time_is_refuted():
    paths = second_order(2400, np.random.default_rng(5)).reshape(400, 6)
    fitted = TemperedVBMarkov(sequence_column="id")
    for column in paths.T:
        fitted.partial_fit(pd.DataFrame({"id": np.arange(400), "x": column}))
    assert "memory" in fitted.certificate_.notes[0]
    assert "the sequences are independent of each other" in fitted.certificate_.assumptions


def test_groups_depend_only_on_the_past():
    """A stream cannot see ahead, so it must sort every step as one fit does, though its labels arrive late."""
    rng = np.random.default_rng(6)
    x = np.r_[rng.integers(5, 8, 300), rng.integers(8, size=900)]
    whole = TemperedVBMarkov(model="categorical").fit(x).record_.guard
    *_, fitted = streamed(TemperedVBMarkov(model="categorical"), x, 9)
    assert_array_equal(fitted.record_.guard.cells.words, whole.cells.words)
    assert_array_equal(fitted.record_.guard.groups.counts, whole.groups.counts)


def test_the_cells_hold_the_counts_of_the_moves():
    x = np.random.default_rng(7).choice(list("abc"), 500)
    guard = TemperedVBMarkov(order=2).fit(x).record_.guard
    for word, count in zip(guard.cells.words, guard.groups.totals(), strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(x, 3)
        assert count == (word[-1] >= 0) * np.all(windows == guard.cells.labels[word], axis=1).sum()


@pytest.mark.parametrize("simulate", [second_order, lambda n, rng: ar(arch(n, rng))])
def test_the_state_does_not_grow_and_survives_a_pickle(simulate):
    x = simulate(3000, np.random.default_rng(8))
    fitted = TemperedVBMarkov().fit(x)
    size = len(pickle.dumps(fitted))
    opened = pickle.loads(pickle.dumps(fitted))
    for _ in range(5):
        assert repr(opened.partial_fit(x).certificate_) == repr(fitted.partial_fit(x).certificate_)
    assert len(pickle.dumps(fitted)) < size + 500


def test_a_share_reads_the_same_steps_however_they_are_cut():
    share = Share(head=2 * STRETCH, every=3)
    starts = np.array([0, 7000, 20_000])
    stops = np.array([6000, 19_000, 41_000])
    rows = np.concatenate(list(map(np.arange, starts, stops)))
    number = 500 + np.arange(len(rows))
    expected = rows[(number < 2 * STRETCH) | (number // STRETCH % 3 == 0)]
    assert_array_equal(np.concatenate(list(map(np.arange, *share.of(starts, stops, 500)))), expected)


def polya(table, law, strength):
    """The log-likelihood ratio of each group's Pólya urn against `law`, by SciPy's Dirichlet-multinomial."""
    sizes = table.sum(1)
    urns = stats.dirichlet_multinomial.logpmf(table, strength * law, sizes)
    return np.sum(urns - stats.multinomial.logpmf(table, sizes, law))


@pytest.mark.parametrize("table", [[[30, 10, 5], [12, 25, 9], [3, 4, 20]], [[9, 0, 1], [0, 7, 2]], [[50, 52, 49]] * 2])
def test_the_e_value_of_groups_is_at_most_its_least_value_over_the_truths(table):
    table = np.array(table)
    cells = Cells(np.arange(3), np.array([[-1], [0], [1], [2]]), np.zeros(4, int))
    weights = 1 / np.arange(1, len(STRENGTHS) + 1)

    def mixture(logits):
        logs = [polya(table, special.softmax(np.r_[0, logits]), strength) for strength in STRENGTHS]
        return special.logsumexp(logs, b=weights / weights.sum())

    least = optimize.minimize(mixture, np.zeros(2), tol=1e-3).fun
    found = max(groups.against_one_law(np.c_[np.zeros(len(table)), table], cells, near) for near in STRENGTHS)
    assert least - 2 < found <= least


def test_the_e_value_against_a_known_law_has_mean_one():
    law = np.array([0.6, 0.3, 0.1])
    tables = np.array([(a, b, 6 - a - b) for a in range(7) for b in range(7 - a)])
    values = np.exp([against_law(table[None], law[None]) for table in tables])
    assert_allclose(values @ stats.multinomial.pmf(tables, 6, law), 1)


def test_the_tests_of_mean_and_variance_are_likelihood_ratios():
    z = np.array([1.3, -0.2, 2.1, 0.7])
    f = np.array([0.5, -1.0, 2.0, 1.0])
    null = stats.norm.pdf(z).prod()
    shifted = integrate.quad(lambda b: stats.norm.pdf(z, b * f).prod() * stats.norm.pdf(b, 0, 0.5), -5, 5)[0]
    assert_allclose(residuals._shifts(f @ f, f @ z)[1], np.log(shifted / null))
    scaled = integrate.quad(lambda p: stats.norm.pdf(z, 0, p**-0.5).prod() * stats.gamma.pdf(p, 4, scale=0.25), 0, 20)
    assert_allclose(residuals._rescalings(np.array(4), z @ z)[1], np.log(scaled[0] / null), rtol=1e-6)


@pytest.mark.parametrize("case", ["AR", "vector AR", "a kernel on counts", "a kernel on waits"])
def test_the_scores_of_a_right_model_are_standard_normal_and_unforeseen(case):
    settings, simulate = RIGHT[case]
    sums = TemperedVBMarkov(**settings).fit(simulate(6000, np.random.default_rng(9))).record_.guard.residuals
    assert_allclose(sums.groups.sum(1) / sums.groups.sum(1)[:, :1], [[1, 0, 1]] * len(sums.groups), atol=0.08)
    shares = sums.histogram / sums.histogram.sum(1, keepdims=True)
    assert abs(shares - np.diff(stats.norm.cdf(residuals.EDGES))).max() < 0.025
    _, squares, products = sums.trackers[:, :4].T
    assert abs(products / np.sqrt(squares * np.array([1, 1, 2])[:, None, None])).max() < 3.5


def test_the_plainest_rival_is_the_student_forecast_of_least_squares():
    x = ar(np.random.default_rng(10).normal(size=60))
    fitted = TemperedVBMarkov().fit(x[:-1])
    before = fitted.record_.guard.rivals.scores[0, 0, 0, 0]
    after = fitted.partial_fit(x[-1:]).record_.guard.rivals.scores[0, 0, 0, 0]
    rows = np.c_[np.ones(59), x[:-1, 0]]
    weights, (squares,), *_ = np.linalg.lstsq(rows[:-1], x[1:-1, 0])
    leverage = rows[-1] @ np.linalg.solve(rows[:-1].T @ rows[:-1], rows[-1])
    expected = stats.t.logpdf(x[-1, 0], 56, rows[-1] @ weights, np.sqrt(squares / 56 * (1 + leverage)))
    assert_allclose(after - before, expected)


@pytest.mark.parametrize(("n", "risk_order"), [(5000, 0.5), (5000, 0.2), (1_000_000, 0.5)])
def test_the_lower_bound_is_below_the_risk_and_near_it(n, risk_order):
    rng = np.random.default_rng(11)
    x = (np.cumsum(rng.random((n // 2, 2)) < 0.25, axis=0) % 2).ravel()  # each label repeats the last but one, or not
    fitted = TemperedVBMarkov(risk_order=risk_order).fit(x)
    truth = np.where(x[:-2, None] == [0, 1], 0.75, 0.25)
    affinities = fitted.transition_matrix_[x[1:-1]] ** risk_order * truth ** (1 - risk_order)
    risk = np.log(affinities.sum(1)).mean() / (risk_order - 1)  # of the posterior mean, which is a little less
    assert 0.35 * risk < fitted.certificate_.lower_bound < risk


def test_the_genome_is_refuted_with_a_lower_bound_above_the_void_one():
    certificate = TemperedVBMarkov(order=2).fit(datasets.load_lambda_phage().data).certificate_
    assert certificate.refuted and certificate.lower_bound > 1.5 * certificate.void_bound


@pytest.mark.filterwarnings("ignore:The posterior sits at the boundary")
def test_the_real_series_that_refute_an_autoregression():
    series = [datasets.load_fedfunds().data, datasets.load_sunspots().data, datasets.load_nile().data]
    series += np.hsplit(np.asarray(datasets.load_us_macro().data), 6)
    assert all(TemperedVBMarkov(model="autoregressive").fit(x).certificate_.refuted for x in series)
    assert not TemperedVBMarkov().fit(datasets.load_hamilton_gnp().data).certificate_.refuted


def test_counts_and_weights_leave_the_model_untested():
    x = second_order(3000, np.random.default_rng(12))
    weighted = TemperedVBMarkov().fit([x, x[:9]], sequence_weight=[1, 2]).partial_fit(x)
    for certificate in weighted.certificate_, TemperedVBMarkov().fit_counts([[30, 10], [10, 30]]).certificate_:
        assert not certificate.refuted and "not tested" in text(certificate)


def test_a_kernel_that_cannot_show_its_kind_is_assumed_to_give_masses():
    certificate = TemperedVBMarkov(model=COUNTS).fit(datasets.load_earthquakes().data).certificate_
    assert "probabilities of whole numbers" in text(certificate)


def test_only_several_sequences_are_assumed_independent():
    x = bits(50, np.random.default_rng(13))
    assert "independent" not in text(TemperedVBMarkov().fit(x).partial_fit(x).certificate_)
    assert "independent" in text(TemperedVBMarkov().fit(x).partial_fit([x]).certificate_)


def test_a_faint_sign_of_a_fault_brings_back_the_direct_bound():
    rng = np.random.default_rng(14)
    noise = rng.normal(size=20_000)
    right, faint = (TemperedVBMarkov(risk="forecast").fit(ar(noise, (0.5, lag))).certificate_ for lag in (0, 0.04))
    assert "hint at a fault" in text(faint) and "hint" not in text(right)
    risk = 0.04**2 / 4 + 3 * 0.75 / len(noise)  # of leaving the lag out, and of three parameters at alpha = 1/2
    assert not faint.refuted and faint.bound > risk > right.bound


def test_a_weight_that_repeats_measurements_refutes_a_density():
    x = ar(np.random.default_rng(15).normal(size=100))
    assert "repeats measurements" in TemperedVBMarkov().fit([x], sequence_weight=[100]).certificate_.notes[0]
    assert np.isfinite(TemperedVBMarkov().fit([x, x[::-1]], sequence_weight=[1, 0]).risk_bound_)


def test_a_density_on_whole_numbers_is_refuted_though_no_guard_sees_it():
    x = counts(100, np.random.default_rng(16))
    by_reference = TemperedVBMarkov(model="autoregressive", reference=COUNTS).fit(x)
    weighted = TemperedVBMarkov(model="autoregressive").fit([x], sequence_weight=[1])
    assert all("whole numbers" in each.certificate_.notes[0] for each in (by_reference, weighted))


def test_whole_numbers_at_the_start_of_a_stream_are_forgiven():
    fitted = TemperedVBMarkov(model="autoregressive").fit([[0.0], [1.0], [0.0]])
    assert not fitted.partial_fit(ar(np.random.default_rng(17).normal(size=50))).certificate_.refuted
