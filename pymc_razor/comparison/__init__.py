"""From the evidences of several models to tables, Bayes factors and averages."""
