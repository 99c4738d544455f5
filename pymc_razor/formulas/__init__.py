"""From a formula and a data frame to the comparison of all its sub-models."""
