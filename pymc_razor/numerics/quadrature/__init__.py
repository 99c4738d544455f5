"""Deterministic rules for integrals and expectations on a line."""
