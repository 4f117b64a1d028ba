"""
How many bases does a genome remember?
======================================

We fit chains of order 0 to 5 to the 48,502 bases of phage lambda, and ask three judges which order is best: the
ELBO, the held-out score, and the certificate. The ELBO and the certificate choose order 2, the memory that spans a
codon. Held-out score prefers order 4: the prior lets long contexts lean on short ones, so spare parameters cost little.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import cross_val_score

from skmarkov import TemperedVBMarkov
from skmarkov.datasets import load_lambda_phage

genome = load_lambda_phage().data
orders = np.arange(6)

# %%
# ``reference=5`` does two jobs. Every ELBO then covers the same steps. And every certificate assumes only that the
# truth has order 5 or less, so it counts what a lower order misses. Choosing among six fits divides the 5% chance of
# failure by six.

chains = [TemperedVBMarkov(order=order, reference=5, confidence=1 - 0.05 / 6).fit(genome) for order in orders]
elbos = np.array([chain.elbo_ for chain in chains])
scores = np.array([cross_val_score(chain, genome).mean() for chain in chains])
bounds = np.array([chain.risk_bound_ for chain in chains])
print(chains[elbos.argmax()].certificate_)

# %%
# No one order need serve every past. ``order="auto"`` averages over context trees, and the most probable one looks
# further back after some bases than after others.

print(TemperedVBMarkov(order="auto").fit(genome).model_.tree_)

# %%

fig, axes = plt.subplots(1, 3, figsize=(11, 3.5), layout="constrained")
panels = [
    ("ELBO above order 0", "nats", elbos - elbos[0], elbos.argmax()),
    ("Held-out score above order 0", "nats a base", scores - scores[0], scores.argmax()),
    ("Certificate (lower is better)", "nats a base", bounds, bounds.argmin()),
]
for ax, (title, unit, values, best) in zip(axes, panels, strict=True):
    ax.plot(orders, values, "o-", color="0.6")
    ax.plot(best, values[best], "C0o", markersize=11)
    ax.set(xlabel="order", ylabel=unit)
    ax.set_title(title, loc="left")
plt.show()
