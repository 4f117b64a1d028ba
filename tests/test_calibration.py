"""A quick run of the simulation-based calibration; `make calibration` runs all of it."""

import runpy
from pathlib import Path

import pytest

calibration = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "calibration.py"))


def p_value(name, n_runs, **settings):
    return calibration["uniformity"](
        [calibration["run"](name, seed, min_ess=30, **settings) for seed in range(n_runs)]
    )[0]


@pytest.mark.parametrize("name", ["gaussian, short", "poisson", "categorical"])
def test_ranks_are_uniform(name):
    assert p_value(name, 30) > 0.005


def test_an_overconfident_posterior_is_caught():
    assert p_value("poisson", 30, beta=8.0) < 0.005
