"""Reading, rewriting and compiling PyMC models."""
