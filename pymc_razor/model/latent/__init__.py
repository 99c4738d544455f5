"""Finding a model's latent values, and the independent groups into which they divide the data."""
