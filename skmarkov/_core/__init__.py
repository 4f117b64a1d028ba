"""A model as transitions times emissions: its likelihood, gradient and predictions, for both estimators."""
