"""Canonical families, their mixtures, and priors with a chosen marginal for a statistic (Brewer 2026)."""
