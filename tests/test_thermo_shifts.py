import itertools
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skmarkov.thermo import Shift


def enumerate_graph(n_symbols, forbidden, length, one_sided):
    """The allowed words of `length` >= 3 symbols and their adjacency, for forbidden words of up to 4 symbols."""

    def clean(word):
        return not any(word[i : i + len(bad)] == bad for bad in forbidden for i in range(len(word)))

    words = [word for word in itertools.product(range(n_symbols), repeat=length) if clean(word)]
    if not words:
        return [], None
    adjacency = np.array([[u[1:] == v[:-1] and clean(u + v[-1:]) for v in words] for u in words])
    far = np.linalg.matrix_power(adjacency, len(words))
    keep = far.any(axis=1) & (one_sided | far.any(axis=0))
    return list(itertools.compress(words, keep)), adjacency[keep][:, keep]


def random_forbidden(seed):
    rng = np.random.default_rng(seed)
    n_symbols = 2 + seed % 2
    lengths = rng.choice([1, 2, 3, 4], size=rng.integers(1, 4 * n_symbols - 2), p=[0.04, 0.41, 0.35, 0.2])
    return n_symbols, [tuple(rng.integers(n_symbols, size=length).tolist()) for length in lengths]


@pytest.mark.parametrize("one_sided", [False, True])
def test_random_shifts_match_enumeration(one_sided):
    kinds = set()
    for seed in range(200):
        n_symbols, forbidden = random_forbidden(seed)
        words, adjacency = enumerate_graph(n_symbols, forbidden, 3, one_sided)
        if not words:
            with pytest.raises(ValueError, match="empty"):
                Shift(n_symbols, forbidden, one_sided=one_sided)
            kinds.add("empty")
            continue
        shift = Shift(n_symbols, forbidden, one_sided=one_sided)
        graph = shift.graph(3)
        assert_array_equal(graph.words, words)
        assert_array_equal([graph.source, graph.target], np.nonzero(adjacency))
        assert_array_equal(np.column_stack([graph.words[graph.source], graph.symbol]), shift.words(4))
        assert_array_equal(shift.words(2), sorted({word[:2] for word in words}))
        assert shift.n_words(9) == np.linalg.matrix_power(adjacency.astype(int), 6).sum()

        every = list(itertools.product(range(-1, n_symbols + 1), repeat=3))
        assert_array_equal(shift.index(every), [words.index(word) if word in words else -1 for word in every])
        assert [word for word in every if word in shift] == words

        powers = list(itertools.accumulate([adjacency] * len(words), np.matmul))
        assert shift.is_irreducible == np.any(powers, axis=0).all()
        assert shift.is_mixing == np.linalg.matrix_power(adjacency, len(words) ** 2).all()
        assert shift.period == math.gcd(*(n for n, power in enumerate(powers, 1) if power.diagonal().any()))
        assert shift.entropy == pytest.approx(np.log(np.abs(np.linalg.eigvals(adjacency)).max()), abs=1e-7)
        kinds.add((shift.is_irreducible, shift.is_mixing))
    assert kinds == {"empty", (False, False), (True, False), (True, True)}


def test_golden_mean_entropy():
    assert Shift.golden_mean().entropy == pytest.approx(0.481211825059603, abs=1e-14)  # OEIS A002390


@pytest.mark.parametrize(("runs", "bits"), [((1, 3), 0.5514630897), ((1, 7), 0.6792862637), ((2, 7), 0.5173695762)])
def test_run_length_limited_capacity(runs, bits):
    assert Shift.run_length_limited(*runs).entropy / np.log(2) == pytest.approx(bits, abs=1e-10)


def test_a_long_forbidden_word_needs_no_table_of_words():
    shift = Shift.run_length_limited(3, 200)
    assert shift.memory == 200 and shift.is_mixing
    assert np.exp(-shift.entropy * np.arange(4, 202)).sum() == pytest.approx(1, abs=1e-12)  # Shannon's equation
    assert Shift(2, [(1,) * 70]).n_words(70) == 2**70 - 1


def test_named_shifts_agree():
    assert Shift.golden_mean() == Shift.run_length_limited(1) == Shift.from_adjacency([[1, 1], [1, 0]])
    assert len({Shift.full(3), Shift(range(3)), Shift(3, one_sided=True)}) == 2


@pytest.mark.parametrize("labels", [["dry", "wet"], [1, "1"], [(0, 1), (1, 0)], [None, 2.5], np.array([7, 3])])
def test_labels_are_kept_as_given(labels):
    shift = Shift.from_adjacency([[1, 1], [1, 0]], labels)
    assert shift.symbols.tolist() == list(labels)
    assert_array_equal(shift.encode([labels[1], labels[0]]), [1, 0])
    assert [labels[1], labels[1]] not in shift
    assert eval(repr(shift)) == shift


def test_index_keeps_leading_axes_and_ranks_past_the_table_limit():
    words = np.random.default_rng(0).integers(2, size=(3, 4, 50), dtype=np.uint8)
    assert_array_equal(Shift(2).index(words), words @ 2 ** np.arange(49, -1, -1))
    assert Shift(2).index([1, 0]) == 2
    assert Shift(2).words(0).shape == (1, 0)


def test_pickle_holds_the_definition_only():
    shift = Shift("ab", ["bb", "aaaa"], one_sided=True)
    before = pickle.dumps(shift)
    assert shift.is_mixing and shift.entropy > 0
    assert pickle.dumps(shift) == before
    assert_array_equal(pickle.loads(before).words(6), shift.words(6))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Shift(0), "at least one symbol"),
        (lambda: Shift("aba"), "none twice"),
        (lambda: Shift(2.5), "whole number"),
        (lambda: Shift(2, [(1, 2)]), "Unknown symbol 2"),
        (lambda: Shift(2, ["11"]), "Unknown symbol '1'"),
        (lambda: Shift(2, (1, 1)), "sequence of symbols"),
        (lambda: Shift(2, [()]), "sequence of symbols"),
        (lambda: Shift("ab", "bb"), "list of words"),
        (lambda: Shift.from_adjacency([[0, 1], [0, 0]]), "empty"),
        (lambda: Shift.from_adjacency([[2, 1], [1, 0]]), "0s and 1s"),
        (lambda: Shift.from_adjacency(np.eye(2), "abc"), "3 symbols"),
        (lambda: Shift.run_length_limited(3, 2), "shortest <= longest"),
        (lambda: Shift.run_length_limited(1, 3).graph(2), "memory of 3"),
        (lambda: Shift(2).words(-1), "at least 0"),
        (lambda: Shift(2).graph(21), "too many words"),
        (lambda: Shift(100).graph(3), "too many words"),
        (lambda: Shift(100).words(5), "too many words"),
        (lambda: Shift(1).words(10**9), "past the limit"),
        (lambda: Shift(2).index(np.zeros(80, dtype=int)), "too many words"),
        (lambda: Shift("ab").index(["a", "b"]), "encode"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
