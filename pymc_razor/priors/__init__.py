"""Jeffreys priors and their volumes."""
