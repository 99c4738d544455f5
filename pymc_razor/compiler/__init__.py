"""From a PyTensor graph to a program that evaluates it on a whole batch of points."""
