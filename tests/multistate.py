"""Simulated data with covariates and times, for the tests and the coverage of their certificates."""

import numpy as np
import pandas as pd
from scipy.special import expit

from skmarkov.models import CategoricalChain

ILLNESS = CategoricalChain(["well", "ill", "dead"], forbidden=[("well", "dead"), ("ill", "well")])
ROLES = {"sequence_column": "patient", "time_column": "time"}
FALLING_ILL, DYING = 0.25, 0.4
LEAVING = np.array([1.0, 2.0, 0.5])  # the rates of leaving each state of `histories`, for either of the other two
LAST_VISIT = 6.0


def chance_of_switching(doses):
    return expit(doses - 1)


def switches(n_rows, rng, link=lambda doses: doses):
    """Two states, between which a row's dose governs the move."""
    doses = 1.5 * rng.normal(size=n_rows)
    moves = rng.random(n_rows) < chance_of_switching(link(doses))
    return pd.DataFrame({"state": (np.cumsum(moves) - moves) % 2, "dose": doses})


def next_visit(time, state, when_ill=0.5):
    """The ill are seen sooner, which depends only on what was seen."""
    return min(time + (when_ill if state == "ill" else 1.5), LAST_VISIT)


def cohort(n_patients, rng, shape=1, when_ill=0.5):
    """Patients who fall ill and then die, after Gamma times of this `shape`. A death has a row at its very time."""
    rows = []
    for patient in range(n_patients):
        falls_ill, dies = np.cumsum(rng.gamma(shape, 1 / shape / np.array([FALLING_ILL, DYING])))
        rows.append((patient, 0.0, "well"))
        while rows[-1][1] < LAST_VISIT and rows[-1][2] != "dead":
            time = next_visit(*rows[-1][1:], when_ill)
            rows.append(
                (patient, dies, "dead") if dies < time else (patient, time, "ill" if time > falls_ill else "well")
            )
    return pd.DataFrame(rows, columns=["patient", "time", "state"])


def histories(n_rows, rng, shape=1):
    """Every move of one chain on three states, whose stays are Gamma with this `shape`."""
    states = np.cumsum(rng.integers(1, 3, n_rows)) % 3
    stays = rng.gamma(shape, 1 / shape / LEAVING[states])
    return pd.DataFrame({"time": np.cumsum(stays) - stays, "state": states})
