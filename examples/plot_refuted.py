"""
A certificate that the data refute, and one that stands
=======================================================

A Rényi certificate assumes that the model holds the truth, and tests that on the same data (:doc:`/assumption`). The
genome of phage lambda is no Markov chain of order 2. Its certificate says so, and what to try instead.
"""

import matplotlib.pyplot as plt

from skmarkov import TemperedVBMarkov
from skmarkov.datasets import load_hamilton_gnp, load_lambda_phage

genome = load_lambda_phage().data
print(TemperedVBMarkov(order=2).fit(genome).certificate_)

# %%
# Without the test, the bound would have been false at low orders: it lies below a lower bound that assumes no model.

orders = range(4)
certificates = [TemperedVBMarkov(order=order).fit(genome).certificate_ for order in orders]
fig, ax = plt.subplots(layout="constrained")
ax.semilogy(orders, [each.void_bound for each in certificates], "C3x--", label="upper bound, withdrawn")
ax.semilogy(orders, [each.lower_bound for each in certificates], "C0o-", label="lower bound, whatever the truth")
ax.set(xlabel="order", xticks=orders, ylabel="risk, nats a base")
ax.legend(frameon=False)
plt.show()

# %%
# The quarterly growth of US GNP gives no such evidence against a Gaussian autoregression, so its bound stands. That
# does not prove the model right: 134 steps can hide much.

print(TemperedVBMarkov().fit(load_hamilton_gnp().data).certificate_)
