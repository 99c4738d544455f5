"""Changes to a PyTensor graph that keep its meaning and save its digits or its time."""
