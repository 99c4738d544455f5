"""Partition functions of canonical families, and the densities of their statistics."""
