"""Inference from log densities: modes, the sampler and variational fits. Nothing here names a model."""
