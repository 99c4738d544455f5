"""Transformations of a list of instructions: differentiation, and cheaper ways to the same values."""
