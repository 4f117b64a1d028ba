"""How often the search comes within 5 nats of the same climb started at the truth.

With --hmmlearn, the same for its best of 10 starts, against its own EM started at the truth.
"""

import argparse
import logging
import warnings
from collections import defaultdict

import numpy as np
from hard_problems import HALVES, problem

from skmarkov import GibbsPosteriorSFT
from skmarkov._hidden.search import Search
from skmarkov._hidden.symmetry import Symmetry

TOLERANCE = 5.0


def shortfall(case, seed=0):
    """Return the nats by which the search falls short in the log posterior density, and in the log-likelihood."""
    estimator = GibbsPosteriorSFT(case.loss, n_components=case.n_states, initial=case.initial)
    model, data = estimator._set_up(estimator._read(case.sequences, reset=True), None)
    search = Search(model, Symmetry(model, data), np.random.default_rng(seed), lambda stage: None)
    found = search.run(data, np.array([labels is not None for labels in estimator._labels_]))
    truth = model.space.unconstrain(model.centre | {name: value[None] for name, value in case.truth.items()})
    ends = np.vstack([search.climb(start, data).points for start in (truth, found.points[:1])])
    log_likelihoods = model.partition_function(data)(model.space.constrain(ends))
    return -np.diff([log_likelihoods + model.space.log_density(ends), log_likelihoods]).ravel()


def peer_shortfall(case):
    """Return the nats by which hmmlearn's best of 10 starts falls short; NaN if it has no such model."""
    from hmmlearn import hmm

    truth = case.truth
    settings = {"n_components": case.n_states, "n_iter": 100, "tol": 0.1, "implementation": "scaling"}
    if "location" in truth:
        kind, known = hmm.GaussianHMM, {"means_": truth["location"], "covars_": truth["scale"] ** 2}
    elif "rate" in truth:
        kind, known = hmm.PoissonHMM, {"lambdas_": truth["rate"]}
    elif "emission" in truth:
        kind, known = hmm.CategoricalHMM, {"emissionprob_": truth["emission"]}
        settings["n_features"] = truth["emission"].shape[1]
    else:
        return np.nan
    data = np.vstack(case.sequences), [len(sequence) for sequence in case.sequences]

    def height(peer):
        for implementation in "scaling", "log":  # the first is faster, but may underflow
            try:
                return np.nan_to_num(
                    peer.set_params(implementation=implementation).fit(*data).score(*data), nan=-np.inf
                )
            except ValueError:
                continue
        return -np.inf

    informed = kind(init_params="", **settings)
    start = truth.get("initial", np.full(case.n_states, 1 / case.n_states))
    for name, value in (known | {"transmat_": truth["transition"], "startprob_": start}).items():
        setattr(informed, name, value)
    reference, best = height(informed), -np.inf
    for seed in range(10):
        best = max(best, height(kind(random_state=seed, **settings)))
        if best > reference - TOLERANCE:  # further starts cannot change the count
            break
    return reference - best


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=HALVES)
    parser.add_argument("--hmmlearn", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    gaps = defaultdict(list)
    for number in HALVES[arguments.half]:
        name, case = problem(number)
        gap = [peer_shortfall(case)] if arguments.hmmlearn else shortfall(case)
        if not np.isnan(gap[0]):
            gaps[name].append(gap)
        if max(gap) > TOLERANCE:
            print(f"problem {number} ({name}, {case.n_states} states) is short by {np.round(gap)} nats", flush=True)
    gaps["all"] = np.vstack(list(gaps.values()))
    print("within 5 nats, by", "log-likelihood" if arguments.hmmlearn else "log posterior and log-likelihood")
    for name, values in gaps.items():
        print(f"{name:16}{np.sum(np.less_equal(values, TOLERANCE), axis=0)} of {len(values)}")
