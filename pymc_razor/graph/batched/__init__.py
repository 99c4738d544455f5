"""A compiler from PyTensor graphs to programs that evaluate a whole batch of points at once."""
