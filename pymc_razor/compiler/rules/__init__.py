"""How each PyTensor Op is evaluated on a batch."""
