"""Fixed chains that are not drawn from our prior, English text, and the Kneser-Ney smoother to compare with."""

import re
from collections import Counter
from pydoc_data.topics import topics

import numpy as np
from common import sticky


def _rows(weights):
    return weights / weights.sum(1, keepdims=True)


def unevenly_sticky(n_states, rng):
    """Each state stays with its own probability, from 0.6 to 0.98, and has its own law of where to go."""
    stay = rng.uniform(0.6, 0.98, (n_states, 1))
    away = _rows(rng.exponential(size=(n_states, n_states)) * (1 - np.eye(n_states)))
    return stay * np.eye(n_states) + (1 - stay) * away


def banded(n_states, rng):
    """Moves of up to two places, each about a third as likely as the shorter."""
    distance = abs(np.subtract.outer(range(n_states), range(n_states)))
    return _rows(np.where(distance <= 2, 0.3**distance, 0) * rng.uniform(0.7, 1.3, distance.shape))


def sparse(n_states, rng):
    """Each state leads to the next on a ring, and to two others anywhere."""
    weights = np.roll(np.diag(rng.uniform(0.2, 1, n_states)), 1, axis=1)
    for row in weights:
        row[rng.choice(n_states, 2, replace=False)] += rng.uniform(0.2, 1, 2)
    return _rows(weights)


TRUTHS = {
    "sticky": lambda n_states, rng: sticky(n_states),
    "unevenly sticky": unevenly_sticky,
    "banded": banded,
    "sparse": sparse,
    "dense": lambda n_states, rng: _rows(rng.uniform(0.1, 1, (n_states, n_states))),
    "dense, flat rows": lambda n_states, rng: rng.dirichlet(np.ones(n_states), n_states),
}


def english_words():
    """The language reference that ships with Python, in lower case."""
    return re.findall("[a-z]+", " ".join(topics.values()).lower())


def kneser_ney(train, test, order, n_labels):
    """Return the mean log probability of the steps of `test` under interpolated Kneser-Ney smoothing."""
    tables = [Counter(zip(*(train[i:] for i in range(order + 1)), strict=False))]
    for _ in range(order):
        tables.insert(0, Counter(word[1:] for word in tables[0]))
    words = list(zip(*(test[i:] for i in range(order + 1)), strict=False))
    chances = np.full(len(words), 1 / n_labels)
    for length, table in enumerate(tables, 1):
        frequencies = Counter(table.values())
        discount = frequencies[1] / (frequencies[1] + 2 * frequencies[2]) if frequencies[1] else 0.5
        totals, kinds = Counter(), Counter()
        for word, count in table.items():
            totals[word[:-1]] += count
            kinds[word[:-1]] += 1
        for i, word in enumerate(words):
            if total := totals[context := word[-length:-1]]:
                own = max(table[word[-length:]] - discount, 0)
                chances[i] = (own + discount * kinds[context] * chances[i]) / total
    return np.log(chances).mean()
