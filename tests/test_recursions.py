"""The recursions with moves that change at every step, against the sum over every path."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy.special import logsumexp, softmax

from skmarkov._recursions import Course, Recursion, Trellis, passes

RESTART = np.isin(np.arange(7), [0, 4])
PATHS = np.array(list(product(range(3), repeat=len(RESTART))))


@pytest.fixture(params=["whole", "in blocks", "recomputed"], autouse=True)
def blocks(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(passes, "BLOCK_SIZE", 1)
        monkeypatch.setattr(passes, "SHORTEST_BLOCK", 3)
    if request.param == "recomputed":
        monkeypatch.setattr(passes, "KEPT_SIZE", 1)


class Problem:
    """Three states. A `penalty` forbids moves, and rules a state out or makes it underflow."""

    def __init__(self, n_draws, penalty):
        rng = np.random.default_rng(0)
        allowed = np.triu(np.ones((3, 3))) if penalty else np.ones((3, 3))
        moves = rng.random((len(RESTART), 3, 3, n_draws)) ** 3 * allowed[..., None]
        self.moves = moves / moves.sum(2, keepdims=True)
        self.start = softmax(rng.normal(size=(len(RESTART), 3, n_draws)), axis=1)
        self.losses = rng.random((len(RESTART), 3, n_draws))
        self.losses[1::4, 0] += penalty
        if penalty < np.inf:  # the state that underflowed is then the only likely one
            self.losses[2, 1:] += 2 * penalty
        self.target, self.source = np.nonzero(allowed.T)

    def recursion(self):
        edges = self.moves[:, self.source, self.target]
        trellis = Trellis.of(self.source, self.target, np.arange(3))
        course = Course(edges.__getitem__, self.start.__getitem__)
        return Recursion(trellis, edges[1], self.start[1], self.losses.__getitem__, RESTART, 1, course=course)

    def log_weights(self):
        """Each step's term (n_paths, n_steps, n_draws)."""
        steps = np.arange(len(RESTART))
        moved = self.moves[steps - 1, PATHS[:, steps - 1], PATHS]
        entered = np.where(RESTART[:, None], self.start[steps, PATHS], moved)
        with np.errstate(divide="ignore"):
            return np.log(entered) - self.losses[steps, PATHS]


@pytest.mark.parametrize("penalty", [0, 900, np.inf])
def test_each_sequence_has_its_log_z(penalty):
    problem = Problem(9, penalty)
    terms = problem.log_weights()
    expected = [logsumexp(part.sum(1), axis=0) - (7 - part.shape[1]) * np.log(3) for part in np.split(terms, [4], 1)]
    assert_allclose(problem.recursion().log_partitions(), expected)
    assert_allclose(problem.recursion().log_partition(), np.sum(expected, axis=0))


@pytest.mark.parametrize("penalty", [0, 900, np.inf])
def test_smoothing_gives_each_state_and_move(penalty):
    problem = Problem(9, penalty)
    weights = softmax(problem.log_weights().sum(1), axis=0)
    smoothed = np.empty(problem.losses.shape)
    flow = np.zeros((len(RESTART), len(problem.source), 9))
    for block, laws in problem.recursion().backward(flow):
        smoothed[block.rows] = laws
    assert_allclose(smoothed, np.einsum("pm,pts->tsm", weights, np.eye(3)[PATHS]), atol=1e-12)
    uses = (PATHS[:, :-1, None] == problem.source) & (PATHS[:, 1:, None] == problem.target) & ~RESTART[1:, None]
    assert_allclose(flow[:-1], np.einsum("pm,pte->tem", weights, uses), atol=1e-12)


@pytest.mark.parametrize("penalty", [0, 900, np.inf])
def test_the_best_path_and_random_paths(penalty):
    problem = Problem(1, penalty)
    log_weights = problem.log_weights().sum(1)[:, 0]
    path, log_weight = problem.recursion().best_path()
    assert_equal(path, PATHS[log_weights.argmax()])
    assert log_weight == pytest.approx(log_weights.max())
    drawn = problem.recursion().draw_paths(np.zeros(20_000, np.intp), np.random.default_rng(0))[0]
    expected = np.einsum("p,pts->ts", softmax(log_weights), np.eye(3)[PATHS])
    assert_allclose(np.eye(3)[drawn].mean(1), expected, atol=0.015)
