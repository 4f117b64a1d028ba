"""Judge the default prior of a categorical chain on fixed truths and on text.

Name the parts to run: entries, derived, gaps, text, orders. By default all run, in about five minutes.
"""

import sys
import warnings

import numpy as np
from scipy import stats
from scipy.special import rel_entr
from truths import TRUTHS, english_words, kneser_ney

from skmarkov import TemperedVBMarkov, chains, datasets
from skmarkov.models import CategoricalChain

SMALLEST = 0.02  # of the entries whose intervals are judged
FLAT = {"transition": 1}


def fit(x, n_states, **settings):
    return TemperedVBMarkov(model=CategoricalChain(range(n_states)), **settings).fit(x)


def paths(name, n_states, n_steps, n_runs):
    """Yield a truth and one path of it."""
    rng = np.random.default_rng([n_states, n_steps])
    for _ in range(n_runs):
        truth = TRUTHS[name](n_states, rng)
        cumulative = truth.cumsum(1)[:, :-1]
        path = [0]
        for uniform in rng.random(n_steps):
            path.append(cumulative[path[-1]].searchsorted(uniform))
        yield truth, np.array(path)


def covered(fitted, truth, is_judged):
    """Tell for each judged entry whether it lies in its 95% interval."""
    law = fitted.posterior_["transition"]
    if not hasattr(law, "a"):
        low, high = law.interval()
        return ((low <= truth) & (truth <= high))[is_judged]
    return abs(stats.beta.cdf(truth[is_judged], law.a[is_judged], law.b[is_judged]) - 0.5) < 0.475


def one_step_risk(fitted, truth, visits):
    """The mean Rényi divergence of order 1/2 along the path, which the certificate bounds."""
    draws = fitted.posterior_.sample(4, 0)["transition"]
    return (-2 * np.log(np.sqrt(draws * truth).sum(2))).mean(0) @ visits / visits.sum()


def entries():
    sizes = 20, 200, 2000, 20_000, 100_000
    print("Coverage of the entries above 0.02 in the rows visited (flat prior); KL at alpha = 1 over the flat prior's")
    print(f"{'steps':22}" + "".join(f"{n_steps:>20,}" for n_steps in sizes))
    held = []
    for name in TRUTHS:
        for n_states in 2, 5, 10, 20, 50, 200:
            cells = []
            for n_steps in sizes:
                ours, flat, divergences = [], [], []
                n_runs = int(np.clip(min(800 / n_states, 200_000 / n_steps), 3, 80))
                for truth, x in paths(name, n_states, n_steps, n_runs):
                    visits = np.bincount(x[:-1], minlength=n_states)
                    is_judged = (truth > SMALLEST) & (visits > 0)[:, None]
                    fitted = fit(x, n_states)
                    ours.extend(covered(fitted, truth, is_judged))
                    flat.extend(covered(fit(x, n_states, prior=FLAT), truth, is_judged))
                    means = (fit(x, n_states, alpha=1, prior=prior).transition_matrix_ for prior in (None, FLAT))
                    divergences.append([chains.stationary(truth) @ rel_entr(truth, mean).sum(1) for mean in means])
                    held.append(one_step_risk(fitted, truth, visits) <= fitted.risk_bound_)
                shares = f"{np.mean(ours):.0%} ({np.mean(flat):.0%})" if ours else "-"
                cells.append(f"{shares} {np.divide(*np.sum(divergences, 0)):.2f}")
            print(f"{name:17}{n_states:5}" + "".join(f"{cell:>20}" for cell in cells), flush=True)
    print(f"The certificate held in {sum(held):,} of {len(held):,} fits.")


def summaries(matrices):
    """The time from the first state to the last, and the slowest timescale."""
    hitting = chains.hitting_time(matrices, [matrices.shape[-1] - 1])[..., 0]
    return np.stack([hitting, chains.timescales(matrices, 1)[..., 0]], axis=-1)


