"""Unconstrained coordinates for a model's variables, and densities and prior draws in them."""
