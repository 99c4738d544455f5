"""From a PyMC model to a posterior density that the numerical algorithms can integrate."""
