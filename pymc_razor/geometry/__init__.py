"""The razor, and the cells of distributions that cannot be told apart."""
