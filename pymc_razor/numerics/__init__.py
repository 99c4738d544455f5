"""Algorithms on arrays and callables. Nothing here knows of PyMC or PyTensor."""
