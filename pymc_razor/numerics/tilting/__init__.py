"""Measures tilted by exp(multipliers . features): their cumulants, their draws and the densities of their sums."""
