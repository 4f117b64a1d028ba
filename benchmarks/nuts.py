"""The strongest NUTS we could write for a Gaussian hidden Markov model, as the peer for a whole posterior.

It has a scaled forward pass, gradients from a backward pass rather than from tracing, ordered locations, a dense mass
matrix and a good start. It takes 500 warm-up steps and keeps 1,000 draws.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import NUTS, init_to_value

jax.config.update("jax_enable_x64", True)


def log_likelihood(transition, log_weights):
    """Return log Z from a uniform start, with the gradient of the expected log joint density, which is the same."""
    matrix, logs = jax.lax.stop_gradient((transition, log_weights))
    peak = logs.max(1, keepdims=True)
    weights, uniform = jnp.exp(logs - peak), jnp.ones(len(matrix)) / len(matrix)

    def forward(ahead, row):
        return jnp.sum(matrix * (ahead * row / jnp.sum(ahead * row))[:, None], axis=0), ahead

    def backward(behind, row):
        return jnp.sum(matrix * (behind * row), axis=1), behind

    _, ahead = jax.lax.scan(forward, uniform, weights)
    evidence = jnp.sum(ahead * weights, axis=1, keepdims=True)
    relative = weights / evidence
    _, behind = jax.lax.scan(backward, jnp.ones_like(uniform), relative, reverse=True)
    flow = (ahead * relative)[:-1].T @ (relative * behind)[1:]
    linear = jnp.sum(flow * (transition - matrix)) + jnp.sum(ahead * relative * behind * (log_weights - logs))
    return jnp.sum(jnp.log(evidence) + peak) + linear


def model(x, n_states):
    ordered = distributions.ImproperUniform(distributions.constraints.ordered_vector, (), (n_states,))
    location = numpyro.sample("location", ordered)
    scale = numpyro.sample("scale", distributions.LogNormal(0, 1).expand([n_states]))
    transition = numpyro.sample("transition", distributions.Dirichlet(jnp.ones((n_states, n_states))))
    numpyro.factor("prior", distributions.Normal(0, 5).log_prob(location).sum())
    numpyro.factor("data", log_likelihood(transition, distributions.Normal(location, scale).log_prob(x)))


def compile_sampler(x, start):
    """Return a compiled call that warms up and samples, and one that turns its result into draws and their ESS."""
    arguments = jnp.asarray(x), len(start["location"])
    kernel = NUTS(model, dense_mass=True, init_strategy=init_to_value(values=start))
    first = kernel.init(jax.random.key(0), 500, model_args=arguments)

    @jax.jit
    def chain(state):
        return jax.lax.scan(lambda now, _: (after := kernel.sample(now, arguments, {}), after.z), state, length=1500)[1]

    def summarise(trace):
        draws = jax.vmap(kernel.postprocess_fn(arguments, {}))(jax.tree.map(lambda values: values[500:], trace))
        return draws, min(effective_sample_size(np.asarray(values)[None]).min() for values in draws.values())

    return lambda: jax.block_until_ready(chain(first)), summarise
