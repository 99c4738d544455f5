"""What can be said before any data are collected: the razor, crossovers and distinguishable cells."""
