"""Algorithms on arrays and callables. Nothing here knows what a PyMC model is."""
