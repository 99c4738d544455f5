"""The marginal likelihood of a model, three ways."""
