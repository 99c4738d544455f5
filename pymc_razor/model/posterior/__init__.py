"""The `Posterior` that every estimator integrates, and the constants that normalise its prior."""
