"""Swapping a model's flat priors for Jeffreys' prior, and measuring its volume."""
