"""Reading a PyMC model's variables, data and log densities as frozen graphs."""