def derived():
    sizes = 200, 2000, 20_000
    print("Coverage of 95% intervals for a hitting time / the slowest timescale (flat prior)")
    print(f"{'steps':22}" + "".join(f"{n_steps:>26,}" for n_steps in sizes))
    for name in list(TRUTHS)[:5]:
        for n_states in 3, 10, 30:
            cells = []
            for n_steps in sizes:
                hits = []
                for truth, x in paths(name, n_states, n_steps, 20):
                    for prior in None, FLAT:
                        draws = fit(x, n_states, prior=prior).posterior_.sample(120, 0)["transition"]
                        hits.append(abs((summaries(draws) < summaries(truth)).mean(0) - 0.5) <= 0.475)
                cells.append("{:.0%} / {:.0%} ({:.0%} / {:.0%})".format(*np.reshape(hits, (-1, 4)).mean(0)))
            print(f"{name:17}{n_states:5}" + "".join(f"{cell:>26}" for cell in cells), flush=True)


def gaps():
    patterns = {
        "30% missing": lambda n, rng: rng.random(n) < 0.3,
        "70% missing": lambda n, rng: rng.random(n) < 0.7,
        "every third seen": lambda n, rng: np.arange(n) % 3 > 0,
    }
    print("5,000 steps with gaps: coverage of the entries above 0.02, and their mean error (if cut at the gaps)")
    print(f"{'':22}" + "".join(f"{pattern:>22}" for pattern in patterns))
    rng = np.random.default_rng(0)
    for name in list(TRUTHS)[1:5]:
        for n_states in 3, 10:
            cells = []
            for is_missing in patterns.values():
                hits, errors = [], []
                for truth, x in paths(name, n_states, 5000, 12):
                    x = np.where(is_missing(len(x), rng), np.nan, x)
                    pairs = np.c_[x[:-1], x[1:]]
                    fits = fit(x, n_states), fit([x[:1], *pairs[~np.isnan(pairs).any(1)], np.zeros(1)], n_states)
                    hits.extend(covered(fits[0], truth, truth > SMALLEST))
                    errors.append([abs(each.transition_matrix_ - truth)[truth > SMALLEST].mean() for each in fits])
                cells.append("{:.0%} {:.3f} ({:.3f})".format(np.mean(hits), *np.mean(errors, 0)))
            print(f"{name:17}{n_states:5}" + "".join(f"{cell:>22}" for cell in cells), flush=True)


def text():
    words = english_words()
    print("Mean log probability of the last fifth, all labels declared: default, alpha = 1, flat prior, Kneser-Ney")
    for name, items, order in ("letters", list(" ".join(words)), 5), ("words", words, 1), ("words", words, 2):
        labels, codes = np.unique(items, return_inverse=True)
        train, test = np.split(codes, [len(codes) * 4 // 5])
        fits = (fit(train, len(labels), order=order, **each) for each in ({}, {"alpha": 1}, {"prior": FLAT}))
        scores = [fitted.score_steps(test)[order:].mean() for fitted in fits]
        scores.append(kneser_ney(train.tolist(), test.tolist(), order, len(labels)))
        print(f"{len(codes):,} {name}, {len(labels):,} kinds, order {order}:", *(f"{score:.3f}" for score in scores))


def orders():
    letters = np.array(list(" ".join(english_words())))
    print('Mean log probability of the last fifth: order="auto", and the best fixed order')
    for name, x, tried in ("genome", datasets.load_lambda_phage().data, range(9)), ("letters", letters, range(4, 12)):
        train, test = np.split(x, [len(x) * 4 // 5])
        auto = TemperedVBMarkov(order="auto").fit(train)
        score, order = max((TemperedVBMarkov(order=order).fit(train).score(test), order) for order in tried)
        print(f"{name}: {auto.score(test):.4f} (order {auto.order_}), {score:.4f} (order {order})")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["entries", "derived", "gaps", "text", "orders"]:
        globals()[part]()
