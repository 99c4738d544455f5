"""Expansions of an integral about a peak, a ridge or the mode of a latent value."""
