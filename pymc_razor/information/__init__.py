"""The expected Fisher information of a model, as a PyTensor graph."""
